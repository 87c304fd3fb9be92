"""Starting a version's live activity, and its upkeep: snapshots, and trimming the journal."""

import logging
import math
import time
from contextlib import suppress

from clickrank.activity.live.follower import LiveActivity
from clickrank.activity.live.origin import Origins, gap_in
from clickrank.activity.live.records import RecordReader
from clickrank.activity.live.snapshots import SnapshotName, Snapshots
from clickrank.activity.memory import BundleMemory
from clickrank.activity.state.visitors import TOUCH_SECONDS
from clickrank.data.labels.window import DAY
from clickrank.io.values.schema import Schema
from clickrank.traffic.journal import LONG_TIMEOUT, Status, StoreError
from clickrank.traffic.store import Store

SNAPSHOT_RECORDS = 5_000
SNAPSHOT_EVENTS = 500_000
SNAPSHOT_SECONDS = 600
"""A snapshot is due after any of these, if anything has changed."""
RETRY_SECONDS = 30
TRIM_SECONDS = 600
KEPT_SECONDS = TOUCH_SECONDS + DAY
_log = logging.getLogger("clickrank")


class Keeper:
    """Only one thread at a time may call it."""

    def __init__(
        self, store: Store, snapshots: Snapshots, bundle: BundleMemory, schema: Schema, version: str
    ):
        """`version` is the digest of the bundle."""
        features = bundle.features
        reader = RecordReader(features.spec, features.columns, schema)
        self._store = store
        self._snapshots = snapshots
        self._version = version[:12]
        self._delay = features.spec.settings.delay_seconds
        self._origins = Origins(store, snapshots, bundle, reader, self._version)
        try:
            origin = self._origins.best(store.status(LONG_TIMEOUT))
        except StoreError:
            origin = self._origins.best(None)
        self.activity = LiveActivity(store, bundle, reader, origin)
        self.has_caught_up = False
        self._failure: str | None = None
        self._is_urgent = bool(self._origins.notes)
        self._erasure = 0
        self._newest = self._newest_snapshot()
        self._since = (0, 0, time.monotonic())
        """The records and events that had been applied at the last snapshot, and its time."""
        self._next_snapshot = -math.inf
        self._next_trim = -math.inf
        with suppress(StoreError):  # the answers and /health will say so
            self.catch_up(store.status(LONG_TIMEOUT))

    @property
    def problems(self) -> list[str]:
        return list(filter(None, [self.activity.progress.gap, self._failure]))

    @property
    def notes(self) -> list[str]:
        return self._origins.notes

    def catch_up(self, status: Status) -> None:
        """Raises StoreError."""
        activity = self.activity
        progress = activity.progress
        if progress.journal != status.identity:
            self._is_urgent |= progress.journal is not None
            activity.follow(status.identity)
        if not self.has_caught_up:
            progress.gap = progress.gap or gap_in(progress, status)
            activity.apply_erasures(self._store.erasures(LONG_TIMEOUT))
        activity.catch_up()
        self.has_caught_up = True

    def save_if_due(self) -> None:
        """It waits for the file, while requests go on."""
        activity = self.activity
        erasure = activity.last_erasure
        if (newest := self._newest_snapshot()) != self._newest:  # another worker wrote it
            self._saved(newest)
        has_erased = erasure != self._erasure
        is_wanted = has_erased or self._is_urgent or self._is_due()
        if not self.has_caught_up or not is_wanted or time.monotonic() < self._next_snapshot:
            return
        try:
            if has_erased:
                self._snapshots.remove(lambda name: name.position < erasure)
            layout = self._origins.layout
            if self._snapshots.write(layout, self._version, activity.lock, activity.current):
                self._saved(self._newest_snapshot())
                self._erasure = erasure
                self._is_urgent = False
                self._failure = None
        except OSError as error:
            failure = f"No snapshot can be written to {self._snapshots.folder}: {error}."
            if not self._failure:
                _log.warning(failure)
            self._failure = failure
            self._next_snapshot = time.monotonic() + RETRY_SECONDS

    def trim_if_due(self) -> None:
        """Drops the records that no search can see any more. Raises StoreError."""
        before = self.activity.clock.present - self._delay - KEPT_SECONDS
        if time.monotonic() < self._next_trim or not math.isfinite(before):
            return
        self._next_trim = time.monotonic() + TRIM_SECONDS
        position = self._origins.position_before(before, self._store.status(LONG_TIMEOUT))
        if position := min(position, self.activity.progress.position):
            self._store.trim(position, before)

    def _is_due(self) -> bool:
        n_records, n_events, saved_at = self._since
        n_records = self.activity.n_records - n_records
        return (
            n_records >= SNAPSHOT_RECORDS
            or self.activity.n_events - n_events >= SNAPSHOT_EVENTS
            or (n_records > 0 and time.monotonic() - saved_at >= SNAPSHOT_SECONDS)
        )

    def _saved(self, name: SnapshotName | None) -> None:
        self._newest = name
        self._since = (self.activity.n_records, self.activity.n_events, time.monotonic())

    def _newest_snapshot(self) -> SnapshotName | None:
        return next((n for n in self._snapshots.names() if n.version == self._version), None)
