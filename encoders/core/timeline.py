"""Sums per level and moment, and what of them lies before a given time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

Timeline = dict[str, np.ndarray]
"""`keys` and `times`, ascending in that order, beside arrays of sums."""


def timeline(keys: np.ndarray, times: np.ndarray, **sums: np.ndarray) -> Timeline:
    """Adds up the entries of each (key, time). Entries without a time have no place in it."""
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


def running_sum(line: Timeline, name: str) -> np.ndarray:
    """Restarts at each key, so that not even rounding carries over from another key."""
    return pd.Series(line[name]).groupby(line["keys"], sort=False).cumsum().to_numpy()


def span_before(
    line: Timeline, keys: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each (key, time), the start and end of that key's strictly earlier moments."""
    start = line["keys"].searchsorted(keys)
    low, high = start.copy(), line["keys"].searchsorted(keys, side="right")
    while len(unsettled := np.flatnonzero(low < high)):  # one binary search per row, in step
        middle = (low[unsettled] + high[unsettled]) // 2
        earlier = line["times"][middle] < times[unsettled]
        low[unsettled[earlier]] = middle[earlier] + 1
        high[unsettled[~earlier]] = middle[~earlier]
    return start, low


def last_of(values: np.ndarray, start: np.ndarray, end: np.ndarray, empty: float) -> np.ndarray:
    """The last value in each span."""
    result = np.full(len(start), empty, np.float64)
    filled = end > start
    result[filled] = values[end[filled] - 1]
    return result


def decayed_sum(line: Timeline, name: str, half_life: float) -> np.ndarray:
    """At each moment, the key's sum so far, with what is older counting for less."""
    keys, times, sums, step = line["keys"], line["times"], line[name].astype(np.float64), 1
    while len(later := np.flatnonzero(keys[step:] == keys[:-step]) + step):  # a doubling scan
        sums[later] += sums[later - step] * 0.5 ** (
            (times[later] - times[later - step]) / half_life
        )
        step *= 2
    return sums
