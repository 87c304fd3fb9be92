"""One version's live activity: a state that applies every record of the journal."""

import math
import threading
import time
from dataclasses import dataclass

import numpy as np

from clickrank.activity.events import Events
from clickrank.activity.features import Memory
from clickrank.activity.live.clock import Clock
from clickrank.activity.live.origin import Origin
from clickrank.activity.live.records import RecordReader
from clickrank.activity.live.snapshot_file import Progress
from clickrank.activity.memory import NO_EVENTS, BundleMemory, read_with
from clickrank.activity.state.excerpt import erase
from clickrank.activity.state.handle import NO_IDS
from clickrank.activity.state.inputs import candidates_of
from clickrank.activity.state.packed import pack
from clickrank.activity.state.room import Bounds, warm_up
from clickrank.activity.state.update import WAITING, State
from clickrank.data.cells import Cells
from clickrank.traffic.journal import LONG_TIMEOUT, SHORT_TIMEOUT, Entry, StoreError
from clickrank.traffic.records import Record
from clickrank.traffic.store import Erasure, Store, decoded

BOUNDS = Bounds(
    touches=5_000_000,
    lists=5_000_000,
    impressions=500_000_000,
    items=4_000_000,
    query_items=2_000_000,
    waiting=10_000_000,
)
"""Those of the counters are in addition to the bundle's own."""
_PAGE = 32


class BehindError(StoreError):
    pass


class LiveActivity:
    """Safe in any thread."""

    def __init__(self, store: Store, bundle: BundleMemory, reader: RecordReader, origin: Origin):
        self.lock = threading.Lock()
        self.progress = origin.progress
        self.n_events = 0
        """The distinct events that this process has applied."""
        self.n_records = 0
        self.last_erasure = 0
        """The position of the last one that this process has applied."""
        self.clock = Clock(origin.progress.votes)
        self._store = store
        self._bundle = bundle
        self._reader = reader
        self._state = origin.state
        self._applied_early: set[int] = set()
        """The positions of this process's own records, which it need not read back."""
        self._stored_ids = bundle.history.ids
        self._newest_stored = bundle.history.events["time"].max(initial=-math.inf)
        own = {scope: table.size for scope, table in bundle.history.counters.items()}
        self._state.bounds = BOUNDS._replace(
            items=BOUNDS.items + own.get("item", 0),
            query_items=BOUNDS.query_items + own.get("query_item", 0),
        )
        warm_up(self._state.arrays)
        self._advance(-math.inf)  # which compiles the kernel, and makes the first room

    def catch_up(self, budget: float | None = None) -> None:
        """Applies all new records, or raises StoreError.

        With a budget in seconds, it starts no work after that time, and waits less for the store.
        """
        timeout = LONG_TIMEOUT if budget is None else SHORT_TIMEOUT
        deadline = math.inf if budget is None else time.monotonic() + budget
        while True:
            entries = self._store.read(self.progress.position, _PAGE, timeout)
            for entry in entries:
                if time.monotonic() >= deadline:
                    raise BehindError("This process has not caught up with the store yet.")
                self._apply_entry(entry)
            if len(entries) < _PAGE:
                return

    def apply_own(self, position: int, record: Record) -> None:
        """A record that this process has just appended."""
        events, n_unreadable = self._reader.read(record)
        with self.lock:
            if position > self.progress.position:
                self._applied_early.add(position)
                self._apply(events, n_unreadable)

    def apply_erasures(self, erasures: dict[int, float]) -> None:
        """Those that were made before the state's origin was chosen, and that it lacks."""
        with self.lock:
            new = {user: at for user, at in erasures.items() if at > self.progress.erased_until}
            erase(self._state.arrays, np.array(list(new), np.uint64), np.array([*new.values()]))
            self.progress.erased_until = max(new.values(), default=self.progress.erased_until)

    def follow(self, journal: str) -> None:
        """Goes on from the start of another journal."""
        with self.lock:
            self.progress.journal = journal
            self.progress.position = 0
            self._applied_early.clear()

    def memory(self, passed: Events | None = None) -> Memory:
        """`passed` holds a request's own events. Those that the state has count once."""
        if passed is None:
            return self
        return _WithEvents(self, pack(passed, self._state.spec, self._bundle.history.start))

    def read(self, cells: Cells, passed: np.ndarray = NO_EVENTS) -> np.ndarray:
        features = self._bundle.features
        candidates, order = candidates_of(features, cells)
        out = np.empty((len(features.names), cells.n_rows), np.float32)
        with self.lock:
            if self._state.arrays.sizes[WAITING]:
                self._advance(float(candidates.lists["time"].min()))
            if len(passed):
                passed = self._state.unseen(passed, self._stored_ids)
            read_with(self._state, self._bundle.recipe, passed, candidates, out)
        return out if order is None else out.take(order.argsort(), axis=1)

    def current(self) -> tuple[State, Progress]:
        """For a snapshot. The caller holds the lock."""
        self.progress.votes = list(self.clock.votes)
        return self._state.arrays, self.progress

    def _apply_entry(self, entry: Entry) -> None:
        """Another thread may be applying it too, since it is read without the lock."""
        position = entry.position
        is_applied = position <= self.progress.position or position in self._applied_early
        record = None if is_applied else decoded(entry)
        events, n_unreadable = NO_EVENTS, 1
        if record and not isinstance(record, Erasure):
            events, n_unreadable = self._reader.read(record)
        with self.lock:
            if position <= self.progress.position:
                return
            if position in self._applied_early:
                self._applied_early.remove(position)
            elif isinstance(record, Erasure):
                erase(self._state.arrays, np.array([record.user], np.uint64), np.array([math.inf]))
                self.progress.erased_until = max(self.progress.erased_until, record.time)
                self.last_erasure = position
            else:
                self._apply(events, n_unreadable)
            self.progress.position = position

    def _apply(self, events: np.ndarray, n_unreadable: int) -> None:
        self.n_records += 1
        if n_unreadable:
            self.progress.n_unreadable += n_unreadable
        if not len(events):
            return
        times = events["time"]
        self.clock.vote(float(times[len(times) // 2]))
        stored = NO_IDS
        if times[0] <= max(self._newest_stored, self._bundle.history.start):
            events["is_summed"] = times <= self._bundle.history.start
            stored = self._stored_ids
        self.n_events += self._advance(float(times[-1]), events, stored)

    def _advance(
        self, time: float, events: np.ndarray = NO_EVENTS, stored: np.ndarray = NO_IDS
    ) -> int:
        """Adds the events, and lets the counters take all that a search at that time sees."""
        horizon = self.clock.horizon
        delay = self._bundle.recipe.delay
        until = min(time, horizon) - delay
        return self._state.add_live(events, until, horizon, self.clock.present - delay, stored)


@dataclass(frozen=True)
class _WithEvents:
    live: LiveActivity
    passed: np.ndarray

    def read(self, cells: Cells) -> np.ndarray:
        return self.live.read(cells, self.passed)
