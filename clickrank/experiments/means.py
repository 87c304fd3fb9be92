"""A confidence sequence for the difference of two arms' means per visitor.

The boundary is that of `sequential`, over the visitors who did something.
It holds in large samples.
"""

import math
from dataclasses import dataclass

import numpy as np

from clickrank.experiments.sequential import ALPHA, MIXTURE

MIN_ACTIVE = 30
"""Visitors whose value is above 0. With fewer there is no interval."""
CAP_SHARE = 0.01
MIN_CAPPED = 5
"""The highest values, this share of the active ones and at least so many, count as the next."""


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
