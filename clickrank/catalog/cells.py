"""Candidates' columns as the plain arrays that kernels read."""

import time
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.members import Members
from encoders.columns.batch import Batch
from encoders.columns.hashing import MISSING_KEY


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


class BatchCells:
    """The cells of a batch, which is left unchanged. Without groups, it is one query."""

    def __init__(self, batch: Batch, catalogs: Iterable[Catalog] = ()):
        self.n_rows = batch.n_rows
        self.groups = np.zeros(batch.n_rows, np.intp)
        if batch.groups is not None:
            self.groups = pd.factorize(batch.groups)[0]
        self.times = times_or_now(batch.times, batch.n_rows)
        self._batch = batch.copy()
        self._unfilled = list(catalogs)

    def numbers(self, name: str) -> np.ndarray:
        if not self._has(name):
            return np.full(self.n_rows, np.nan)
        return np.require(self._batch.numbers(name), requirements=["C", "W"])

    def members(self, name: str) -> Members:
        if not self._has(name):
            return Members.single(np.full(self.n_rows, MISSING_KEY))
        return Members.of(self._batch.levels([name]))

    def ids(self, names: Sequence[str]) -> np.ndarray:
        if not names or not all(map(self._has, names)):
            return np.zeros(self.n_rows, np.uint64)
        keys = self._batch.row_keys(names)
        for name in names:
            column = self._batch.columns[name]
            if column.null_count:
                keys[column.is_null().to_numpy(zero_copy_only=False)] = 0
        return keys

    def _has(self, name: str) -> bool:
        """Whether there is such a column. A catalog is joined when its first one is asked for."""
        for catalog in list(self._unfilled):
            if name in catalog and catalog.key in self._batch.columns:
                catalog.fill(self._batch)
                self._unfilled.remove(catalog)
        return name in self._batch.columns


def times_or_now(times: np.ndarray | None, n_rows: int) -> np.ndarray:
    if times is None:
        return np.full(n_rows, time.time())
    return np.where(np.isfinite(times), times, time.time())
