"""One version's scores for rows that have been read, before any rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.activity.events import Events
from clickrank.activity.features import ITEM_SILENCE, ActivityFeatures, Memory
from clickrank.catalog.catalog import Catalog
from clickrank.catalog.cells import BatchCells, Cells
from clickrank.catalog.changes import Changes
from clickrank.data.dataset import Shown
from clickrank.events.event import EventNames
from clickrank.io.fields import VISITOR_SILENCE
from clickrank.io.output import as_cells
from clickrank.model.attribution import Attribution
from clickrank.model.bundle import Bundle, Vocabulary
from clickrank.ranking.audit import KnownIds
from clickrank.ranking.reader import CandidateReader
from clickrank.retrieval.columns import COLUMNS as RETRIEVAL_COLUMNS
from clickrank.retrieval.lessons import EVIDENCE
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from encoders.columns.batch import Batch
from encoders.columns.hashing import combine

if TYPE_CHECKING:
    from clickrank.activity.memory import BundleMemory, ItemCells
    from clickrank.ranking.compiled.cells import RequestCells
    from clickrank.ranking.compiled.plan import CompiledScorer
    from clickrank.ranking.compiled.reader import CellReader
    from clickrank.ranking.recommender import Recommender
    from clickrank.retrieval.graph import Visitor

Visitors: TypeAlias = "Sequence[Visitor] | None"
"""For a recommender, what each query's visitor has touched, if not as the memory has it."""
ENGINE_ORDER, TRENDING = "(engine's order)", "(trending)"
CANNOT_RECOMMEND = "The model was trained without [recommend], so it only ranks given items."


class Scorer:
    """Without `changes`, it knows only the catalog that it was trained with."""

    def __init__(self, bundle: Bundle, changes: Changes | None = None):
        self.catalog = bundle.item_catalog or Catalog.empty(bundle.columns.item)
        """Of the items, with every column."""
        if changes:
            self.catalog = self.catalog.following(changes, bundle.catalog_time, bundle.schema)
            if read := bundle.catalogs.get("items"):
                items = self.catalog.only(read.attributes)
                bundle = replace(bundle, catalogs=bundle.catalogs | {"items": items})
        self.newest_catalog = self.catalog
        """The one that rules read, and that says which items there are."""
        self.bundle = bundle
        self.vocabulary = Vocabulary.of(bundle.columns, bundle.schema, self.catalog.attributes)
        self.activity_features = None
        self.activity_columns = []
        self.event_names = EventNames(bundle.columns)
        if bundle.activity:
            catalog = bundle.catalogs.get("items")
            self.activity_features = ActivityFeatures(bundle.activity.spec, bundle.columns, catalog)
            retrieved = RETRIEVAL_COLUMNS if bundle.recommending else []
            self.activity_columns = [*retrieved, *self.activity_features.names]
            self.event_names = bundle.activity.spec.event_names(bundle.columns)
        self.reader = CandidateReader(bundle, self.activity_features, self.catalog)
        self.fallback = type(self)(other) if (other := bundle.without_activity()) else None
        self.known_ids = KnownIds(bundle)
        self._model = bundle.narrowed()
        models = [scorer._model for scorer in (self, self.fallback) if scorer]
        self._evidence = list(EVIDENCE) if any(model.reads_evidence for model in models) else []

    # These four import Numba, for which scoring batches without activity must not wait.

    @cached_property
    def cell_reader(self) -> "CellReader":
        from clickrank.ranking.compiled.reader import CellReader

        return CellReader(self.bundle, self.reader)

    @cached_property
    def compiled(self) -> "CompiledScorer":
        from clickrank.ranking.compiled.plan import CompiledScorer

        models = [scorer._model for scorer in (self, self.fallback) if scorer]
        return CompiledScorer(self.bundle, models, [*self.activity_columns, *self._evidence])

    @cached_property
    def recommender(self) -> "Recommender | None":
        if not self.bundle.recommending or not self.bundle.activity:
            return None
        from clickrank.ranking.recommender import Recommender

        return Recommender(self.bundle, self.catalog)

    @cached_property
    def bundle_memory(self) -> "BundleMemory | None":
        if not self.activity_features or not self.bundle.activity:
            return None
        from clickrank.activity.memory import BundleMemory

        return BundleMemory(self.activity_features, self.bundle.activity.history)

    def require_recommender(self) -> "Recommender":
        if not self.recommender:
            raise ClickrankError(CANNOT_RECOMMEND)
        return self.recommender

    def contributions(self, batch: Batch, memory: Memory | None = None) -> pd.DataFrame:
        """A row for each of the batch's, which adds up to what `score_batch` gives."""
        batch, places, needs_fallback = self._prepare(batch, memory)
        parts = self._attribution.contributions(self.bundle.matrix(batch))
        if self.fallback and needs_fallback.any():
            bundle = self.fallback.bundle
            others = self.fallback._attribution.contributions(bundle.matrix(batch))
            others = others.reindex(columns=parts.columns, fill_value=0)
            parts.loc[needs_fallback] = others.loc[needs_fallback]
        if self.recommender:
            trend = self.recommender.trend(BatchCells(batch).numbers)
            parts.loc[~np.isnan(trend)] = 0
            parts[TRENDING] = np.nan_to_num(trend)
        if valuation := self.bundle.valuation:
            parts[f"(value of {valuation.value})"] = self._bonus(self._cells(batch), needs_fallback)
        return parts.iloc[places]

    def engine_bonus(self, groups: np.ndarray) -> np.ndarray | float:
        """What a recommender adds to the scores of an engine's candidates, for their order."""
        return self.recommender.engine_bonus(groups) if self.recommender else 0.0

    def memory(self, events: Events | None = None) -> Memory | None:
        """What the bundle kept of training, together with the events."""
        return self.bundle_memory.with_events(events, self.touched) if self.bundle_memory else None

    @property
    def touched(self) -> "ItemCells | None":
        """Where a memory finds the changed values of the items that a visitor has touched."""
        return self.cell_reader.touched if self.catalog.has_changes else None

    def add_activity(
        self, batch: Batch, memory: Memory | None = None, visitors: Visitors = None
    ) -> None:
        """Adds the activity columns to the batch."""
        if self.activity_features:
            activity, _ = self._read_activity(self._cells(batch), memory, visitors)
            batch.add_numbers(dict(zip(self.activity_columns, activity, strict=True)))

    def warm_up(self) -> None:
        """Compiles and builds all that a request may need, so that none waits for it."""
        if self.bundle_memory:
            self.bundle_memory.warm_up()
        if self.recommender:
            self.recommender.warm_up()
        if self.bundle.taught:
            self.bundle.taught.finder.warm_up()
        blank = self.cell_reader.blank()
        if self.activity_features:
            for name in self.activity_features.numbers:  # which packs the catalog's column
                blank.numbers(name)
            for name in self.activity_features.categories:
                blank.members(name)
        activity = np.zeros((len(self.activity_columns), 1), np.float32)
        self.compiled.warm_up(blank, self._with_evidence(blank, activity))
        self._bonus(blank, np.zeros(1, bool))

    def score_cells(
        self, cells: "RequestCells", memory: Memory | None = None, visitors: Visitors = None
    ) -> np.ndarray:
        """The compiled way to scores, for the service and for small frames."""
        cells, places = cells_without_duplicates(cells, self.bundle)
        activity, needs_fallback = self._read_activity(cells, memory, visitors)
        scores = self.compiled.score(cells, self._with_evidence(cells, activity), needs_fallback)
        if self.recommender:
            rows = dict(zip(self.activity_columns, activity, strict=True))
            absent = np.full(cells.n_rows, np.nan)
            scores = self._or_trend(scores, lambda name: rows.get(name, absent))
        return (scores + self._bonus(cells, needs_fallback))[places]

    def score_batch(self, batch: Batch, memory: Memory | None = None) -> np.ndarray:
        """The plain way to scores, for files, large frames, the gate and evaluation."""
        if not batch.n_rows:
            return np.zeros(0)
        batch, places, needs_fallback = self._prepare(batch, memory)
        if not self.fallback or not needs_fallback.any():
            scores = self._model.predict(batch)
        else:
            scores = self.fallback._model.predict(batch.copy())
            if not needs_fallback.all():
                scores = np.where(needs_fallback, scores, self._model.predict(batch))
        scores = self._or_trend(scores, BatchCells(batch).numbers)
        return (scores + self._bonus(self._cells(batch), needs_fallback))[places]

    @cached_property
    def _attribution(self) -> Attribution:
        return Attribution(self.bundle)

    def _with_evidence(self, cells: "RequestCells", activity: np.ndarray) -> np.ndarray:
        if not self._evidence or not (taught := self.bundle.taught):
            return activity
        texts = cells.strings(taught.lessons.source.text)
        evidence = taught.similar.evidence(*texts, cells.ids([self.bundle.columns.item]))
        return np.concatenate([activity, evidence])

    def _or_trend(self, scores: np.ndarray, column: Callable[[str], np.ndarray]) -> np.ndarray:
        """See `Recommender.trend`."""
        if not self.recommender:
            return scores
        trend = self.recommender.trend(column)
        return np.where(np.isnan(trend), scores, trend)

    def _bonus(self, cells: Cells, needs_fallback: np.ndarray) -> np.ndarray | float:
        valuation = self.bundle.valuation
        return valuation.bonus(cells.numbers(valuation.value), needs_fallback) if valuation else 0.0

    def _cells(self, batch: Batch) -> Cells:
        return BatchCells(batch, self.bundle.catalogs.values())

    def _prepare(
        self, batch: Batch, memory: Memory | None
    ) -> tuple[Batch, np.ndarray | slice, np.ndarray]:
        """The distinct rows with their activity, each row's place, and `needs_fallback`."""
        batch, places = without_duplicates(batch, self.bundle)
        if VISITOR_SILENCE not in batch.columns:  # the rows of a training run have theirs
            self.add_activity(batch, memory)
        for name in set(self.activity_columns) - set(batch.columns):
            batch.columns[name] = pa.nulls(batch.n_rows, pa.float32())
        if not self.activity_features or self.bundle.recommending:
            return batch, places, np.zeros(batch.n_rows, bool)
        names = [ITEM_SILENCE, VISITOR_SILENCE]
        cells = BatchCells(batch.whole_lists(names) if isinstance(batch, Shown) else batch)
        needs_fallback = self.activity_features.needs_fallback(cells, *map(cells.numbers, names))
        return batch, places, needs_fallback[: batch.n_rows]

    def _read_activity(
        self, cells: Cells, memory: Memory | None, visitors: Visitors
    ) -> tuple[np.ndarray, np.ndarray]:
        """A matrix with one row for each of `activity_columns`, and `needs_fallback`."""
        features = self.activity_features
        if not features or not (memory := memory or self.memory()):
            return np.zeros((0, cells.n_rows), np.float32), np.zeros(cells.n_rows, bool)
        activity = memory.read(cells)
        if recommender := self.recommender:
            retrieved = recommender.features(cells, visitors or recommender.visitors(cells, memory))
            return np.concatenate([retrieved, activity]), np.zeros(cells.n_rows, bool)
        return activity, features.needs_fallback(cells, *features.silences(activity))


def without_duplicates(batch: Batch, bundle: Bundle) -> tuple[Batch, np.ndarray | slice]:
    """The distinct candidates, and each row's place among them.

    A duplicate has the query and the id of another row, and its values in all that the model reads.
    """
    item = bundle.columns.item
    if item not in batch.columns:
        return batch, slice(None)
    levels = batch.levels([item])
    pairs = np.sort(batch.queries() * len(levels.keys) + levels.codes)
    if (pairs[1:] != pairs[:-1]).all():
        return batch, slice(None)
    kept, places = _distinct_rows(batch, bundle)
    return batch.take(kept), places


def cells_without_duplicates(
    cells: "RequestCells", bundle: Bundle
) -> tuple["RequestCells", np.ndarray | slice]:
    """As `without_duplicates`."""
    item = bundle.columns.item
    if item not in cells.columns:
        return cells, slice(None)
    pairs = cells.ids([item]) + cells.groups.astype(np.uint64)
    pairs.sort()
    if not np.count_nonzero(pairs[1:] == pairs[:-1]):
        return cells, slice(None)
    kept, places = _distinct_rows(cells.batch(cells.columns), bundle)
    return cells.take(kept), places


def _distinct_rows(batch: Batch, bundle: Bundle) -> tuple[np.ndarray, np.ndarray]:
    item = bundle.columns.item
    keys = combine(batch.queries().astype(np.uint64), batch.row_keys([item]))
    named = batch.columns[item].is_valid().to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(pd.Index(keys).duplicated(keep=False) & named)
    bundle.fill(repeated := batch.take(rows))
    compared = {item, *bundle.read_columns} & set(repeated.columns) - {bundle.columns.engine_rank}
    # As text, since the order within a vector or a list counts here.
    cells = {name: as_cells(repeated.columns[name]) for name in compared}
    values = combine(keys[rows], row_keys(cells, list(cells)))
    _, first, kind = np.unique(values, return_index=True, return_inverse=True)
    originals = np.arange(batch.n_rows)
    originals[rows] = rows[first[kind]]
    return np.unique(originals, return_inverse=True)
