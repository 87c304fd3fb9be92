"""Sums per level, or per level and time. Those of separate parts add up to those of the whole."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

Tally = dict[str, np.ndarray]
"""`keys`, ascending, beside any number of arrays with one row per key."""
Timeline = dict[str, np.ndarray]
"""`keys` and `times`, ascending in that order, beside arrays of sums."""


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
    rows = values.take(indices, axis=0, mode="clip")
    rows[known.take(indices, mode="clip") != keys] = default
    return rows


def most_common(table: Tally, limit: int | None, min_count: int = 1) -> np.ndarray:
    """The indices, ascending, of the `limit` largest counts."""
    order = np.argsort(-table["count"], kind="stable")[:limit]
    return np.sort(order[table["count"][order] >= min_count])


def timeline(keys: np.ndarray, times: np.ndarray, **sums: np.ndarray) -> Timeline:
    """Adds up the entries of each (key, time). Entries without a time are dropped."""
    order = np.lexsort((times, keys))
    order = order[~np.isnan(times[order])]
    keys, times = keys[order], times[order]
    first = np.ones(len(keys), bool)
    first[1:] = (keys[1:] != keys[:-1]) | (times[1:] != times[:-1])
    starts = np.flatnonzero(first)
    added = {name: np.add.reduceat(values[order], starts) for name, values in sums.items()}
    return {"keys": keys[starts], "times": times[starts], **added}


def add_timelines(timelines: Sequence[Timeline]) -> Timeline:
    joined = {name: np.concatenate([part[name] for part in timelines]) for name in timelines[0]}
    return timeline(**joined)


def running_sum(table: Timeline, name: str) -> np.ndarray:
    """Restarts at each key, so that not even rounding carries over from another key."""
    return pd.Series(table[name]).groupby(table["keys"], sort=False).cumsum().to_numpy()


def span_before(
    table: Timeline, keys: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each (key, time), the start and end of that key's strictly earlier entries."""
    start = table["keys"].searchsorted(keys)
    low, high = start.copy(), table["keys"].searchsorted(keys, side="right")
    while len(active := np.flatnonzero(low < high)):  # a vectorised binary search
        middle = (low[active] + high[active]) // 2
        earlier = table["times"][middle] < times[active]
        low[active[earlier]] = middle[earlier] + 1
        high[active[~earlier]] = middle[~earlier]
    return start, low


def last_of(values: np.ndarray, start: np.ndarray, end: np.ndarray, empty: float) -> np.ndarray:
    """The last value in each span."""
    result = np.full(len(start), empty, np.float64)
    filled = end > start
    result[filled] = values[end[filled] - 1]
    return result


def decayed_sum(table: Timeline, name: str, half_life: float) -> np.ndarray:
    """At each entry, the key's exponentially decayed running sum."""
    keys, times, sums, step = table["keys"], table["times"], table[name].astype(np.float64), 1
    while len(later := np.flatnonzero(keys[step:] == keys[:-step]) + step):  # a prefix scan
        elapsed = times[later] - times[later - step]
        sums[later] += sums[later - step] * 0.5 ** (elapsed / half_life)
        step *= 2
    return sums


def with_late_totals(
    keys: np.ndarray, times: np.ndarray, known: np.ndarray, count: np.ndarray, total: np.ndarray
) -> Timeline:
    """A timeline in which an entry is counted at `times`, but adds its total only at `known`."""
    late = (known > times) & (total != 0)
    now = (count != 0) | ~late & (total != 0)
    return timeline(
        np.append(keys[now], keys[late]),
        np.append(times[now], known[late]),
        count=np.append(count[now], np.zeros(late.sum())),
        total=np.append(np.where(late, 0, total)[now], total[late]),
    )
