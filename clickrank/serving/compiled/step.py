"""What the steps of a compiled plan have in common."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from clickrank.serving.compiled.cells import RequestCells
from clickrank.util.kernels import kernel

UNUSED = -1
LARGEST = float(np.finfo(np.float32).max)

Slots: TypeAlias = Mapping[str, int]
"""The matrix's row for each feature that a tree uses."""


class CompiledStep(Protocol):
    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        """Fills the step's slots, which hold NaN. Both matrices have a column per candidate."""


def slots_of(features: Sequence[str], slots: Slots) -> np.ndarray:
    return np.array([slots.get(name, UNUSED) for name in features], np.intp)


@kernel
def clipped(value: float) -> float:
    """Within the range of single precision, as `Chain.encode` makes it."""
    if value > LARGEST:
        return LARGEST
    if value < -LARGEST:
        return -LARGEST
    return value
