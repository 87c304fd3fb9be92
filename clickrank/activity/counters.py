"""Exponentially decayed counts of an item's events, and the features made of them."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dtbtrs

from clickrank.activity.events import CLICKED, NO_KEY, SHOWN, VISITED, Arrays, Events
from clickrank.activity.index import TimeIndex
from encoders.core.hashing import combine

HALF_LIVES = {"10min": 600.0, "1h": 3_600.0, "1d": 86_400.0, "7d": 604_800.0}
COUNTS = ("showings", "clicks", "visits")
SCOPES = {"item": list(HALF_LIVES), "query_item": ["7d"]}
"""The half-lives that each kind of key has. One query and item meet too rarely for short ones."""
PRIOR_CLICKS = 2


class Counters(Arrays):
    """Rows of `key`, `time`, `first` (the time of the earliest event in the row) and, per count
    and half-life, a sum as of `time`. Rows add up in any order; one event is a row too.
    """

    @classmethod
    def of(cls, events: Events, scope: str) -> "Counters":
        if scope == "query_item":
            events = events.take(events["query"] != NO_KEY)
        kind, time = events["kind"], events["time"]
        sums = [np.where(kind == SHOWN, events["looks"], 0), kind == CLICKED, kind == VISITED]
        columns = {
            f"{count}_{life}": values
            for count, values in zip(COUNTS, (s.astype(np.float64) for s in sums), strict=True)
            for life in SCOPES[scope]
        }
        return cls({"key": scope_keys(events, scope), "time": time, "first": time} | columns)

    def compacted(self) -> "Counters":
        """One row per key, in the order of the keys."""
        index = TimeIndex(self["key"], self["time"], self["key"][:0])
        rows = np.flatnonzero(np.roll(index.is_first, -1))
        rows = rows[self["key"][index.order[rows]].argsort()]
        return self._running(index, rows)

    def as_of(self, keys: np.ndarray, times: np.ndarray) -> Arrays:
        """Each key's counts from strictly before its time, its `age` and its `silence`."""
        index = TimeIndex(self["key"], self["time"], keys)
        last = index.before(times) - 1
        known = np.flatnonzero(last >= 0)
        known = known[self["key"][index.order[last[known]]] == keys[known]]
        state, now = self._running(index, last[known]), times[known]
        found = Arrays({name: np.full(len(keys), np.nan) for name in ("age", "silence")})
        found["age"][known], found["silence"][known] = now - state["first"], now - state["time"]
        for life, names in self._by_half_life():
            decay = np.exp2((state["time"] - now) / HALF_LIVES[life])
            for name in names:
                found[name] = np.zeros(len(keys))
                found[name][known] = state[name] * decay
        return found

    def _running(self, index: TimeIndex, rows: np.ndarray) -> "Counters":
        """At some rows of the index, the sum of their key's rows so far."""
        if not len(rows):
            return self.take(rows)
        order, times = index.order, self["time"][index.order]
        starts = np.flatnonzero(index.is_first)
        first = np.minimum.reduceat(self["first"][order], starts)[index.is_first.cumsum()[rows] - 1]
        found = Counters(key=self["key"][order[rows]], time=times[rows], first=first)
        gaps = np.where(index.is_first[1:], np.inf, np.diff(times))
        band = np.ones((2, len(order)), order="F")
        for life, names in self._by_half_life():
            # sum[i] = decay[i] × sum[i − 1] + value[i] is a bidiagonal system, solved in one pass.
            band[1, :-1] = -np.exp2(gaps / -HALF_LIVES[life])
            values = np.array([self[name][order] for name in names]).T
            sums = dtbtrs(band, values, "L", "N", "U", overwrite_b=True)[0]
            found.update(zip(names, sums.T[:, rows], strict=True))
        return found

    def _by_half_life(self) -> Iterator[tuple[str, list[str]]]:
        for life in HALF_LIVES:
            if f"{COUNTS[0]}_{life}" in self:
                yield life, [f"{count}_{life}" for count in COUNTS]


def scope_keys(rows: Arrays, scope: str) -> np.ndarray:
    return rows["item"] if scope == "item" else combine(rows["query"], rows["item"])


def counter_features(counts: Arrays, scope: str, click_rate: float) -> dict[str, np.ndarray]:
    """Rates are clicks per look, smoothed towards the log's `click_rate`."""
    found = {f"{scope}_{name}": values for name, values in counts.items()}
    for life in SCOPES[scope]:
        looks = counts[f"showings_{life}"] + PRIOR_CLICKS / click_rate
        found[f"{scope}_click_rate_{life}"] = (counts[f"clicks_{life}"] + PRIOR_CLICKS) / looks
    return found
