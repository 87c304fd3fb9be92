"""Starting a version's live activity, and its upkeep: snapshots, and trimming the journal."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from clickrank.activity.live.follower import LiveActivity
from clickrank.activity.live.origin import Origins, gap_in
from clickrank.activity.live.records import RecordReader
from clickrank.activity.live.shared import SharedSnapshots
from clickrank.activity.live.snapshots import SnapshotName, Snapshots
from clickrank.activity.memory import BundleMemory
from clickrank.activity.spec import TOUCH_SECONDS
from clickrank.config.durations import DAY
from clickrank.io.bucket import Bucket
from clickrank.io.values.schema import Schema
from clickrank.traffic.journal import LONG_TIMEOUT, Status, StoreError
from clickrank.traffic.store import Store
from clickrank.util.errors import ClickrankError

SNAPSHOT_BYTES = 5 << 20
"""A start after a kill applies up to so much of the journal again, in about half a second."""
SNAPSHOT_SECONDS = 600
"""A snapshot is due after either, if anything has changed."""
RETRY_SECONDS = 30
TRIM_SECONDS = 600
KEPT_SECONDS = TOUCH_SECONDS + DAY
_log = logging.getLogger("clickrank")


class Keeper:
    """Only one thread at a time may call it."""

    activity: LiveActivity
    has_caught_up: bool
    _followed: int
    _erasure: int

    def __init__(
        self,
        store: Store,
        snapshots: Snapshots,
        bundle: BundleMemory,
        schema: Schema,
        version: str,
        bucket: Bucket | None = None,
    ):
        """`version` is the digest of the bundle. `bucket` is the log's, to share snapshots in."""
        features = bundle.features
        reader = RecordReader(features.spec, features.columns, schema)
        self._store = store
        self._snapshots = snapshots
        self.version = version[:12]
        self._shared = SharedSnapshots(bucket, snapshots, self.version) if bucket else None
        self._unshared: str | None = None
        self._delay = features.spec.settings.delay_seconds
        self._origins = Origins(store, snapshots, bundle, reader, self.version)
        self._follower = partial(LiveActivity, store, bundle, reader)
        try:
            self._start(store.status(LONG_TIMEOUT))
        except StoreError:
            self._start(None)
        self._failure: str | None = None
        self._is_urgent = bool(self._origins.notes)
        self._next_snapshot = -math.inf
        self._next_trim = -math.inf
        with suppress(StoreError):  # the answers and /health will say so
            self.catch_up(store.status(LONG_TIMEOUT))

    @property
    def problems(self) -> list[str]:
        return list(filter(None, [self.activity.progress.gap, self._failure, self._unshared]))

    @property
    def notes(self) -> list[str]:
        return self._origins.notes

    def catch_up(self, status: Status) -> None:
        """Raises StoreError."""
        # A request may have read on since the last call, and so stepped over what was dropped.
        is_same_journal = self.activity.progress.journal == status.identity
        if self.has_caught_up and is_same_journal and self._followed < status.dropped_position:
            _log.warning("The store has dropped records that this process had not read. Reloading.")
            self._start(status)
        activity = self.activity
        progress = activity.progress
        if progress.journal != status.identity:
            self._is_urgent |= progress.journal is not None
            activity.follow(status.identity)
        if not self.has_caught_up:
            progress.gap = progress.gap or gap_in(progress, status)
            activity.apply_erasures(self._store.erasures(LONG_TIMEOUT))
        activity.catch_up()
        self._followed = max(progress.position, status.last_position)
        self.has_caught_up = True

    def save_if_due(self, running: Collection[str] = ()) -> None:
        """It waits for the file, while requests go on.

        After an erasure the older snapshots go, once the new one is there. The keepers of the other
        `running` versions see to their own.
        """
        activity = self.activity
        progress = activity.progress.model_copy()
        if (newest := self._newest_snapshot()) != self._newest:  # another worker wrote it
            self._saved(newest)
        stale = [
            name
            for name in self._snapshots.before_erasure(progress)
            if name.version == self.version or name.version not in running
        ]
        has_erased = bool(stale) or (progress.last_erasure != self._erasure and not newest)
        is_wanted = has_erased or self._is_urgent or self._is_due()
        if not self.has_caught_up or not is_wanted or time.monotonic() < self._next_snapshot:
            return
        try:
            layout = self._origins.layout
            if self._snapshots.write(layout, self.version, activity.lock, activity.current):
                self._snapshots.remove(stale.__contains__)
                self._saved(self._newest_snapshot())
                self._erasure = progress.last_erasure
                self._is_urgent = False
                self._failure = None
        except OSError as error:
            failure = f"No snapshot can be written to {self._snapshots.folder}: {error}."
            if not self._failure:
                _log.warning(failure)
            self._failure = failure
            self._next_snapshot = time.monotonic() + RETRY_SECONDS

    def share(self, running: Collection[str] = ()) -> None:
        """Another thread may call this one, so that a slow bucket holds up no snapshot."""
        try:
            if self._shared and self._shared.share(running):
                self._unshared = None
        except (ClickrankError, OSError) as error:
            self._unshared = f"New replicas get no recent snapshot. {error}"

    def trim_if_due(self) -> None:
        """Drops the records that no search can see any more. Raises StoreError."""
        before = self.activity.clock.present - self._delay - KEPT_SECONDS
        if time.monotonic() < self._next_trim or not math.isfinite(before):
            return
        self._next_trim = time.monotonic() + TRIM_SECONDS
        position = self._origins.position_before(before, self._store.status(LONG_TIMEOUT))
        if position := min(position, self._followed):
            self._store.trim(position, before)

    def _start(self, status: Status | None) -> None:
        """From the best snapshot or history. The status is None if the store is down."""
        self.has_caught_up = False
        try:
            if self._shared:
                self._shared.fetch(self._origins.layout)
        except (ClickrankError, OSError) as error:
            self.notes.append(f"It started without the bucket's snapshot. {error}")
        self.activity = self._follower(self._origins.best(status))
        self._followed = 0
        """The position up to which the state is known to have missed nothing."""
        self._erasure = 0
        self._saved(self._newest_snapshot())

    def _is_due(self) -> bool:
        saved_bytes, saved_at = self._since
        unsaved = self.activity.n_bytes - saved_bytes
        is_old = time.monotonic() - saved_at >= SNAPSHOT_SECONDS
        return unsaved >= SNAPSHOT_BYTES or (unsaved > 0 and is_old)

    def _saved(self, name: SnapshotName | None) -> None:
        self._newest = name
        self._since = (self.activity.n_bytes, time.monotonic())
        """The bytes that had been applied at the last snapshot, and its time."""

    def _newest_snapshot(self) -> SnapshotName | None:
        return next((n for n in self._snapshots.names() if n.version == self.version), None)
