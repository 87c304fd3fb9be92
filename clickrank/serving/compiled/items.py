"""The features that depend on an item's catalog row alone, computed once for each row."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from clickrank.features.chain import Chain, FittedStep
from clickrank.serving.compiled.catalog import PackedCatalog
from clickrank.serving.compiled.cells import RequestCells
from clickrank.serving.compiled.plain import PlainLinks
from clickrank.serving.compiled.step import Slots, slots_of
from clickrank.util.kernels import kernel, plain_array


class ItemFeatures:
    """One row per catalog row, and a last one for unknown items. Indicators stay sparse."""

    def __init__(
        self, catalog: PackedCatalog, chain: Chain, links: Sequence[FittedStep], slots: Slots
    ):
        plain = PlainLinks(chain, links, slots)
        self._dense_slots = slots_of(plain.layout.dense, slots)
        self._sparse_slots = slots_of(plain.layout.sparse, slots)
        shape = len(catalog.plain.table) + 1, len(self._dense_slots)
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
        rows = cells.catalog_rows["items"]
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
