"""A column's levels, as kernels read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from encoders.columns.levels import Levels


class Members(NamedTuple):
    """The levels of a category or list column. Each row has at least one: missing is a level."""

    offsets: np.ndarray
    """Where each row's keys start, and where the last row's end."""
    keys: np.ndarray
    """Distinct and ascending within a row."""

    @classmethod
    def of(cls, levels: Levels) -> "Members":
        return cls(levels.offsets, levels.keys[levels.codes])

    @classmethod
    def single(cls, keys: np.ndarray) -> "Members":
        """One level in each row."""
        return cls(np.arange(len(keys) + 1), keys)

    @classmethod
    def joined(cls, parts: Sequence["Members"]) -> "Members":
        """The rows of one part after those of another."""
        offsets = [np.zeros(1, np.intp)]
        total = 0
        for part in parts:
            offsets.append(part.offsets[1:] + total)
            total += len(part.keys)
        return cls(np.concatenate(offsets), np.concatenate([part.keys for part in parts]))
