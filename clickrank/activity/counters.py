"""Exponentially decayed counts of an item's events, and the features made of them."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.blas import dtbsv

from clickrank.activity.events import CLICKED, NO_KEY, SHOWN, VISITED, Arrays, Events
from clickrank.activity.index import TimeIndex
from clickrank.config.activity import seconds_of
from encoders.columns.hashing import combine

COUNTS = ("showings", "clicks", "visits")
SCOPES = ("item", "query_item")
_QUERY_ITEM_HALF_LIVES = ["7d"]  # one query and item meet too rarely for short ones
PRIOR_CLICKS = 2


class Counters(Arrays):
    """Rows of `key`, `time`, `first` (the time of the earliest event in the row) and, per count
    and half-life, a sum as of `time`. Rows add up in any order; one event is a row too.
    """

    @classmethod
    def of(cls, events: Events, scope: str, half_lives: Sequence[str]) -> "Counters":
        if scope == "query_item" and not events["query"].all():
            events = events.take(events["query"] != NO_KEY)
        kind, time = events["kind"], events["time"]
        sums = [np.where(kind == SHOWN, events["looks"], 0), kind == CLICKED, kind == VISITED]
        columns = {
            f"{count}_{life}": values
            for count, values in zip(COUNTS, (s.astype(np.float64) for s in sums), strict=True)
            for life in (half_lives if scope == "item" else _QUERY_ITEM_HALF_LIVES)
        }
        return cls({"key": scope_keys(events, scope), "time": time, "first": time} | columns)

    def compacted(self) -> "Counters":
        """One row per key, in the order of the keys."""
        return RunningSums(self, self["key"][:0]).until(np.inf)


class RunningSums:
    """After each row of some counters, the sum of its key's rows so far."""

    def __init__(self, counters: Counters, wanted: np.ndarray):
        self._index = index = TimeIndex(counters["key"], counters["time"], wanted)
        self._wanted, order = wanted, index.order
        self._sums = sums = Counters({name: counters[name][order] for name in ("key", "time")})
        self._lives = half_lives_of(counters)
        firsts = np.minimum.reduceat(counters["first"][order], np.flatnonzero(index.is_first))
        sums["first"] = firsts[index.is_first.cumsum() - 1]
        gaps = np.where(index.is_first[1:], np.inf, np.diff(sums["time"]))
        band = np.ones((2, len(order)), order="F")
        for life in self._lives:
            # sum[i] = decay[i] × sum[i − 1] + value[i] is a bidiagonal system, solved in one pass.
            band[1, :-1] = -np.exp2(gaps / -seconds_of(life))
            for name in (f"{count}_{life}" for count in COUNTS):
                sums[name] = counters[name]
                if sums[name].any():
                    sums[name] = dtbsv(1, band, sums[name][order], lower=1, diag=1, overwrite_x=1)

    def until(self, time: float) -> Counters:
        """One row per key, of its rows up to that time, in the order of the keys."""
        rows = self._index.last_until(time)
        return self._sums.take(rows[self._sums["key"][rows].argsort()])

    def before(self, times: np.ndarray) -> Arrays:
        """Each wanted key's counts from strictly before its time, its `age` and its `silence`."""
        sums, last = self._sums, self._index.before(times) - 1
        if not sums.size:
            sums = Counters({name: np.zeros(1, values.dtype) for name, values in sums.items()})
        known = (last >= 0) & (sums["key"][last] == self._wanted)
        now = np.where(known, times, np.nan)
        found = Arrays(age=now - sums["first"][last], silence=now - sums["time"][last])
        elapsed = np.where(known, found["silence"], np.inf)
        for life in self._lives:
            decay = np.exp2(elapsed / -seconds_of(life))
            found |= {f"{count}_{life}": sums[f"{count}_{life}"][last] * decay for count in COUNTS}
        return found


def half_lives_of(counts: Arrays) -> list[str]:
    return [name.removeprefix("clicks_") for name in counts if name.startswith("clicks_")]


def scope_keys(rows: Arrays, scope: str) -> np.ndarray:
    return rows["item"] if scope == "item" else combine(rows["query"], rows["item"])


def counter_features(counts: Arrays, scope: str, click_rate: float) -> dict[str, np.ndarray]:
    """Rates are clicks per look, smoothed towards the log's `click_rate`."""
    found = {f"{scope}_{name}": values for name, values in counts.items()}
    for life in half_lives_of(counts):
        looks = counts[f"showings_{life}"] + PRIOR_CLICKS / click_rate
        found[f"{scope}_click_rate_{life}"] = (counts[f"clicks_{life}"] + PRIOR_CLICKS) / looks
    return found
