"""Per-level sums. Tallies of separate parts add up to the tally of the whole."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

Tally = dict[str, np.ndarray]
"""`keys`, ascending, beside any number of arrays with one row per key."""


def tally(keys: np.ndarray, count: np.ndarray, **sums: np.ndarray) -> Tally:
    """A tally of the keys that occur. Arrays may have one column per fold."""
    table = {"keys": keys, "count": count, **sums}
    # Counts are never negative, and this sum is several times faster than `any` along rows.
    present = (count if count.ndim == 1 else np.einsum("kf->k", count)) != 0
    return table if present.all() else {name: table[name][present] for name in table}


def add_tallies(tallies: Sequence[Tally]) -> Tally:
    """Numbers are summed per key. Of other values, such as names, the first is kept."""
    if len(tallies) == 1:
        return tallies[0]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([part[name] for part in tallies])

    order = joined("keys").argsort(kind="stable")  # quick, since each part is sorted
    keys = joined("keys")[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    members = np.ones(len(keys), np.int8), order, np.append(starts, len(keys))
    summing = sparse.csr_matrix(members, shape=(len(starts), len(keys)))
    return {"keys": keys[starts]} | {
        name: joined(name)[order[starts]] if values.dtype == object else summing @ joined(name)
        for name, values in tallies[0].items()
        if name != "keys"
    }


def look_up(known: np.ndarray, values: np.ndarray, keys: np.ndarray, default: float) -> np.ndarray:
    """The row of `values` for each key, or `default` where it is not among the `known`."""
    if not len(known):
        return np.full((len(keys), *values.shape[1:]), default, values.dtype)
    if known is keys:  # as in `fit_transform`
        return values.copy()
    indices = known.searchsorted(keys)
    found = values.take(indices, axis=0, mode="clip")
    found[known.take(indices, mode="clip") != keys] = default
    return found


def most_common(table: Tally, limit: int | None, min_count: int = 1) -> np.ndarray:
    """The indices, ascending, of the `limit` largest counts."""
    order = np.argsort(-table["count"], kind="stable")[:limit]
    return np.sort(order[table["count"][order] >= min_count])
