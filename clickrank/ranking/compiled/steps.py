"""The steps that suit any encoder: its plain form, and that computed ahead for each item."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse

from clickrank.catalog.catalog import Catalog
from clickrank.features.block import Block, Selection, as_array
from clickrank.features.chain import Chain, FittedStep
from clickrank.io.fields import ACTIVITY
from clickrank.ranking.compiled.cells import RequestCells
from clickrank.util.kernels import kernel, plain_array
from encoders.columns.batch import Batch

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


class PlainLinks:
    """Runs some links of a chain, and those they read from, on a batch of just their columns."""

    def __init__(
        self,
        chain: Chain,
        links: Sequence[FittedStep],
        slots: Slots,
        activity_names: Sequence[str] = (),
    ):
        features = [name for link in links for name in link.features if name in slots]
        self._chain = chain.making(features)
        self.columns = self._chain.columns
        self.layout = self._chain.layout().only(features)
        self._selection = Selection(self._chain.layout(), self.layout)
        self._slots = slots_of(self.layout.names, slots)
        self._activity_rows = {name: row for row, name in enumerate(activity_names)}

    def encode(self, batch: Batch) -> Block:
        return self._selection.block(self._chain.encode(batch))

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        batch = cells.batch(self.columns)
        for name in self.columns:
            if name in self._activity_rows:
                batch.columns[name] = pa.array(activity[self._activity_rows[name]])
            elif name.startswith(ACTIVITY):
                batch.columns[name] = pa.nulls(cells.n_rows, pa.float32())
        matrix[self._slots] = self.encode(batch).matrix(as_array).T


class ItemFeatures:
    """One row per catalog row, and a last one for unknown items. Indicators stay sparse."""

    def __init__(self, catalog: Catalog, chain: Chain, links: Sequence[FittedStep], slots: Slots):
        plain = PlainLinks(chain, links, slots)
        self._dense_slots = slots_of(plain.layout.dense, slots)
        self._sparse_slots = slots_of(plain.layout.sparse, slots)
        shape = len(catalog.table) + 1, len(self._dense_slots)
        self._dense = np.empty(shape, np.float32)
        parts = []
        start = 0
        for chunk in catalog.chunks(plain.columns):
            block = plain.encode(chunk)
            for column, values in enumerate(block.dense.values()):
                self._dense[start : start + chunk.n_rows, column] = values
            parts.append(block.sparse)
            start += chunk.n_rows
        indicators = sparse.vstack(parts, format="csr")
        self._sparse = (
            plain_array(indicators.indptr, np.intp),
            plain_array(indicators.indices, np.int32),
            plain_array(indicators.data, np.float32),
        )

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        rows = cells.listed["items"].rows
        _gather(rows, self._dense, self._dense_slots, *self._sparse, self._sparse_slots, matrix)


@kernel
def _gather(
    rows: np.ndarray,
    dense: np.ndarray,
    dense_slots: np.ndarray,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sparse_slots: np.ndarray,
    matrix: np.ndarray,
) -> None:
    for index in range(len(rows)):
        row = rows[index] if rows[index] >= 0 else len(dense) - 1
        for column in range(len(dense_slots)):
            matrix[dense_slots[column], index] = dense[row, column]
        for entry in range(offsets[row], offsets[row + 1]):
            matrix[sparse_slots[columns[entry]], index] = values[entry]
