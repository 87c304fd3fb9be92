"""When a measured gain counts. The search is lenient, since one strict test follows it."""

from typing import NamedTuple, Self

import numpy as np
from scipy import stats

ERROR_RATE = 0.025
MIN_GAIN = 0.001


class Gain(NamedTuple):
    """In the deciding metric, from each query's difference between two models."""

    mean: float
    standard_error: float
    queries: int

    @classmethod
    def of(cls, differences: np.ndarray) -> Self:
        return cls(float(differences.mean()), float(stats.sem(differences)), len(differences))

    def exceeds(self, standard_errors: float) -> bool:
        return self.mean > standard_errors * self.standard_error

    @property
    def is_significant(self) -> bool:
        """A one-sided paired t-test."""
        return self.mean >= MIN_GAIN and self.exceeds(stats.t.isf(ERROR_RATE, self.queries - 1))
