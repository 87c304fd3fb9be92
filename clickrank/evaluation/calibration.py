"""How a score relates to the chance of an event per look, within a list."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from clickrank.util.groups import run_starts

MIN_SLOPE = 0.05
MAX_SLOPE = 50.0
_PRIOR_STD = 0.3
"""How far the log of the top event's slope is thought to lie from that of all clicks."""
_BINS = 8


class Lists(NamedTuple):
    """Held-out rows, each list's together."""

    groups: np.ndarray
    """Numbered from 0."""
    scores: np.ndarray
    looks: np.ndarray
    """The attention that each row had."""

    def shares(self, slope: float) -> np.ndarray:
        """The share of its list's events that each row is expected to get."""
        best = np.maximum.reduceat(self.scores, run_starts(self.groups))
        odds = self.looks * np.exp(np.maximum(slope * (self.scores - best[self.groups]), -500))
        return odds / np.bincount(self.groups, odds)[self.groups]


class Bin(NamedTuple):
    """Events per look, in rows with similar scores."""

    expected: float
    observed: float


def fit_slope(lists: Lists, events: np.ndarray, prior: float | None = None) -> float:
    """By the likelihood of which rows got a list's events, since only a list's scores compare.

    With few events it stays near the prior.
    """

    def loss(log_slope: float) -> float:
        misfit = -np.log(lists.shares(np.exp(log_slope))[events]).sum()
        return misfit + ((log_slope - np.log(prior)) ** 2 / (2 * _PRIOR_STD**2) if prior else 0)

    return float(np.exp(minimize_scalar(loss, bounds=np.log([MIN_SLOPE, MAX_SLOPE])).x))


def slope_of_top(lists: Lists, is_clicked: np.ndarray, is_top: np.ndarray) -> float:
    """Of the top event, which is rare, so that of all clicks is its prior."""
    return fit_slope(lists, is_top, prior=fit_slope(lists, is_clicked))


def calibration(lists: Lists, events: np.ndarray, slope: float) -> list[Bin]:
    """In lists that have an event. Each bin expects as many events."""
    expected = lists.shares(slope) * np.bincount(lists.groups, events)[lists.groups]
    rows = np.flatnonzero(expected)
    rows = rows[(expected[rows] / lists.looks[rows]).argsort()]
    n_bins = min(_BINS, int(events.sum()) // 10)
    if n_bins < 2:
        return []
    bins = np.minimum(expected[rows].cumsum() / expected.sum() * n_bins, n_bins - 1).astype(int)
    looks, forecast, seen = (
        np.bincount(bins, values[rows]) for values in (lists.looks, expected, events)
    )
    used = looks > 0
    return list(
        map(Bin, (forecast[used] / looks[used]).tolist(), (seen[used] / looks[used]).tolist())
    )
