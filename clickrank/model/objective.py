"""Ranking by expected value. See docs/revenue.md."""

import numpy as np
from pydantic import BaseModel, ConfigDict

FLOOR = 1e-3
"""A value of zero or less counts as this share of the typical one, which puts the item last."""


class Valuation(BaseModel):
    """An item's chance of the top event is in step with exp(slope × score), within its list.

    So adding weight × log(value) / slope orders by that chance times value ** weight.
    """

    model_config = ConfigDict(frozen=True)

    value: str
    """The column."""
    weight: float
    typical: float
    """The median value, which stands in for a missing one."""
    slope: float
    fallback_slope: float | None = None
    """Of the model without activity."""

    def relative(self, values: np.ndarray) -> np.ndarray:
        """Each value over the typical one."""
        return np.maximum(np.nan_to_num(values / self.typical, nan=1.0), FLOOR)

    def worth(self, values: np.ndarray) -> np.ndarray:
        """What the objective multiplies each row's gain by."""
        return self.relative(values) ** self.weight

    def bonus(self, values: np.ndarray, is_fallback: np.ndarray | bool = False) -> np.ndarray:
        """What is added to the trees' scores."""
        slopes = np.where(is_fallback, self.fallback_slope or self.slope, self.slope)
        return self.weight * np.log(self.relative(values)) / slopes

    def of_fallback(self) -> "Valuation":
        return self.model_copy(update={"slope": self.fallback_slope or self.slope})
