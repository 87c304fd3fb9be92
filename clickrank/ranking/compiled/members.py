"""Building, gathering and crossing the levels of rows."""

from collections.abc import Sequence

import numpy as np

from clickrank.catalog.cells import Members
from clickrank.util.kernels import kernel
from clickrank.util.keys import combine


def as_sets(sizes: Sequence[int], keys: np.ndarray) -> Members:
    """From each row's keys in any order, and perhaps repeated. No row is empty."""
    rows = np.arange(len(sizes)).repeat(sizes)
    keys = keys[np.lexsort((keys, rows))]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (rows[1:] != rows[:-1])
    return Members(rows[is_first].searchsorted(np.arange(len(sizes) + 1)), keys[is_first])


def take(members: Members, rows: np.ndarray) -> Members:
    """Row -1 is the last."""
    if len(members.keys) == len(members.offsets) - 1:  # saves a cache miss for each row
        return Members.single(members.keys[rows])
    return Members(*_take(members.offsets, members.keys, rows))


@kernel
def _take(offsets: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.empty(len(rows), np.intp)
    taken_offsets = np.zeros(len(rows) + 1, np.intp)
    for index in range(len(rows)):
        row = rows[index] if rows[index] >= 0 else len(offsets) - 2
        starts[index] = offsets[row]
        taken_offsets[index + 1] = taken_offsets[index] + offsets[row + 1] - offsets[row]
    taken = np.empty(taken_offsets[-1], np.uint64)
    for index in range(len(rows)):
        shift = starts[index] - taken_offsets[index]
        for entry in range(taken_offsets[index], taken_offsets[index + 1]):
            taken[entry] = keys[entry + shift]
    return taken_offsets, taken


@kernel
def cross(
    left_offsets: np.ndarray, left: np.ndarray, right_offsets: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a row's levels, in the order of `Levels.cross`, which is not ascending."""
    n_rows = len(left_offsets) - 1
    offsets = np.zeros(n_rows + 1, np.intp)
    for row in range(n_rows):
        n_left = left_offsets[row + 1] - left_offsets[row]
        n_right = right_offsets[row + 1] - right_offsets[row]
        offsets[row + 1] = offsets[row] + n_left * n_right
    keys = np.empty(offsets[-1], np.uint64)
    entry = 0
    for row in range(n_rows):
        for first in range(left_offsets[row], left_offsets[row + 1]):
            for second in range(right_offsets[row], right_offsets[row + 1]):
                keys[entry] = combine(left[first], right[second])
                entry += 1
    return offsets, keys
