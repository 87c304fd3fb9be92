"""Named levels, each with an output position, and sparse matrices over them."""

import numpy as np
from scipy import sparse

from encoders.base.encoder import State
from encoders.columns.levels import Levels
from encoders.columns.tally import Tally, look_up, most_common, tally


def count_levels(levels: Levels) -> Tally:
    table = tally(levels.keys, np.bincount(levels.codes, minlength=len(levels.keys)))
    table["names"] = np.array(levels.names(levels.keys.searchsorted(table["keys"])), dtype=object)
    return table


def vocabulary(table: Tally, limit: int | None = None, min_count: int = 1) -> State:
    """The most common levels, numbered in the order of their names."""
    kept = most_common(table, limit, min_count)
    names = table["names"][kept]
    order = names.argsort(kind="stable")
    return {"keys": table["keys"][kept], "places": order.argsort(), "names": names[order].tolist()}


def indices_in(words: State, keys: np.ndarray) -> np.ndarray:
    """Each key's index in the vocabulary, or -1."""
    return look_up(words["keys"], words["places"], keys, -1)


def sparse_rows(
    columns: np.ndarray, offsets: np.ndarray, width: int, values: np.ndarray | None = None
) -> sparse.csr_matrix:
    """A matrix with `values`, or ones, in `columns`. A column of -1 is left out."""
    known = columns >= 0
    starts = np.concatenate(([0], np.cumsum(known)))[offsets].astype(np.int32)
    data = np.ones(starts[-1], np.float32) if values is None else values[known]
    indices = columns[known].astype(np.int32)
    matrix = sparse.csr_matrix((data, indices, starts), shape=(len(offsets) - 1, width))
    matrix.sort_indices()
    return matrix
