"""Ranking metrics per query. Tied rows count as if put in every order with equal chance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickrank.queries import run_numbers, run_starts


@dataclass(frozen=True)
class Ranking:
    """Rows sorted by query and falling score."""

    grades: np.ndarray
    query: np.ndarray
    """Numbered from 0."""
    tie: np.ndarray
    """Rows with equal query and score share a number."""

    @classmethod
    def of(cls, queries: np.ndarray, grades: np.ndarray, scores: np.ndarray) -> "Ranking":
        """Each query's rows must be together. Results are in the order of the queries."""
        query = run_numbers(queries)
        order = np.lexsort((-scores, query))
        return cls(grades[order].astype(np.float64), query, run_numbers(query, scores[order]))

    @cached_property
    def rank(self) -> np.ndarray:
        return np.arange(len(self.query)) - run_starts(self.query)[self.query] + 1

    def ndcg(self, k: int, weights: np.ndarray | None = None) -> np.ndarray:
        """With gains of 2^grade − 1. A query without a gain scores NaN."""
        gains = 2**self.grades - 1
        discounts = np.where(self.rank <= k, 1 / np.log2(self.rank + 1), 0)
        shared = (np.bincount(self.tie, gains) / np.bincount(self.tie))[self.tie]
        ideal = gains[np.lexsort((-gains, self.query))]
        with np.errstate(invalid="ignore"):
            return self._per_query(shared * discounts) / self._per_query(ideal * discounts)

    def _per_query(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.query, values)


def ndcg(queries: np.ndarray, grades: np.ndarray, scores: np.ndarray, k: int = 10) -> np.ndarray:
    return Ranking.of(queries, grades, scores).ndcg(k)
