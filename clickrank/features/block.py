"""Feature values for some rows. Indicators stay sparse from here through Parquet to XGBoost."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import BaseModel
from scipy import sparse

from clickrank.io.fields import INDICES, VALUES
from encoders.columns.arrays import to_arrow

# A row's sparse entries as bytes, which Parquet handles several times faster than lists.
_PACKED = {INDICES: ("indices", "<i4"), VALUES: ("data", "<f4")}

Form: TypeAlias = Callable[[Sequence[np.ndarray], sparse.csr_matrix], Any]
"""Builds XGBoost's input from dense columns and indicators: `as_matrix` or `as_array`."""


class Layout(BaseModel):
    """The names of a block's columns."""

    dense: list[str]
    sparse: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.dense, *self.sparse]

    def __add__(self, other: "Layout") -> "Layout":
        return Layout(dense=self.dense + other.dense, sparse=self.sparse + other.sparse)

    def only(self, names: Collection[str]) -> "Layout":
        return self.without(set(self.names).difference(names))

    def without(self, names: Collection[str]) -> "Layout":
        dropped = set(names)
        return Layout(
            dense=[name for name in self.dense if name not in dropped],
            sparse=[name for name in self.sparse if name not in dropped],
        )


@dataclass(frozen=True)
class Block:
    dense: dict[str, np.ndarray]
    sparse: sparse.csr_matrix

    @property
    def n_rows(self) -> int:
        return self.sparse.shape[0]

    def take(self, rows: np.ndarray) -> "Block":
        return Block({name: values[rows] for name, values in self.dense.items()}, self.sparse[rows])

    def beside(self, other: "Block") -> "Block":
        return Block(
            self.dense | other.dense, side_by_side([self.sparse, other.sparse], self.n_rows)
        )

    def matrix(self, form: Form) -> Any:
        return form(list(self.dense.values()), self.sparse)

    def to_columns(self) -> dict[str, pa.Array]:
        columns = {name: pa.array(values) for name, values in self.dense.items()}
        offsets = pa.py_buffer(self.sparse.indptr.astype(np.int32) * 4)
        for name, (field, kind) in _PACKED.items():
            packed = pa.py_buffer(getattr(self.sparse, field).astype(kind, copy=False))
            columns[name] = pa.Array.from_buffers(pa.binary(), self.n_rows, [None, offsets, packed])
        return columns

    @classmethod
    def from_table(cls, table: pa.Table, layout: Layout) -> "Block":
        arrays = {}
        for name, (field, kind) in _PACKED.items():
            column = to_arrow(table[name])
            offsets = (
                np.frombuffer(column.buffers()[1], np.int32, len(table) + 1, 4 * column.offset) // 4
            )
            arrays[field] = np.frombuffer(column.buffers()[2], kind, offsets[-1])[offsets[0] :]
        rows = arrays["data"], arrays["indices"], offsets - offsets[0]
        return cls(
            {name: table[name].to_numpy() for name in layout.dense},
            sparse.csr_matrix(rows, shape=(len(table), len(layout.sparse)), copy=True),
        )


def side_by_side(matrices: Sequence[sparse.csr_matrix], n_rows: int) -> sparse.csr_matrix:
    non_empty = [matrix for matrix in matrices if matrix.shape[1]]
    if not non_empty:
        return _no_indicators(n_rows)
    return non_empty[0] if len(non_empty) == 1 else sparse.hstack(non_empty, format="csr")


@lru_cache(maxsize=16)
def _no_indicators(n_rows: int) -> sparse.csr_matrix:
    """Cached, since building even an empty matrix takes longer than a request's typical step."""
    return sparse.csr_matrix((n_rows, 0), dtype=np.float32)


class Selection:
    """Selects the kept columns from blocks."""

    def __init__(self, given: Layout, kept: Layout):
        self.kept = kept
        indices = {name: index for index, name in enumerate(given.sparse)}
        self._sparse_indices = np.array([indices[name] for name in kept.sparse], np.int32)
        self._all_sparse = kept.sparse == given.sparse

    def block(self, block: Block) -> Block:
        indicators = block.sparse if self._all_sparse else block.sparse[:, self._sparse_indices]
        return Block({name: block.dense[name] for name in self.kept.dense}, indicators)


def as_matrix(dense: Sequence[np.ndarray], indicators: sparse.csr_matrix) -> sparse.csr_matrix:
    """The form that XGBoost trains on. It takes an absent entry for missing, not for 0.

    A dense zero is therefore stored, and a dense NaN is missing.
    """
    n_rows, width = indicators.shape[0], len(dense)
    values = np.array(dense, np.float32).T.ravel()
    indices = np.tile(np.arange(width, dtype=np.int32), n_rows)
    offsets = np.arange(n_rows + 1, dtype=np.int32) * width
    numbers = sparse.csr_matrix((values, indices, offsets), shape=(n_rows, width))
    return side_by_side([numbers, indicators], n_rows)


def as_array(dense: Sequence[np.ndarray], indicators: sparse.csr_matrix) -> np.ndarray:
    """A dense equivalent of `as_matrix`, which is faster for a few rows."""
    n_rows, width = indicators.shape[0], len(dense)
    array = np.full((n_rows, width + indicators.shape[1]), np.nan, np.float32)
    array[:, :width] = np.array(dense, np.float32).reshape(width, n_rows).T
    if len(indicators.data):
        rows = np.arange(n_rows).repeat(indicators.indptr[1:] - indicators.indptr[:-1])
        array[rows, width + indicators.indices] = indicators.data
    return array
