"""A ranker and its baselines on the test queries of a data set, a part at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Evaluate
from clickrank.config.sections import Baseline
from clickrank.data.attention import Attention
from clickrank.data.dataset import Dataset, is_rankable
from clickrank.evaluation.metrics import (
    LIST_LENGTH,
    MODEL,
    WITHOUT_ACTIVITY,
    looks_of,
    measure,
    measure_answers,
    worth_of,
)
from clickrank.evaluation.segments import (
    ModelCounts,
    TrainingCounts,
    by_activity,
    naming_columns,
    query_names,
    query_texts,
)
from clickrank.io.artifact import write_part
from clickrank.io.fields import (
    ACTIVITY,
    BASELINE,
    GRADE,
    IS_SEEN,
    PREFIX,
    QUERY,
    RETRIEVAL,
    ROW,
    SUBSETS,
    UNSEEN,
)
from clickrank.model.bundle import Bundle
from clickrank.ranking.scorer import Scorer
from clickrank.retrieval.columns import FOR_YOU, KIND, KINDS
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within, run_numbers, run_starts
from clickrank.util.names import match_names, suggestion
from encoders.columns.arrays import to_seconds
from encoders.columns.batch import Batch

Order = list[Baseline]
"""Each column breaks the ties that those before it leave."""
BY_KIND = "Kind"
"""The segments' column that has each moment's."""
_DEFAULT_SEGMENTS = 3
_LAST_TOUCHED = [f"{ACTIVITY}{visitor}_is_last_touched" for visitor in ("session", "user")]
_CLICK_RATE = f"{ACTIVITY}item_click_rate_1d"


def _orders(named: Mapping[str, Baseline], data: Dataset) -> dict[str, Order]:
    """The baselines that order items by their columns: the built-in ones, then the config's."""
    available = [name for name in data.stored_columns if not name.startswith(PREFIX)]
    roles, orders = data.columns, dict[str, Order]()
    engine = [Baseline(column=roles.engine_rank, ascending=True)] if roles.engine_rank else []
    if roles.position:
        orders["logged_order"] = [Baseline(column=roles.position, ascending=True)]
    if engine and roles.engine_rank != roles.position:
        orders["engine_order"] = engine
    if touched := [name for name in _LAST_TOUCHED if name in available]:
        orders["last_touched"] = [Baseline(column=touched[0]), *engine]
    if _CLICK_RATE in available and not data.answers:
        orders["recent_click_rate"] = [Baseline(column=_CLICK_RATE)]
    for name, baseline in named.items():
        (column,) = match_names([baseline.column], available)
        if column not in available:
            hint = suggestion(column, available)
            raise ClickrankError(f"evaluate.baselines.{name}: no column {column!r}. {hint}")
        if (kind := data.schema.kinds.get(column, "number")) not in ("number", "time"):
            raise ClickrankError(
                f"evaluate.baselines.{name}: {column!r} is read as a {kind}, which has no order. "
                "Name a column of numbers or times."
            )
        orders[name] = [Baseline(column=column, ascending=baseline.ascending)]
    return orders


def order_scores(order: Order, batch: Batch) -> np.ndarray:
    """Higher is earlier. Rows that tie in every column get the same score."""
    keys = []
    for key in order:
        is_time = pa.types.is_timestamp(batch.columns[key.column].type)
        values = to_seconds(batch.columns[key.column]) if is_time else batch.numbers(key.column)
        keys.append(np.where(np.isnan(values), -np.inf, -values if key.ascending else values))
    if len(keys) == 1:
        return keys[0]
    scores, rising = np.empty(batch.n_rows), np.lexsort(keys[::-1])
    scores[rising] = run_numbers(*(values[rising] for values in keys))
    return scores


def _segment_columns(data: Dataset, settings: Evaluate) -> list[str]:
    known = data.candidates
    for name in set(settings.segments or ()) - set(known):
        raise ClickrankError(f"evaluate.segments: no column {name!r}. {suggestion(name, known)}")
    usual = [name for name in data.columns.query if data.schema.kinds[name] == "category"]
    return usual[:_DEFAULT_SEGMENTS] if settings.segments is None else settings.segments


class Measured(NamedTuple):
    """The first three have a row per query, and the others are a recommender's."""

    rankers: dict[str, pd.DataFrame]
    segments: pd.DataFrame
    names: pd.Series
    unseen: dict[str, pd.DataFrame] = {}  # noqa: RUF012
    """As `rankers`, of the answers that their visitor had not touched, among such items."""
    answers: pd.DataFrame | None = None
    """For each, its moment's `kind`, and whether it `is_retrieved` and `is_seen`."""
    listed: np.ndarray | None = None
    """The keys of the items that were recommended."""


@dataclass
class Comparison:
    settings: Evaluate
    data: Dataset
    """Its rows have all of the model's columns, with those of the catalogs."""
    subset: str
    bundle: Bundle
    counts: TrainingCounts | ModelCounts
    attention: Attention | None
    lowest_grade: int

    def __post_init__(self) -> None:
        roles = self.data.columns
        self.scorer = Scorer(replace(self.bundle, catalogs={}, item_catalog=None))
        self._keys = [*(roles.search or roles.query), roles.item]
        self._orders = _orders(self.settings.baselines, self.data)
        self._segmented = _segment_columns(self.data, self.settings)

    def usable_rows(self, part: int) -> np.ndarray:
        """For a recommender the whole subset, since a query without its answer is a miss."""
        is_usable = is_rankable(self.data.labelled.read(part, [QUERY, GRADE]))
        is_usable |= bool(self.data.answers)
        return np.flatnonzero(is_usable & (self.data.subsets(part) == SUBSETS.index(self.subset)))

    def rows(self, part: int) -> pa.Table:
        names = [*self._keys, *self._segmented, *naming_columns(self.data), *self.counts.columns]
        names += [*self.bundle.read_columns, *self.scorer.activity_columns]
        names += [key.column for order in self._orders.values() for key in order]
        return self.data.table(part, names).take(self.usable_rows(part))

    def measure(self, out: Path, numbered: tuple[int, int]) -> Measured:
        """Also writes the model's scores, as the part with the given number."""
        number, part = numbered
        rows = self.rows(part)
        batch = self.data.batch(rows, training=False)
        popularity, segments = self.counts.describe(batch)
        scores = {MODEL: self.scorer.score_batch(batch)}
        if fallback := self.scorer.fallback:
            scores[WITHOUT_ACTIVITY] = fallback.score_batch(self.data.batch(rows, training=False))
        if self.scorer.activity_features and self.scorer.activity_features.visitors:
            segments = by_activity(batch) | segments
        if popularity is not None:
            scores["popularity"] = popularity
        scores["random"] = np.zeros(len(rows))
        scores |= {name: order_scores(order, batch) for name, order in self._orders.items()}
        kept = {name: rows[name] for name in [*self._keys, QUERY, GRADE]}
        write_part(out, number, pa.table(kept | {"score": scores[MODEL]}))

        queries = rows[QUERY].to_numpy()
        kinds = segments | {n: t.to_numpy() for n, t in query_texts(batch, self._segmented).items()}
        described = pd.DataFrame(kinds, pd.unique(queries)), query_names(batch, self.data)
        if not self.data.answers:
            return Measured(self._against_grades(rows, scores), *described)
        answers = self.data.answers.read(part)
        answers = answers.filter(np.isin(answers[QUERY].to_numpy(), queries))
        of_rows = np.array(KINDS)[batch.numbers(KIND).astype(int)]
        described[0][BY_KIND] = of_rows[run_starts(queries)]
        kinds = described[0][BY_KIND].loc[answers[QUERY].to_numpy()].to_numpy()
        # Rows are in random order, and that order breaks ties.
        ranks = {name: ranks_within(queries, values) for name, values in scores.items()}
        listed = np.unique(batch.row_keys([self.data.columns.item])[ranks[MODEL] <= LIST_LENGTH])
        tested = self.usable_rows(part)
        rankers = self._against_answers(answers, tested, ranks, BASELINE)

        is_seen = answers[IS_SEEN].to_numpy()
        touches = batch.numbers(RETRIEVAL + "touch_count") + batch.numbers(
            RETRIEVAL + "times_bought"
        )
        ranks = {MODEL: ranks_within(queries, np.where(touches > 0, -np.inf, scores[MODEL]))}
        new = answers.filter(~is_seen & (kinds == KINDS[FOR_YOU]))
        unseen = self._against_answers(new, tested, ranks, UNSEEN) if len(new) else {}
        about = {"kind": kinds, "is_retrieved": answers[ROW].to_numpy() >= 0, "is_seen": is_seen}
        return Measured(rankers, *described, unseen, pd.DataFrame(about), listed)

    def _against_answers(
        self, answers: pa.Table, tested: np.ndarray, of_rows: dict[str, np.ndarray], rules: str
    ) -> dict[str, pd.DataFrame]:
        """`rules` starts the names of the answers' columns that have their ranks under those."""
        rows = answers[ROW].to_numpy()
        places = tested.searchsorted(rows)
        ranks = {name: np.where(rows >= 0, of_rows[name][places], np.inf) for name in of_rows}
        for name in answers.column_names:
            if name.startswith(rules):
                ranks[name.removeprefix(rules)] = answers[name].to_numpy()
        worth = worth_of(answers, self.bundle.valuation)
        return {
            name: measure_answers(answers, ranks[name], self.settings.cutoffs, worth)
            for name in ranks
        }

    def _against_grades(
        self, rows: pa.Table, scores: dict[str, np.ndarray]
    ) -> dict[str, pd.DataFrame]:
        looks = looks_of(rows, self.attention, self.data.columns.position)
        worth = worth_of(rows, self.bundle.valuation)
        graded = rows[QUERY].to_numpy(), rows[GRADE].to_numpy()
        return {
            name: measure(
                *graded, values, looks, self.settings.cutoffs, self.lowest_grade + 1, worth
            )
            for name, values in scores.items()
        }
