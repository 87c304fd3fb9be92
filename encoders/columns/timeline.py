"""Sums per level and time, and look-ups of those before a given time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

Timeline = dict[str, np.ndarray]
"""`keys` and `times`, ascending in that order, beside arrays of sums."""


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
        sums[later] += sums[later - step] * 0.5 ** (
            (times[later] - times[later - step]) / half_life
        )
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
