"""Ranking metrics per query, and their summary. With ties, a metric is its mean over all orders."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel
from scipy.special import gammaln

from clickrank.config.sections import RANKERS
from clickrank.data.attention import Attention
from clickrank.evaluation.statistics import (
    MIN_FOR_INTERVAL,
    Difference,
    Interval,
    interval,
    paired_difference,
)
from clickrank.io.fields import GRADE, QUERY
from clickrank.model.objective import Valuation
from clickrank.util.groups import ranks_within, run_numbers, run_starts
from encoders.columns.arrays import to_arrow, to_floats

MODEL, WITHOUT_ACTIVITY = "model", "without_activity"
NDCG, WEIGHTED = "ndcg@10", "weighted_ndcg@10"
MIN_PROPENSITY = 0.05  # a lower one would let a few deep clicks decide the estimate
SCALE = "scale"
"""What a perfect order would score on the weighted metric, where the mean is 1."""
VALUE = "value_ndcg@10"
"""The weighted metric, with each gain multiplied by what its item is worth."""
SCALES = {WEIGHTED: SCALE, VALUE: "value scale"}
LIST_LENGTH = 20
HIT, MRR = f"hit@{LIST_LENGTH}", f"mrr@{LIST_LENGTH}"
PRECISION = "precision@10"
UNSEEN_ONLY = "unseen"


@dataclass(frozen=True)
class Ranking:
    """Rows sorted by query and descending score."""

    grades: np.ndarray
    query: np.ndarray
    """Numbered from 0."""
    tie: np.ndarray
    """Rows with equal query and score share a number."""
    order: np.ndarray
    """Each row's index before sorting."""

    @classmethod
    def of(cls, queries: np.ndarray, grades: np.ndarray, scores: np.ndarray) -> "Ranking":
        """Each query's rows must be adjacent. Results are in the order of the queries."""
        query = run_numbers(queries)
        order = np.lexsort((-scores, query))
        return cls(
            grades[order].astype(np.float64), query, run_numbers(query, scores[order]), order
        )

    @cached_property
    def rank(self) -> np.ndarray:
        return np.arange(len(self.query)) - run_starts(self.query)[self.query] + 1

    def ndcg(self, k: int) -> np.ndarray:
        """With gains of 2^grade − 1. A query without a gain scores NaN."""
        with np.errstate(invalid="ignore"):
            return np.divide(*self.dcg(2**self.grades - 1, k))

    def dcg(self, gains: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Per query, the DCG and the ideal DCG. `gains` must be in this ranking's row order."""
        discounts = np.where(self.rank <= k, 1 / np.log2(self.rank + 1), 0)
        tie_means = (np.bincount(self.tie, gains) / np.bincount(self.tie))[self.tie]
        ideal = gains[np.lexsort((-gains, self.query))]
        return self._per_query(tie_means * discounts), self._per_query(ideal * discounts)

    def average_precision(self, least_grade: int = 1) -> np.ndarray:
        size, hits, index, above = self._ties(least_grade)
        others = (index - 1) * (hits - 1) / np.maximum(size - 1, 1)
        precision = self._per_query(hits / size * (above + others + 1) / self.rank)
        return precision / self._per_query(hits / size)

    def reciprocal_rank(self, least_grade: int = 1) -> np.ndarray:
        size, hits, index, above = self._ties(least_grade)
        possible = (above == 0) & (hits > 0) & (size - index >= hits - 1)
        size, hits, index = size[possible], hits[possible], index[possible]
        first_here = np.zeros(len(possible))
        first_here[possible] = np.exp(_log_choose(size - index, hits - 1) - _log_choose(size, hits))
        return self._per_query(first_here / self.rank)

    def _ties(self, least_grade: int) -> tuple[np.ndarray, ...]:
        """Per row, about its group of tied rows: the size, the number of relevant rows, the row's
        rank within it (from 1), and the number of relevant rows ranked above it.
        """
        relevant, first = self.grades >= least_grade, run_starts(self.tie)[self.tie]
        before: np.ndarray = np.cumsum(relevant) - relevant
        above = before[first] - before[run_starts(self.query)[self.query]]
        size, hits = np.bincount(self.tie)[self.tie], np.bincount(self.tie, relevant)[self.tie]
        return size, hits, np.arange(len(first)) - first + 1, above

    def _per_query(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.query, values)


def ndcg(queries: np.ndarray, grades: np.ndarray, scores: np.ndarray, k: int = 10) -> np.ndarray:
    return Ranking.of(queries, grades, scores).ndcg(k)


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


class _Means(BaseModel, extra="allow"):
    """Also holds each metric's mean, under a name that the config may choose, such as `ndcg@5`."""

    def __getitem__(self, metric: str) -> float:
        return (self.model_extra or {})[metric]


class Scores(_Means):
    """Of one ranker."""

    intervals: dict[str, Interval]
    lead: dict[str, Difference] = {}
    """The model's over this ranker."""


class JudgedScores(_Means):
    """Of the model on rated queries. Without any, there is only a warning."""

    queries: int
    interval: Interval | None = None
    random: float | None = None
    lead: Difference | None = None
    warnings: list[str]


class Metrics(Scores):
    """The model's scores, beside the others'. `Metrics(**stored)` reads what `as_json` gave."""

    without_activity: Scores | None = None
    baselines: dict[str, Scores]
    queries: int
    single_label_queries: int
    recall: float | None = None
    """Of a recommender: the share of the answers that were among its candidates."""
    coverage: float | None = None
    """Of a recommender: the share of all items that are in its lists."""
    seen_share: float | None = None
    """Of a recommender: the share of the answers that their visitor had touched before."""
    kinds: dict[str, "Metrics"] = {}
    """Of a recommender: each kind's, of which the first has the figures above. `unseen` are those
    of "for you" with only the items that the visitor had not touched."""
    judgments: JudgedScores | None = None

    @property
    def has_intervals(self) -> bool:
        return self.queries >= MIN_FOR_INTERVAL

    @property
    def best_rule(self) -> str:
        """The strongest baseline, apart from a random order."""
        rules = [name for name in self.baselines if name != "random"]
        return max(rules, key=lambda name: self.baselines[name][NDCG])

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


def ranker_name(key: str) -> str:
    return RANKERS.get(key, key)


def metric_name(key: str) -> str:
    names = {WEIGHTED: "weighted NDCG@10", VALUE: "NDCG@10 by value"}
    return names.get(key, key if key.startswith(("hit", "precision")) else key.upper())


def looks_of(
    rows: pa.Table, attention: Attention | None, position: str | None
) -> np.ndarray | None:
    return attention.at(to_floats(to_arrow(rows[position]))) if attention and position else None


def worth_of(rows: pa.Table, valuation: Valuation | None) -> np.ndarray | None:
    return valuation.worth(to_floats(to_arrow(rows[valuation.value]))) if valuation else None


def measure(
    queries: np.ndarray,
    grades: np.ndarray,
    scores: np.ndarray,
    attention: np.ndarray | None,
    cutoffs: Sequence[int] = (),
    least_relevant: int | None = None,
    worth: np.ndarray | None = None,
) -> pd.DataFrame:
    """A row per query. Pass the rows of all parts through `normalised`."""
    ranking = Ranking.of(queries, grades, scores)
    values = {f"ndcg@{k}": ranking.ndcg(k) for k in sorted({*cutoffs, 10})}
    if least_relevant is not None:
        values["map"] = ranking.average_precision(least_relevant)
        values["mrr"] = ranking.reciprocal_rank(least_relevant)
    gains = 2**ranking.grades - 1
    if attention is not None:
        gains = gains / np.maximum(attention[ranking.order], MIN_PROPENSITY)
        values[WEIGHTED], values[SCALE] = ranking.dcg(gains, 10)
    if worth is not None:
        values[VALUE], values[SCALES[VALUE]] = ranking.dcg(gains * worth[ranking.order], 10)
    return pd.DataFrame(values)


def normalised(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Dividing each query by its own ideal would cancel the weights, so all share the mean one."""
    values = pd.concat(parts, ignore_index=True)
    for metric, scale in SCALES.items():
        if scale in values:
            values[[metric, scale]] /= values[scale].mean()
    return values


def summarise(rankers: dict[str, pd.DataFrame], n_queries: int) -> Metrics:
    """`n_queries` includes those that were not measured, since all their items have one grade."""
    ours = rankers[MODEL]
    scales = {name: ours.get(SCALES.get(name)) for name in ours if name not in SCALES.values()}

    def means(values: pd.DataFrame) -> dict[str, Any]:
        intervals = {name: interval(values[name], scale) for name, scale in scales.items()}
        return values[list(scales)].mean().to_dict() | {"intervals": intervals}

    def beside_ours(theirs: pd.DataFrame) -> Scores:
        lead = {name: paired_difference(ours[name], theirs[name], scales[name]) for name in scales}
        return Scores(**means(theirs), lead=lead)

    others = {name: beside_ours(values) for name, values in rankers.items() if name != MODEL}
    return Metrics(
        **means(ours),
        without_activity=others.pop(WITHOUT_ACTIVITY, None),
        baselines=others,
        queries=len(ours),
        single_label_queries=n_queries - len(ours),
    )


def measure_answers(
    answers: pa.Table, ranks: np.ndarray, cutoffs: Sequence[int], worth: np.ndarray | None
) -> pd.DataFrame:
    """As `measure`, from the ranks of the items that came next. A missed one's rank is infinite.

    A query whose ranks are NaN has NaN throughout.
    """
    query = run_numbers(answers[QUERY].to_numpy())

    def dcg(gains: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
        both = ranks, ranks_within(query, gains)
        return tuple(np.bincount(query, gains * (rank <= k) / np.log2(rank + 1)) for rank in both)

    gains = 2.0 ** answers[GRADE].to_numpy() - 1
    values = {f"ndcg@{k}": np.divide(*dcg(gains, k)) for k in sorted({*cutoffs, 10})}
    first = np.minimum.reduceat(ranks, run_starts(query))
    values[HIT] = 1.0 * (first <= LIST_LENGTH)
    values[MRR] = values[HIT] / first
    values[PRECISION] = np.bincount(query, ranks <= 10) / 10
    if worth is not None:
        values[VALUE], values[SCALES[VALUE]] = dcg(gains * worth, 10)
    table = pd.DataFrame(values)
    table.loc[np.isnan(first)] = np.nan
    return table
