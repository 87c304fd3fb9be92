"""A confidence sequence for the ratio of two arms' clicks. See docs/experiments.md.

The boundary is Robbins' normal mixture (Howard et al. 2021, "Time-uniform, nonparametric,
nonasymptotic confidence sequences"), over the observed sum of squares.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

ALPHA = 0.05
MIXTURE = 100
"""Makes the boundary tightest near 800 clicks; it loosens slowly on either side."""
_LEADS = np.arange(-10_000, 10_001) / 10_000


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
    if not (total := totals.sum()):
        return Lift(None, -1.0, inf)
    observed = gaps.sum() / total
    leads = np.append(_LEADS, observed)
    # Sums by visitor allow for lasting tastes. Those by search keep the bound exact without them.
    by_visitor = _squares(np.bincount(visitors, gaps), np.bincount(visitors, totals), leads)
    spread = np.maximum(_squares(gaps, totals, leads), by_visitor) + MIXTURE
    boundary = spread * np.log(spread / (MIXTURE * ALPHA**2))
    plausible = leads[((observed - leads) * total) ** 2 < boundary]
    return Lift(*map(_as_lift, (observed, plausible.min(), plausible.max())))


def _squares(gaps: np.ndarray, totals: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """For each lead, the sum of (gap - lead * total) ** 2."""
    return (gaps**2).sum() - 2 * leads * (gaps * totals).sum() + leads**2 * (totals**2).sum()


def _as_lift(lead: float) -> float:
    """A lead is (second - first) / (second + first)."""
    return float(2 * lead / (1 - lead)) if lead < 1 else inf
