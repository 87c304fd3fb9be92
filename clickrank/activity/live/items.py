"""A follower's item counts: decayed counters, and a tail of events that are not in them yet."""

import sqlite3
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clickrank.activity.counters import Counters, half_lives_of, scope_keys
from clickrank.activity.events import Candidates, Events
from clickrank.activity.live.scratch import Packing, select_in, signed
from clickrank.util.groups import is_run_start

UNDO_EVENTS = 100_000
"""How many folded events a late search can still be kept from seeing."""


class Fold(NamedTuple):
    """Events that were added to the counters, with what it takes to undo that."""

    events: Events
    newest: float
    keys: dict[str, np.ndarray]
    before: dict[str, Counters]


class ItemCounts:
    def __init__(
        self, db: sqlite3.Connection, packing: Packing[Events], stored: Mapping[str, Counters]
    ):
        self._db, self._packing, self._folds = db, packing, deque[Fold]()
        self._lives = {scope: half_lives_of(counters) for scope, counters in stored.items()}
        self._packings = {
            s: Packing(Counters.of(packing.unpack([]), s, lives))
            for s, lives in self._lives.items()
        }
        db.executescript(
            "create table tail (oldest real, data blob); create index tail_oldest on tail (oldest)"
        )
        for scope in self._packings:
            db.execute(f"create table {scope} (key integer primary key, time real, data blob)")

    def add(self, events: Events) -> None:
        if events.size and self._packings:
            row = [float(events["time"].min()), self._packing.pack(events)]
            self._db.execute("insert into tail values (?, ?)", row)

    def fold(self, before: float) -> None:
        """Moves the tail's events from before that time into the counters. Commits."""
        if not (tail := self._packing.unpack(self._tail(before))).size:
            return
        events = tail.take(is_old := tail["time"] < before)
        fold = Fold(events, float(events["time"].max()), {}, {})
        with self._db:
            self._db.execute("delete from tail where oldest < ?", [before])
            self.add(tail.take(~is_old))
            for scope, packing in self._packings.items():
                new = Counters.of(events, scope, self._lives[scope])
                fold.keys[scope] = _distinct(new["key"])
                fold.before[scope] = self._counters(scope, fold.keys[scope])
                if new.size:
                    sums = Counters.joined([fold.before[scope], new]).compacted()
                    blobs = np.frombuffer(packing.pack(sums), f"V{packing.width}").tolist()
                    rows = zip(signed(sums["key"]), sums["time"].tolist(), blobs, strict=True)
                    self._db.executemany(f"replace into {scope} values (?, ?, ?)", rows)
        self._folds.append(fold)
        kept = sum(fold.events.size for fold in self._folds)
        while kept - self._folds[0].events.size >= UNDO_EVENTS or len(self._folds) > 200:
            kept -= self._folds.popleft().events.size

    def recall(
        self, rows: Candidates, delay: float, has_own_events: bool
    ) -> tuple[dict[str, Counters], Events]:
        """The counters of the rows' items, and their events that those lack."""
        keys = {scope: _distinct(scope_keys(rows, scope)) for scope in self._packings}
        counters = {scope: self._counters(scope, own) for scope, own in keys.items()}
        earliest, latest = rows["time"].min() - delay, rows["time"].max() - delay
        items = _distinct(rows["item"])
        tail = self._tail(float(latest))
        events = [self._packing.unpack(tail, lambda own: is_among(own["item"], items))]
        is_unseen = [
            fold.newest >= earliest
            or (has_own_events and np.isin(fold.events["search"], rows["search"]).any())
            for fold in self._folds
        ]
        undone = list(self._folds)[is_unseen.index(True) :] if any(is_unseen) else []
        for fold in reversed(undone):
            events.append(fold.events.take(is_among(fold.events["item"], items)))
            for scope, own in counters.items():
                before = fold.before[scope]
                counters[scope] = Counters.joined(
                    [
                        own.take(~is_among(own["key"], fold.keys[scope])),
                        before.take(is_among(before["key"], keys[scope])),
                    ]
                )
        return counters, Events.joined(events)

    def expire(self, before: float) -> None:
        for scope in self._packings:
            self._db.execute(f"delete from {scope} where time < ?", [before])

    def drop_after(self, time: float) -> None:
        """Events from a wrong clock would wait in the tail for years."""
        self._db.execute("delete from tail where oldest > ?", [time])

    def _tail(self, before: float) -> list[bytes]:
        """At least the events from before that time."""
        rows = self._db.execute("select data from tail where oldest < ?", [before])
        return [data for (data,) in rows]

    def _counters(self, scope: str, keys: np.ndarray) -> Counters:
        rows = select_in(self._db, f"select data from {scope} where key in ({{}})", signed(keys))
        return self._packings[scope].unpack([data for (data,) in rows])


def _distinct(keys: np.ndarray) -> np.ndarray:
    """Sorted. Several times as fast as `np.unique`."""
    return (ordered := np.sort(keys))[is_run_start(ordered)]


def is_among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return ordered.take(ordered.searchsorted(keys), mode="clip") == keys
