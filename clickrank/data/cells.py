"""Candidates' columns as the plain arrays that kernels read."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Members(NamedTuple):
    """The levels of a category or list column. Each row has at least one: missing is a level."""

    offsets: np.ndarray
    """Where each row's keys start, and where the last row's end."""
    keys: np.ndarray
    """Distinct and ascending within a row."""


class Cells(Protocol):
    """Whole queries, with the catalogs' values wherever they have none of their own.

    The arrays are contiguous and writable, and must not be changed.
    """

    n_rows: int
    groups: np.ndarray
    """Each row's query, numbered from 0 in the order of first appearance."""
    times: np.ndarray
    """Each row's time in seconds, which is its query's. Without one, it is now."""

    def numbers(self, name: str) -> np.ndarray:
        """In double precision, with NaN for missing and infinite values, and an absent column."""

    def members(self, name: str) -> Members:
        """An absent column is missing in every row."""

    def ids(self, names: Sequence[str]) -> np.ndarray:
        """`Batch.row_keys`, but 0 where an id is missing, or its columns are."""
