"""One version's live activity: a state that applies every record of the journal.

A process applies its own records in the journal's order too, so all have the same state.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np

from clickrank.activity.events import Events
from clickrank.activity.features import Memory, Touches
from clickrank.activity.live.origin import Origin
from clickrank.activity.live.records import RecordEvents, RecordReader
from clickrank.activity.live.snapshots import Progress
from clickrank.activity.memory import NO_EVENTS, BundleMemory, read_with, touches_with
from clickrank.activity.state.excerpt import erase, last_seen, last_touches, touched_items
from clickrank.activity.state.handle import NO_IDS
from clickrank.activity.state.inputs import candidates_of, searches_in, with_items
from clickrank.activity.state.packed import SESSION, USER, joined, pack
from clickrank.activity.state.room import Bounds, warm_up
from clickrank.activity.state.update import WAITING, State
from clickrank.catalog.cells import Cells
from clickrank.traffic.journal import LONG_TIMEOUT, SHORT_TIMEOUT, Entry, StoreError
from clickrank.traffic.store import Erasure, SessionErasure, Store, decoded
from clickrank.util.turns import give_way

VOTERS = 101
_RECOUNT = 16
BOUNDS = Bounds(
    touches=5_000_000,
    lists=5_000_000,
    impressions=500_000_000,
    items=4_000_000,
    query_items=2_000_000,
    waiting=10_000_000,
)
"""Those of the counters are in addition to the bundle's own."""
ItemCells = Callable[[np.ndarray, float], Cells | None]
"""From items' keys and a time, their attributes; or None if those of the bundle's catalog hold."""
_PAGE = 64
_GROUP_BYTES = 100_000


class Clock:
    """Each record has one vote, so a wrong time moves nothing."""

    def __init__(self, votes: Iterable[float] = ()) -> None:
        self.votes = deque(votes, VOTERS)
        self._median = median_low(self.votes or [-math.inf])
        self._uncounted = 0

    def vote(self, seconds: float) -> None:
        self.votes.append(seconds)
        self._uncounted += 1
        if self._uncounted >= _RECOUNT:
            self._median = median_low(self.votes)
            self._uncounted = 0

    @property
    def present(self) -> float:
        """What ages go by. It never runs ahead of this machine's clock."""
        return min(self._median, time.time())

    @property
    def is_ahead(self) -> bool:
        return self._median > time.time()

    @property
    def horizon(self) -> float:
        """Later events are from a clock that is ahead of this machine's and of most callers'."""
        return max(self._median, time.time())


class BehindError(StoreError):
    pass


class LiveActivity:
    """Safe in any thread."""

    def __init__(self, store: Store, bundle: BundleMemory, reader: RecordReader, origin: Origin):
        self.lock = threading.Lock()
        self.progress = origin.progress
        self.n_events = 0
        """The distinct events that this process has applied."""
        self.n_bytes = 0
        """Of the records that it has applied."""
        self.clock = Clock(origin.progress.votes)
        self._store = store
        self._bundle = bundle
        self._reader = reader
        self._state = origin.state
        self._stored_ids = bundle.history.ids
        self._newest_stored = bundle.history.events["time"].max(initial=-math.inf)
        own = {scope: table.size for scope, table in bundle.history.counters.items()}
        self._state.bounds = BOUNDS._replace(
            items=BOUNDS.items + own.get("item", 0),
            query_items=BOUNDS.query_items + own.get("query_item", 0),
            touches_expire=not bundle.features.spec.remembers_sales,
        )
        warm_up(self._state.arrays)
        self.last_touches({})
        self._advance(-math.inf)  # which compiles the kernel, and makes the first room

    def catch_up(self, budget: float | None = None) -> None:
        """Applies all new records, or raises StoreError.

        With a budget in seconds, it starts no work after that time, and waits less for the store.
        """
        timeout = LONG_TIMEOUT if budget is None else SHORT_TIMEOUT
        deadline = math.inf if budget is None else time.monotonic() + budget
        while True:
            entries = self._store.read(self.progress.position, _PAGE, timeout)
            for group in _in_groups(entries):
                if time.monotonic() >= deadline:
                    raise BehindError("This process has not caught up with the store yet.")
                self._apply_entries(group)
            if len(entries) < _PAGE:
                return

    def apply_erasures(self, erasures: dict[int, float]) -> None:
        """All of them: their times do not tell which the state has, as a clock may step back."""
        with self.lock:
            erase(self._state.arrays, erasures)

    def last_seen(self, user: int) -> float:
        with self.lock:
            return last_seen(self._state.arrays, user)

    def follow(self, journal: str) -> None:
        """Goes on from the start of another journal."""
        with self.lock:
            self.progress.journal = journal
            self.progress.position = 0
            self.progress.last_erasure = 0

    def memory(
        self, passed: Events | None = None, items: ItemCells | None = None, user: int = 0
    ) -> Memory:
        """`passed` holds a request's own events. Those that the state has count once.

        The key `user` takes the place of the one in the request's cells.
        """
        events = NO_EVENTS
        if passed is not None:
            events = pack(passed, self._state.spec, self._bundle.history.start)
        return _OfRequest(self, events, items, user)

    def read(
        self,
        cells: Cells,
        passed: np.ndarray = NO_EVENTS,
        items: ItemCells | None = None,
        user: int = 0,
    ) -> np.ndarray:
        features = self._bundle.features
        recipe = self._bundle.recipe
        candidates, order = candidates_of(features, cells)
        if user:
            candidates.lists["owners"][:, USER] = user
        out = np.empty((len(features.names), cells.n_rows), np.float32)
        with self.lock:
            if self._state.arrays.sizes[WAITING]:
                self._advance(float(candidates.lists["time"].min()))
            if len(passed):
                passed = self._state.unseen(passed, self._stored_ids)
            if items and len(features.spec.attributes) > len(features.spec.logged):
                touched = touched_items(self._state.arrays, candidates.lists, recipe.delay)
                keys = np.unique(np.concatenate([touched, passed["item"]]))
                if of_touched := items(keys, float(cells.times[0])):
                    recipe = with_items(recipe, features, keys, of_touched)
            read_with(self._state, recipe, passed, candidates, out)
        return out if order is None else out.take(order.argsort(), axis=1)

    def touches(self, cells: Cells, passed: np.ndarray, user: int = 0) -> Touches:
        lists = searches_in(self._bundle.features, cells)
        if user:
            lists["owners"][:, USER] = user
        with self.lock:
            if len(passed):
                passed = self._state.unseen(passed, self._stored_ids)
            return touches_with(self._state, passed, lists)

    def latest_items(self, n_touches: int) -> np.ndarray:
        with self.lock:
            return self._state.latest_items(n_touches)

    def last_touches(self, query: dict[str, Any]) -> tuple[np.uint64, np.uint64]:
        """Numbers that change whenever the query's visitor touches something."""
        owners = self._reader.visitor(query)
        with self.lock:
            return last_touches(self._state.arrays.visitors.touches, owners)

    def current(self) -> tuple[State, Progress]:
        """For a snapshot. The caller holds the lock."""
        self.progress.votes = list(self.clock.votes)
        return self._state.arrays, self.progress

    def _apply_entries(self, entries: list[Entry]) -> None:
        """Another thread may be applying them too, since they are read without the lock."""
        read = [(entry, self._read_entry(entry)) for entry in entries]
        with self.lock:
            records: list[RecordEvents] = []
            for (position, data), content in read:
                if position <= self.progress.position:
                    continue
                self.n_bytes += len(data)
                if isinstance(content, Erasure):
                    self._apply(records)
                    records = []
                    self._erase(content, position)
                elif content:
                    records.append(content)
                self.progress.position = position
            self._apply(records)

    def _read_entry(self, entry: Entry) -> RecordEvents | Erasure | None:
        """None if it has been applied."""
        if entry.position <= self.progress.position:
            return None
        give_way()
        record = decoded(entry)
        if record is None:
            return RecordEvents(NO_EVENTS, 1)
        return record if isinstance(record, Erasure) else self._reader.read(record)

    def _erase(self, erasure: Erasure, position: int) -> None:
        scope = SESSION if isinstance(erasure, SessionErasure) else USER
        erase(self._state.arrays, {erasure.user: math.inf}, scope)
        self.progress.last_erasure = position

    def _apply(self, records: list[RecordEvents]) -> None:
        """All in one call of the kernel, which costs as much as a hundred events do."""
        parts = []
        for events, n_unreadable in records:
            if n_unreadable:
                self.progress.n_unreadable += n_unreadable
            if len(events):
                self.clock.vote(float(events["time"][len(events) // 2]))
                parts.append(events)
        if not parts:
            return
        events = joined(parts)
        times = events["time"]
        stored = NO_IDS
        if times.min() <= max(self._newest_stored, self._bundle.history.start):
            events["is_summed"] = times <= self._bundle.history.start
            stored = self._stored_ids
        self.n_events += self._advance(float(times.max()), events, stored)

    def _advance(
        self, time: float, events: np.ndarray = NO_EVENTS, stored: np.ndarray = NO_IDS
    ) -> int:
        """Adds the events, and lets the counters take all that a search at that time sees."""
        horizon = self.clock.horizon
        delay = self._bundle.recipe.delay
        until = min(time, horizon) - delay
        return self._state.add_live(events, until, horizon, self.clock.present - delay, stored)


def _in_groups(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Each is small enough that a request can wait for it."""
    start = 0
    size = 0
    for end, entry in enumerate(entries, 1):
        size += len(entry.data)
        if size >= _GROUP_BYTES or end == len(entries):
            yield entries[start:end]
            start = end
            size = 0


@dataclass(frozen=True)
class _OfRequest:
    live: LiveActivity
    passed: np.ndarray
    items: ItemCells | None
    user: int

    def read(self, cells: Cells) -> np.ndarray:
        return self.live.read(cells, self.passed, self.items, self.user)

    def touches(self, cells: Cells) -> Touches:
        return self.live.touches(cells, self.passed, self.user)

    def latest_items(self, n_touches: int) -> np.ndarray:
        return self.live.latest_items(n_touches)
