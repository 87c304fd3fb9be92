"""Confidence sequences: for the ratio of two arms' clicks, and for the difference of their means.

The boundary is Robbins' normal mixture (Howard et al. 2021, "Time-uniform, nonparametric,
nonasymptotic confidence sequences"), over the observed sum of squares.

For means it is taken over the visitors who did something, and holds in large samples.
"""

import math
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
WATCH_ALPHA = 0.005
MIXTURE = 100
"""Makes the boundary tightest near 800 clicks; it loosens slowly on either side."""
_LEADS = np.arange(-10_000, 10_001) / 10_000
MIN_ACTIVE = 30
"""Visitors whose value is above 0. With fewer there is no interval."""
CAP_SHARE = 0.01
MIN_CAPPED = 5
"""The highest values, this share of the active ones and at least so many, count as the next."""


@dataclass(frozen=True)
class Lift:
    """The second arm's clicks over the first's, less 1. May be infinite."""

    estimate: float | None
    low: float
    high: float

    @property
    def winner(self) -> int | None:
        return 1 if self.low > 0 else 0 if self.high < 0 else None


def sequential_lift(clicks: np.ndarray, visitors: np.ndarray) -> Lift:
    """From a row per search: the clicks of each arm, and the visitor's number.

    The interval holds at all readings at once, so one may stop at the first that has a winner.
    """
    gaps, totals = clicks @ [-1.0, 1.0], clicks @ [1.0, 1.0]
    if not totals.sum():
        return Lift(None, -1.0, inf)
    return Lift(*map(_as_lift, _lead(gaps, totals, visitors, ALPHA)))


class Loss(NamedTuple):
    """The first arm's clicks less the second's, as a share of all clicks."""

    clicks: float
    """All of them, also on items on which the arms agreed."""
    estimate: float
    low: float
    high: float


def sequential_loss(clicks: np.ndarray, visitors: np.ndarray) -> Loss:
    """As `sequential_lift`, with a third column of the clicks where the arms agreed."""
    gaps, totals = clicks @ [1.0, -1.0, 0.0], clicks.sum(axis=1)
    if not (total := float(totals.sum())):
        return Loss(0, 0, -1, 1)
    return Loss(total, *_lead(gaps, totals, visitors, WATCH_ALPHA))


def _lead(
    gaps: np.ndarray, totals: np.ndarray, visitors: np.ndarray, alpha: float
) -> tuple[float, float, float]:
    """The gaps' sum over that of the totals, and the least and greatest plausible values."""
    total = totals.sum()
    observed = gaps.sum() / total
    leads = np.append(_LEADS, observed)
    # Sums by visitor allow for lasting tastes. Those by search keep the bound exact without them.
    by_visitor = _squares(np.bincount(visitors, gaps), np.bincount(visitors, totals), leads)
    spread = np.maximum(_squares(gaps, totals, leads), by_visitor) + MIXTURE
    boundary = spread * np.log(spread / (MIXTURE * alpha**2))
    plausible = leads[((observed - leads) * total) ** 2 < boundary]
    return float(observed), float(plausible.min()), float(plausible.max())


def _squares(gaps: np.ndarray, totals: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """For each lead, the sum of (gap - lead * total) ** 2."""
    return (gaps**2).sum() - 2 * leads * (gaps * totals).sum() + leads**2 * (totals**2).sum()


def _as_lift(lead: float) -> float:
    """A lead is (second - first) / (second + first)."""
    return float(2 * lead / (1 - lead)) if lead < 1 else inf


@dataclass(frozen=True)
class Comparison:
    means: tuple[float, float]
    """As they are."""
    capped_means: tuple[float, float]
    cap: float | None
    low: float
    high: float
    """Of the second capped mean less the first. They may be infinite."""
    n_active: int
    """The active visitors of two arms as large as the smaller one."""

    @property
    def difference(self) -> float:
        return self.capped_means[1] - self.capped_means[0]

    @property
    def winner(self) -> int | None:
        return 1 if self.low > 0 else 0 if self.high < 0 else None

    def growth_needed(self, difference: float) -> float | None:
        """By what factor the traffic must grow for such a difference to be clear."""
        if not difference or math.isinf(self.high):
            return None
        error = (self.high - self.difference) / _width(self.n_active)
        factors = 1.05 ** np.arange(300)
        radii = [error / math.sqrt(factor) * _width(self.n_active * factor) for factor in factors]
        return next(
            (float(f) for f, r in zip(factors, radii, strict=True) if r < abs(difference)), None
        )


def compare_means(values: np.ndarray, arms: np.ndarray) -> Comparison:
    """From each visitor's value and arm. The cap is chosen without looking at the arms."""
    active = np.sort(values[values > 0])
    n_capped = max(MIN_CAPPED, int(CAP_SHARE * len(active)))
    cap = float(active[-n_capped - 1]) if len(active) > n_capped else None
    capped = values if cap is None else values.clip(-cap, cap)
    sizes = np.bincount(arms, minlength=2)
    means, capped_means = (
        np.bincount(arms, own, 2) / np.maximum(sizes, 1) for own in (values, capped)
    )
    radius = math.inf
    if len(active) >= MIN_ACTIVE and sizes.min() > 1:
        # A small arm that has had no large value yet would understate its own variance.
        pooled = capped.var(ddof=1)
        variances = [max(capped[arms == arm].var(ddof=1), pooled) for arm in (0, 1)]
        radius = math.sqrt(np.sum(variances / sizes)) * _width(
            len(active) * 2 * sizes.min() / len(arms)
        )
    difference = float(capped_means[1] - capped_means[0])
    return Comparison(
        (float(means[0]), float(means[1])),
        (float(capped_means[0]), float(capped_means[1])),
        cap if cap is not None and cap < active[-1] else None,
        difference - radius,
        difference + radius,
        round(len(active) * 2 * sizes.min() / max(len(arms), 1)),
    )


def _width(n_active: float) -> float:
    """In standard errors."""
    n_active = max(n_active, 1)
    return math.sqrt((1 + MIXTURE / n_active) * math.log((1 + n_active / MIXTURE) / ALPHA**2))
