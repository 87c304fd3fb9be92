"""Intervals and tests over per-query values."""

from functools import lru_cache

import numpy as np
from pydantic import BaseModel

RESAMPLES = 2_000
MIN_FOR_INTERVAL = 10
"""With fewer queries, a bootstrap interval is far too narrow to show."""
_MAX_BLOCKS = 500


Interval = tuple[float, float]


class Difference(BaseModel):
    mean: float
    low: float
    high: float
    p: float

    @property
    def is_clear(self) -> bool:
        return self.p < 0.05

    @property
    def is_ahead(self) -> bool:
        return self.is_clear and self.mean > 0

    @property
    def is_behind(self) -> bool:
        return self.is_clear and self.mean < 0


def interval(values: np.ndarray, scales: np.ndarray | None = None) -> Interval:
    """The 95% bootstrap interval of the mean, or of the ratio to the `scales`."""
    sums, sizes = _blocks(values), _blocks(np.ones(len(values)) if scales is None else scales)
    draws = _resamples(len(sums))[0]
    low, high = np.quantile(draws @ sums / (draws @ sizes), [0.025, 0.975])
    return float(low), float(high)


def paired_difference(
    ours: np.ndarray, theirs: np.ndarray, scales: np.ndarray | None = None
) -> Difference:
    """With the two-sided p-value of a randomisation test. `scales` must have a mean of 1."""
    differences = np.asarray(ours) - np.asarray(theirs)
    sums, (low, high) = _blocks(differences), interval(differences, scales)
    signs = _resamples(len(sums))[1]
    as_large = np.count_nonzero(np.abs(signs @ sums) >= abs(sums.sum()) - 1e-12)
    p = (int(as_large) + 1) / (RESAMPLES + 1)
    return Difference(mean=float(differences.mean()), low=low, high=high, p=p)


def _blocks(values: np.ndarray) -> np.ndarray:
    """Sums over blocks, which resample faster. Queries are in hash order, so blocks are random."""
    return np.bincount(np.arange(len(values)) % _MAX_BLOCKS, values)


@lru_cache(maxsize=2)
def _resamples(blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """How often each resample draws each block, and a random sign for each."""
    random = np.random.default_rng(0)
    picks = (
        random.integers(blocks, size=(RESAMPLES, blocks)) + blocks * np.arange(RESAMPLES)[:, None]
    )
    draws = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
    return draws.astype(np.float64), 2.0 * random.integers(2, size=picks.shape) - 1
