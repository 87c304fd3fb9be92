"""Repeated candidates. Training sees an item once per query, so scoring must too."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from clickrank.io.writing import as_cells
from clickrank.model.bundle import Bundle
from clickrank.util.groups import row_keys
from encoders.columns.batch import Batch
from encoders.columns.hashing import combine

if TYPE_CHECKING:
    from clickrank.serving.compiled.cells import RequestCells


def without_duplicates(batch: Batch, bundle: Bundle) -> tuple[Batch, np.ndarray | slice]:
    """The distinct candidates, and each row's place among them.

    A duplicate has the query and the id of another row, and its values in all that the model reads.
    """
    item = bundle.columns.item
    if item not in batch.columns:
        return batch, slice(None)
    levels = batch.levels([item])
    pairs = np.sort(batch.queries() * len(levels.keys) + levels.codes)
    if (pairs[1:] != pairs[:-1]).all():
        return batch, slice(None)
    kept, places = _distinct_rows(batch, bundle)
    return batch.take(kept), places


def cells_without_duplicates(
    cells: "RequestCells", bundle: Bundle
) -> tuple["RequestCells", np.ndarray | slice]:
    """As `without_duplicates`."""
    item = bundle.columns.item
    if item not in cells.columns:
        return cells, slice(None)
    pairs = cells.ids([item]) + cells.groups.astype(np.uint64)
    pairs.sort()
    if not np.count_nonzero(pairs[1:] == pairs[:-1]):
        return cells, slice(None)
    kept, places = _distinct_rows(cells.batch(cells.columns), bundle)
    return cells.take(kept), places


def _distinct_rows(batch: Batch, bundle: Bundle) -> tuple[np.ndarray, np.ndarray]:
    item = bundle.columns.item
    keys = combine(batch.queries().astype(np.uint64), batch.row_keys([item]))
    named = batch.columns[item].is_valid().to_numpy(zero_copy_only=False)
    rows = np.flatnonzero(pd.Index(keys).duplicated(keep=False) & named)
    bundle.fill(repeated := batch.take(rows))
    compared = {item, *bundle.read_columns} & set(repeated.columns) - {bundle.columns.engine_rank}
    # As text, since the order within a vector or a list counts here.
    cells = {name: as_cells(repeated.columns[name]) for name in compared}
    values = combine(keys[rows], row_keys(cells, list(cells)))
    _, first, kind = np.unique(values, return_index=True, return_inverse=True)
    originals = np.arange(batch.n_rows)
    originals[rows] = rows[first[kind]]
    return np.unique(originals, return_inverse=True)
