"""Ranking metrics per query. With tied scores, a metric is its mean over all orders of the ties."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from clickrank.util.groups import run_numbers, run_starts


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
