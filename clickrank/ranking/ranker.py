"""Scoring with a published model."""

import time
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from clickrank.activity.features import Memory
from clickrank.catalog.cells import BatchCells
from clickrank.catalog.changes import Changes, ServedChanges
from clickrank.io.fields import ACTIVITY
from clickrank.model.bundle import Bundle
from clickrank.model.newest_catalog import NewestCatalog
from clickrank.model.registry import PULL_SECONDS, Registry, find_bundle
from clickrank.ranking import frames
from clickrank.ranking.activity import Activity, activity_of, require_matching_items
from clickrank.ranking.additions import with_added_rows
from clickrank.ranking.audit import Audit, InputWarning
from clickrank.ranking.query import Exclude
from clickrank.ranking.reader import FRAME, Unfolding, as_table, holds_lists
from clickrank.ranking.scorer import ENGINE_ORDER, Scorer
from clickrank.retrieval.columns import Kind
from clickrank.rules.effects import RuleSet
from clickrank.rules.revisions import CurrentRules, RuleHistory
from clickrank.rules.rule import check_columns, filter_rules, parse_rules
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within
from clickrank.util.names import canonical
from clickrank.util.notices import Notice
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch

if TYPE_CHECKING:
    from clickrank.ranking.compiled.cells import RequestCells

Rules = Sequence[Mapping[str, Any]]
MAX_COMPILED_ROWS = 2_000
"""A larger frame is scored as a batch, which keeps indicators sparse and uses all cores."""
_RETRY_SECONDS = 120


class Ranker(Scorer):
    """Takes candidates under the log's column names, without labels or positions.

    Rows form a query by search id if that is there, and otherwise by the query and user columns.
    Catalog columns may be left out: the bundle fills them in.
    Unreadable values, and ids that are nearly all unknown, give an `InputWarning`.
    """

    def __init__(
        self, bundle: Bundle, changes: Changes | None = None, registry: Registry | None = None
    ):
        super().__init__(bundle, changes)
        self._changes = changes
        self._rules = CurrentRules(RuleHistory(registry) if registry else None)
        self._registry = registry
        self._next_pull = 0.0
        self._unpulled: list[Notice] = []
        self._newest = NewestCatalog(registry, changes) if registry and changes else None

    @classmethod
    def load(
        cls, bundle: str | Path, *, workdir: str | Path | None = None, trusted: Collection[str] = ()
    ) -> "Ranker":
        """Open a published model. It follows the stored rules and the live catalog.

        Parameters
        ----------
        bundle : str or Path
            A bundle's folder, a model's `name` for its current version, or `name@v3`.
        workdir : str or Path, optional
            Where named models are; by default `$CLICKRANK_WORKDIR` or `.clickrank`.
        trusted : collection of str
            The encoders of your own, as `module:Class`, that the bundle may import.

        Examples
        --------
        The examples in this class use the model that `make demo` trains.

        >>> ranker = Ranker.load("shop")
        """
        ranker = cls.load_for_batches(bundle, workdir=workdir, trusted=trusted, live=True)
        if memory := ranker.bundle_memory:  # other models need Numba only for small frames
            ranker.warm_up()
            memory.read(ranker.cell_reader.blank())  # which builds its state
        return ranker

    @property
    def required_columns(self) -> list[str]:
        """The columns that candidates must have.

        Examples
        --------
        >>> sorted(Ranker.load("shop").required_columns)
        ['device', 'keywords', 'product_id', 'user_id']
        """
        return list(self.reader.required)

    def score(
        self, frame: pd.DataFrame, activity: Activity | None = None, rules: Rules = ()
    ) -> np.ndarray:
        """One float per row. Higher is better; only the order within a query means something.

        Parameters
        ----------
        frame : DataFrame
            One row per candidate, of any number of queries.
        activity : DataFrame, path or list of paths, optional
            Events in the log's shape, or the service's log, for a model with `[activity]`. A search
            sees those strictly before its time. Events that the model was trained on count once.
        rules : list of dict, optional
            Rules that apply after the model's stored ones. A hidden row scores minus infinity,
            and the others' scores sort as the rules want.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> Ranker.load("shop").score(candidates).shape
        (2,)
        """
        scores, _ = self._score(frame, activity, rules)
        return scores

    def rank(
        self,
        frame: pd.DataFrame,
        activity: Activity | None = None,
        rules: Rules = (),
        *,
        add: int = 0,
    ) -> pd.DataFrame:
        """The rows with `score` and `rank`: query after query, each best first.

        Parameters
        ----------
        frame : DataFrame
            As for `score`. Its own `score` and `rank` come back with the prefix `input_`.
            If the log had one row per search, this may too; the result has one row per item.
        activity : DataFrame, path or list of paths, optional
            As for `score`.
        rules : list of dict, optional
            As for `score`. Hidden rows are left out.
        add : int, optional
            The most items to add to each query. The result then has the column `added`.
            A query for which the engine found nothing is one row without an item.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> Ranker.load("shop").rank(candidates)["rank"].tolist()
        [1, 2]
        """
        if holds_lists(frame, self.bundle):
            unfolding = Unfolding(self.bundle, "The frame")
            frame = unfolding.frame(frame)
            _warn(unfolding.notices)
        scored = frame
        if add:
            rule_set = self.in_force(Audit(self.known_ids), rules, frame.columns)
            frame, scored = with_added_rows(self, frame, add, rule_set)
        scores, groups = self._score(scored, activity, rules)
        ranks = ranks_within(groups, scores)
        renamed = {name: f"input_{name}" for name in ("score", "rank")}
        ranked = frame.rename(columns=renamed).assign(score=scores, rank=ranks)
        order = np.lexsort((ranks, groups))
        return ranked.iloc[order[scores[order] > -np.inf]]

    def recommend(
        self,
        frame: pd.DataFrame,
        activity: Activity | None = None,
        limit: int = 20,
        *,
        kind: Kind | None = None,
        filter: Mapping[str, Any] | None = None,
        exclude: Exclude = None,
        rules: Rules = (),
    ) -> pd.DataFrame:
        """For a model with `[recommend]`: each request's row once for each item, best first.

        The rows get the item column, `score` and `rank`, and keep their index.

        Parameters
        ----------
        frame : DataFrame
            One row per request, with its visitor and, unless that is now, its time. The item column
            may hold an id or a list of ids, as on a product's page or in a cart.
        activity : DataFrame, path or list of paths, optional
            As for `score`.
        limit : int
            Items for each request.
        kind : "similar", "together" or "again", optional
            By default, one id asks for similar items, a list for what goes with them, and a
            visitor alone for what suits them.
        filter : dict, optional
            Conditions on the items, as in a rule.
        exclude : "seen" or "bought", optional
            Leaves out the items that the visitor has touched, or those that they have bought.
        rules : list of dict, optional
            As for `score`.
        """
        audit = Audit(self.known_ids)
        filtering = filter_rules(dict(filter or {}))
        rule_set = self.in_force(audit, [*rules, *filtering], frame.columns)
        known = self.require_recommender().retriever.keys
        memory = self.memory_of(activity, known, audit)
        item = self.bundle.columns.item
        added = canonical(item), "score", "rank"
        renamed = {name: f"input_{name}" for name in frame if canonical(str(name)) in added}
        asked = frames.Asked(as_table(frame, FRAME), FRAME, limit, exclude, kind, filtering)
        parts = [
            frame.iloc[part.requests]
            .rename(columns=renamed)
            .assign(**{name: values.to_pandas().array for name, values in part.columns.items()})
            for part in frames.recommend(self, asked, memory, rule_set, audit)
        ]
        _warn(audit.notices)
        if not parts:
            return frame.rename(columns=renamed).assign(**{item: "", "score": 0.0, "rank": 0})
        return pd.concat(parts)

    def explain(self, frame: pd.DataFrame, activity: Activity | None = None) -> pd.DataFrame:
        """What each column adds to each row's score. With `(base)`, a row adds up to its score.

        That is the score before any rule.

        Parameters
        ----------
        frame : DataFrame
            As for `score`.
        activity : DataFrame, path or list of paths, optional
            As for `score`.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> ranker = Ranker.load("shop")
        >>> np.allclose(ranker.explain(candidates).sum(axis=1), ranker.score(candidates), atol=1e-5)
        True
        """
        batch, memory = self._read(frame, activity)
        parts = self.contributions(batch, memory)
        if self.recommender:
            parts[ENGINE_ORDER] = self.engine_bonus(batch.queries())
        return parts.set_axis(frame.index)

    # The methods below are for clickrank's own use.

    @classmethod
    def load_for_batches(
        cls,
        bundle: str | Path,
        *,
        workdir: str | Path | None = None,
        trusted: Collection[str] = (),
        live: bool = False,
    ) -> "Ranker":
        """It compiles nothing, and follows the stored rules and the live catalog only if `live`."""
        path = find_bundle(bundle, workdir)
        loaded = Bundle.load(path, trusted)
        if not live or not (registry := Registry.holding(path)):
            return cls(loaded)
        return cls(loaded, ServedChanges(registry.workdir, registry.name), registry)

    def in_force(self, audit: Audit, rules: Rules = (), columns: Iterable[Any] = ()) -> RuleSet:
        """Catches up with the live catalog. The stored rules, and then these.

        They may name these columns too.
        """
        self._catch_up(audit)
        audit.add(*self._pull())
        if self._newest:
            try:
                self._newest.refresh()
            except ClickrankError as error:
                audit.add(Notice("old_catalog", f"Rules go by an earlier catalog. {error}"))
            self.newest_catalog = self._newest.catalog or self.catalog
        if added := parse_rules(rules):
            given = list(map(str, columns))
            changed = self._changes.names.copy() if self._changes else ()
            of_items, of_queries = self.vocabulary
            of_items = [*of_items, *self.newest_catalog.attributes]
            audit.add(*check_columns(added, [*of_items, *given, *changed], [*of_queries, *given]))
        self._rules.refresh(self.bundle.columns.item)
        return self._rules.with_own(added)

    def _pull(self) -> list[Notice]:
        """After a failure it leaves the bucket alone for a while, so that calls stay quick."""
        if self._registry and self._registry.location and time.time() > self._next_pull:
            try:
                self._registry.pull()
                self._unpulled = []
            except ClickrankError as error:
                self._unpulled = [Notice("old_rules", f"The rules may be out of date. {error}")]
            self._next_pull = time.time() + (_RETRY_SECONDS if self._unpulled else PULL_SECONDS)
        return self._unpulled

    def memory_of(
        self, activity: Activity | None, items: np.ndarray, audit: Audit
    ) -> Memory | None:
        """With a caller's activity, which must suit the keys of these items."""
        if activity is None:
            return self.memory()
        events, problems = activity_of(self.bundle, activity)
        require_matching_items(self.bundle, events, items)
        audit.add(*(Notice("activity", str(problem)) for problem in problems))
        return self.memory(events)

    def features(self, frame: pd.DataFrame, activity: Activity | None = None) -> pd.DataFrame:
        """The activity columns."""
        batch, memory = self._read(frame, activity)
        self.add_activity(batch, memory)
        columns = {n: v.to_numpy() for n, v in batch.columns.items() if n.startswith(ACTIVITY)}
        return pd.DataFrame(columns, frame.index)

    def _catch_up(self, audit: Audit) -> None:
        if isinstance(self._changes, ServedChanges):
            audit.add(*self._changes.refresh())

    def _score(
        self, frame: pd.DataFrame, activity: Activity | None, rules: Rules
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score and query."""
        self._require_single_items(frame)
        audit = Audit(self.known_ids)
        rule_set = self.in_force(audit, rules, frame.columns)
        rows: RequestCells | Batch
        if 0 < len(frame) <= MAX_COMPILED_ROWS:
            rows = self.cell_reader.read(frame, audit)
        else:
            rows = self.reader.read(frame, audit=audit)
        cells = BatchCells(rows) if isinstance(rows, Batch) else rows
        memory = self.memory_of(activity, cells.ids([self.bundle.columns.item]), audit)
        _warn(audit.notices, stacklevel=4)
        named = frames.columns_for_rules(self, rule_set, frame.columns)
        columns = {name: to_arrow(frame.iloc[:, place]) for name, place in named.items()}
        return frames.score(self, rows, columns, memory, rule_set), cells.groups

    def _read(self, frame: pd.DataFrame, activity: Activity | None) -> tuple[Batch, Memory | None]:
        self._require_single_items(frame)
        audit = Audit(self.known_ids)
        self._catch_up(audit)
        batch = self.reader.read(frame, audit=audit)
        memory = self.memory_of(activity, BatchCells(batch).ids([self.bundle.columns.item]), audit)
        _warn(audit.notices, stacklevel=4)
        return batch, memory

    def _require_single_items(self, frame: pd.DataFrame) -> None:
        if holds_lists(frame, self.bundle):
            raise ClickrankError(
                f"The frame, column {self.bundle.columns.item!r}: give one item per row, not "
                "lists. `Ranker.rank` takes lists, and returns one row per item."
            )


def _warn(notices: Iterable[Notice], stacklevel: int = 3) -> None:
    """At the user's call."""
    for notice in notices:
        warnings.warn(str(notice), InputWarning, stacklevel=stacklevel)
