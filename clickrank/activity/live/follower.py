"""One model's view of the journal: its history, together with every event in the journal."""

import math
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from clickrank.activity.counters import Counters
from clickrank.activity.events import Candidates, Events
from clickrank.activity.history import History, Memory, Passed, Recalled
from clickrank.activity.live.clock import Clock
from clickrank.activity.live.items import ItemCounts, is_among
from clickrank.activity.live.records import RecordReader
from clickrank.activity.live.scratch import Packing, open_scratch
from clickrank.activity.live.seen import Seen
from clickrank.activity.spec import Spec
from clickrank.activity.visitors import TOUCHES
from clickrank.config import Columns
from clickrank.data.labels.window import DAY
from clickrank.io.values.schema import Schema
from clickrank.traffic.journal import LONG_TIMEOUT, SHORT_TIMEOUT, Entry, StoreError
from clickrank.traffic.records import Answer, Record
from clickrank.traffic.sqlite_journal import used_bytes
from clickrank.traffic.store import Erasure, Store, decoded

KEPT_SECONDS = TOUCHES.seconds + DAY
COUNTER_SECONDS = 180 * DAY
IMPLAUSIBLE_SECONDS = 3_650 * DAY
"""An event this much older than the model's history comes from a clock that was never set."""
MAX_SCRATCH_BYTES = 4 << 30
FOLD_EVENTS = 2_000
_PAGE, _BATCH_BYTES, _TRIMMED_AT_ONCE = 32, 200_000, 500


class LiveActivity:
    """Safe in any thread. It keeps nothing that a new one cannot rebuild from the journal."""

    def __init__(
        self, store: Store, spec: Spec, history: History, columns: Columns, schema: Schema
    ):
        self.position = 0
        """Of the last entry that was applied."""
        self.n_events = self.n_unreadable = 0
        """The distinct events so far, and the rows or records that were left out."""
        self.problem: str | None = None
        """Set when the journal has dropped records that the history may lack."""
        self._store, self._history, self._delay = store, history, spec.settings.delay_seconds
        self._lock, self._db, self._clock = threading.Lock(), open_scratch(), Clock()
        packing = Packing(history.events)
        self._reader = RecordReader(self._db, spec, columns, schema)
        self._seen = Seen(self._db, packing)
        self._items = ItemCounts(self._db, packing, history.counters)
        self._db.executescript(
            "create table applied (position integer primary key, time real);"
            "create index applied_time on applied (time)"
        )
        self._newest_stored = history.events["time"].max(initial=-np.inf) + 1
        self._erased: dict[int, float] | None = None
        self._tidied_at, self._swept_at = 0, -math.inf
        self._alone = _Memory(self, Passed(history, None))

    def catch_up(self, budget: float | None = None) -> None:
        """Applies all new records, or raises StoreError.

        With a budget in seconds, it starts no work after that time. Without one it waits longer
        for the store, and trims the journal: call it so at load, and regularly in the background.
        """
        patient, deadline = budget is None, time.monotonic() + (budget or 0)
        timeout = LONG_TIMEOUT if patient else SHORT_TIMEOUT
        if self._erased is None:
            erased = self._store.erasures(timeout)
            with self._locked():
                self._erased = erased | (self._erased or {})
        while entries := self._store.read(self.position, _PAGE, timeout):
            for batch in _batches(entries):
                with self._locked(None if patient else deadline):
                    self._apply([entry for entry in batch if entry.position > self.position])
            if len(entries) < _PAGE:
                break
        if patient:
            self._trim_journal()

    def memory(self, passed: Events | None = None) -> Memory:
        """`passed` holds a request's own events. Those that the journal has count once."""
        if passed is None or not passed.size:
            return self._alone
        with self._locked():
            passed = self._seen.unseen(passed)
        return _Memory(self, Passed(self._history, passed))

    def close(self) -> None:
        """Frees the scratch database; later calls raise StoreError. The store stays open."""
        with self._lock:
            self._db.close()

    @contextmanager
    def _locked(self, deadline: float | None = None) -> Iterator[None]:
        left = -1 if deadline is None else deadline - time.monotonic()
        if (deadline is not None and left <= 0) or not self._lock.acquire(timeout=left):
            raise StoreError("This process has not caught up with the store yet.")
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"The temporary database of live activity failed: {error}") from None
        finally:
            self._lock.release()

    def _apply(self, entries: Sequence[Entry]) -> None:
        records: dict[int, Record] = {}
        for entry in entries:
            if isinstance(found := decoded(entry), Erasure):
                self._add(records)
                with self._db:
                    self._seen.erase(found.user)
                self._erased, records = (self._erased or {}) | {found.user: found.time}, {}
            elif found is None or (isinstance(found, Answer) and not found.is_aligned):
                self.n_unreadable += 1
            else:
                records[entry.position] = found
        self._add(records)
        self.position = entries[-1].position if entries else self.position
        if self.n_events - self._tidied_at >= FOLD_EVENTS:
            self._tidy()

    def _add(self, records: dict[int, Record]) -> None:
        if not records:
            return
        history, clock, count = self._history, self._clock, 0
        with self._db:
            read = self._reader.read(records, max(clock.now, history.end))
            if read.events:
                events = Events.joined(read.events)
                if (is_unset := events["time"] < history.end - IMPLAUSIBLE_SECONDS).any():
                    events = events.take(~is_unset)
                    read.unreadable += int(is_unset.sum())
                count = self._add_events(events) if events.size else 0
            for seconds in read.times.values():
                clock.vote(seconds)
            # A record with too early a time, or none, expires with its neighbours.
            now = clock.now if math.isfinite(clock.now) else history.end
            latest = time.time()
            times = [(at, max(now, min(read.newest.get(at, now), latest))) for at in records]
            self._db.executemany("insert into applied values (?, ?)", times)
        self.position = max(records)
        self.n_events += count
        self.n_unreadable += read.unreadable

    def _add_events(self, events: Events) -> int:
        history = self._history
        if (events := self._seen.unseen(events)).size:
            self._seen.add(events)
            is_new = events["time"] > history.start
            if events["time"].min() <= self._newest_stored:
                is_new &= ~is_among(events.ids(), history.ids)
            self._items.add(events if is_new.all() else events.take(is_new))
        return events.size

    def _tidy(self) -> None:
        self._items.fold(self._clock.now - self._delay)
        now = self._clock.steady - self._delay
        with self._db:
            self._seen.expire(now - KEPT_SECONDS)
            self._reader.expire(now - KEPT_SECONDS)
            if now > self._swept_at + DAY:  # this one reads every counter
                self._items.expire(now - COUNTER_SECONDS)
                self._swept_at = now
            if used_bytes(self._db) > MAX_SCRATCH_BYTES:
                self._seen.drop_oldest(self.n_events - self._tidied_at)
                self._items.drop_after(time.time() + DAY)
        self._tidied_at = self.n_events

    def _trim_journal(self) -> None:
        query = "select position, time from applied where time < ? order by time limit ?"
        while True:
            with self._locked():
                before = self._clock.steady - self._delay - KEPT_SECONDS
                old = dict(self._db.execute(query, [before, _TRIMMED_AT_ONCE]).fetchall())
            if not old:
                break
            self._store.trim(max(old), max(old.values()))
            with self._locked(), self._db:
                self._db.executemany("delete from applied where position = ?", zip(old))
        if (until := self._store.status(LONG_TIMEOUT).dropped_until) > self._history.end:
            self.problem = (
                f"The store has dropped traffic up to {_date(until)}, and the model's activity "
                f"ends at {_date(self._history.end)}. After a restart, what lies between is "
                "missing from the activity features. Train on a newer log."
            )

    def _joined(self, rows: Candidates, delay: float, known: Recalled) -> Recalled:
        with self._locked():
            own = self._seen.of_visitors(rows, delay)
            counters, tail = self._items.recall(rows, delay, self._seen.has_searches(rows))
        visitors = known.visitors
        if self._erased and visitors.size:
            users, codes = np.unique(visitors["user"], return_inverse=True)
            erased_at = np.array([self._erased.get(user, -np.inf) for user in users.tolist()])
            visitors = visitors.take(visitors["time"] > erased_at[codes])
        return Recalled(
            Events.joined([visitors, own]).distinct() if own.size else visitors,
            {s: Counters.joined([kept, counters[s]]) for s, kept in known.counters.items()},
            Events.joined([known.uncounted, tail]),
        )


@dataclass(frozen=True)
class _Memory:
    live: LiveActivity
    others: Passed

    def recall(self, rows: Candidates, delay: float) -> Iterator[tuple[np.ndarray, Recalled]]:
        for chosen, known in self.others.recall(rows, delay):
            own = rows if len(chosen) == rows.size else rows.take(chosen)
            yield chosen, self.live._joined(own, delay, known)


def _batches(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    """Small enough that a request does not wait long for one."""
    start = size = 0
    for end, entry in enumerate(entries, 1):
        size += len(entry.data)
        if size >= _BATCH_BYTES or end == len(entries):
            yield entries[start:end]
            start, size = end, 0


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
