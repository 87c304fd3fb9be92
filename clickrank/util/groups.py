"""Keys of rows, and arithmetic on rows that are grouped by key."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from encoders.columns.batch import Batch


def row_keys(columns: Mapping[str, pa.Array], names: Sequence[str]) -> np.ndarray:
    return Batch(dict(columns), len(columns[names[0]])).row_keys(names)


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    return np.flatnonzero(is_run_start(*keys))


def is_run_start(*keys: np.ndarray) -> np.ndarray:
    first = np.zeros(len(keys[0]), bool)
    first[:1] = True
    for key in keys:
        first[1:] |= key[1:] != key[:-1]
    return first


def run_numbers(*keys: np.ndarray) -> np.ndarray:
    """For each row, the number of its run, from 0."""
    return np.cumsum(is_run_start(*keys)) - 1


def has_mixed_grades(queries: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """For each query, whether there is anything to rank."""
    starts = run_starts(queries)
    return np.maximum.reduceat(grades, starts) > np.minimum.reduceat(grades, starts)


def ranks_within(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """1 for each query's best row. Rows may come in any order, which also breaks ties."""
    order = np.lexsort((-scores, queries))
    ranks = np.empty(len(order), np.int64)
    in_order = queries[order]
    ranks[order] = np.arange(len(order)) - run_starts(in_order)[run_numbers(in_order)] + 1
    return ranks
