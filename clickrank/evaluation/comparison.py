"""A ranker and its baselines on the test queries of a data set, a part at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.attention import Attention
from clickrank.data.dataset import Dataset
from clickrank.evaluation.baselines import Order, order_scores
from clickrank.evaluation.measures import MODEL, WITHOUT_ACTIVITY, measure
from clickrank.evaluation.segments import (
    ModelCounts,
    TrainingCounts,
    by_activity,
    naming_columns,
    query_names,
    query_texts,
)
from clickrank.io.artifact import write_part
from clickrank.io.fields import GRADE, QUERY, SUBSETS, TEST
from clickrank.serving.ranker import Ranker
from clickrank.util.groups import has_mixed_grades, run_numbers


class Measured(NamedTuple):
    """Each has a row per query."""

    rankers: dict[str, pd.DataFrame]
    segments: pd.DataFrame
    names: pd.Series


def usable_test_rows(data: Dataset, part: int) -> np.ndarray:
    rows = data.labelled.read(part, [QUERY, GRADE])
    queries = rows[QUERY].to_numpy()
    mixed = has_mixed_grades(queries, rows[GRADE].to_numpy())[run_numbers(queries)]
    return np.flatnonzero(mixed & (data.subsets(part) == SUBSETS.index(TEST)))


@dataclass(frozen=True)
class Comparison:
    data: Dataset
    ranker: Ranker
    """Its columns are all in the rows, with those of the catalogs."""
    orders: dict[str, Order]
    counts: TrainingCounts | ModelCounts
    attention: Attention | None
    least_relevant: int
    cutoffs: list[int]
    segmented: list[str]

    def rows(self, part: int) -> pa.Table:
        names = [*self._keys, *self.segmented, *naming_columns(self.data.columns)]
        names += [*self.counts.columns, *self.ranker.bundle.chain.columns]
        names += self.ranker.activity_columns
        names += [valuation.value] if (valuation := self.ranker.bundle.valuation) else []
        names += [key.column for order in self.orders.values() for key in order]
        return self.data.table(part, names).take(usable_test_rows(self.data, part))

    def measure(self, out: Path, numbered: tuple[int, int]) -> Measured:
        """Also writes the model's scores, as the part with the given number."""
        (number, part), roles = numbered, self.data.columns
        rows = self.rows(part)
        batch = self.data.batch(rows, training=False)
        popularity, segments = self.counts.describe(batch)
        scores = {MODEL: self.ranker.score_batch(batch)}
        if fallback := self.ranker.fallback:
            scores[WITHOUT_ACTIVITY] = fallback.score_batch(self.data.batch(rows, training=False))
        if self.ranker.activity_features and self.ranker.activity_features.visitors:
            segments = by_activity(batch) | segments
        scores |= {} if popularity is None else {"popularity": popularity}
        scores["random"] = np.zeros(len(rows))
        scores |= {name: order_scores(order, batch) for name, order in self.orders.items()}
        kept = {name: rows[name] for name in [*self._keys, QUERY, GRADE]}
        write_part(out, number, pa.table(kept | {"score": scores[MODEL]}))

        attention = None
        if self.attention and roles.position:
            attention = self.attention.at(batch.numbers(roles.position))
        worth = None
        if valuation := self.ranker.bundle.valuation:
            worth = valuation.worth(batch.numbers(valuation.value))
        judged = batch.queries(), rows[GRADE].to_numpy()
        measured = {
            name: measure(*judged, values, attention, self.cutoffs, self.least_relevant, worth)
            for name, values in scores.items()
        }
        kinds = [pd.DataFrame(segments), pd.DataFrame(query_texts(batch, self.segmented))]
        return Measured(measured, pd.concat(kinds, axis=1), query_names(batch, roles))

    @property
    def _keys(self) -> list[str]:
        roles = self.data.columns
        return [*(roles.search or roles.query), roles.item]
