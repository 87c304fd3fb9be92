"""Where the service's traffic goes: the store and the log. Either may fail at any time."""

import logging
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from clickrank.catalog.backup import Backup
from clickrank.catalog.changes import Changes, rows_of
from clickrank.service.deadline import UnavailableError
from clickrank.service.metrics import Metrics
from clickrank.service.settings import Settings
from clickrank.traffic.backlog import Backlog
from clickrank.traffic.bucket_log import BucketLog
from clickrank.traffic.erasures import (
    ErasedUser,
    Eraser,
    IdNames,
    add_erasures,
    erase_set_aside,
    latest_by_key,
    log_erasure,
    read_erasures,
)
from clickrank.traffic.journal import LONG_TIMEOUT, Kept, Status, StoreError
from clickrank.traffic.log import LogWriter
from clickrank.traffic.records import RECORD, ItemChanges, Record, Reported
from clickrank.traffic.spool import FILE_BYTES, Spool
from clickrank.traffic.store import Store, embedded_path, encoded, open_store
from clickrank.util.errors import ClickrankError
from clickrank.util.notices import Notice

WIPE_NOTICE_SECONDS = 600
_RETRY_SECONDS = 1.0
_FULL_BYTES = 1 << 20
_log = logging.getLogger("clickrank")


class Recorder:
    def __init__(self, settings: Settings, metrics: Metrics):
        self.settings = settings
        self.metrics = metrics
        self._folder = folder = settings.log_folder
        self.bucket_log = BucketLog.behind(folder) if folder else None
        most_bytes = int(settings.spool_mb * 2**20)
        self.spool = Spool(self.bucket_log, most_bytes) if self.bucket_log else None
        self._log = LogWriter(folder) if folder else None
        if self.spool:
            self._log = LogWriter(self.spool.folder, FILE_BYTES)
        self._backlog = Backlog(folder) if folder else None
        self._has_seen_store = False
        self._store: Store | None = None
        self._embedded = embedded_path(settings.store_folder, settings.name)
        self._opening = threading.Lock()
        self.changes = Changes(self.store)
        self._backup = Backup(folder, self.changes) if folder else None
        self._backing_up = threading.Lock()
        self._failures: dict[str, str] = {}
        self._erased: dict[int, float] = {}
        """Those beside the log, for while the store is down."""
        self._full_disks: list[str] = []
        self._journal: str | None = None
        self._wiped_at = -float("inf")
        if settings.records_traffic:
            self.store()
            self.share_erasures()
            self.back_up_changes()

    def store(self) -> Store:
        """Opened on first use, so that plain ranking writes nothing to the workdir."""
        if self._store:
            return self._store
        with self._opening:
            settings = self.settings
            if not self._store:
                self._store = open_store(settings.store, settings.store_folder, settings.name)
                with suppress(StoreError):
                    self._journal = self._store.status().identity
            return self._store

    @property
    def is_recording(self) -> bool:
        return self._store is not None

    @property
    def has_store(self) -> bool:
        """Whether there is one to read, which another worker may have made."""
        return self.is_recording or self._embedded.exists()

    def append(self, record: Record, timeout: float, kept: Sequence[Kept] = ()) -> list[str]:
        """An answer, to the store and the log. Returns what failed."""
        data = encoded(record)
        of_store = self._stored(data, timeout, kept)
        of_log = self._logged(data)
        if of_store and not of_log and self._backlog and not self._backlog.is_full:
            self._backlog.add(data)
        return of_store + of_log

    def accept(self, record: Reported) -> list[Notice]:
        """Events. Raises UnavailableError if they are not kept, so the caller may send them again.

        The log decides. A store that has timed out may yet take a record, so its failure is no
        proof that nothing was kept.
        """
        data = encoded(record)
        if not self._backlog:
            failures = self._stored(data, LONG_TIMEOUT)
        elif self._backlog.is_full:
            failures = ["Too many events are waiting for the store."]
        elif not (failures := self._logged(data)) and (delays := self._stored(data, LONG_TIMEOUT)):
            self._backlog.add(data)
            sentence = f"The events are logged, and count once the store is back. {delays[0]}"
            return [Notice("store_failed", sentence)]
        if failures:
            raise UnavailableError(" ".join([*failures, "Send the events again."]))
        return []

    def write_surely(self, record: Record, kept: Sequence[Kept], stopping: threading.Event) -> None:
        """Waits for the log and then for the store. Raises UnavailableError if the service stops.

        What is `kept` says that the record is done, so the log must have it first. Training counts
        an event once, if a kill between the two makes the log get it again.
        """
        data = RECORD.dump_json(record)
        for write in (partial(self._logged, data), partial(self._stored, data, LONG_TIMEOUT, kept)):
            while write():
                if stopping.wait(_RETRY_SECONDS):
                    raise UnavailableError("The service is stopping.")

    def accept_changes(self, record: ItemChanges) -> list[Notice]:
        """As `accept`. A change that the store takes twice is one change."""
        if not (failures := self._logged(record.model_dump_json().encode())):
            try:
                self.changes.add(record)
                self.note("store", None)
                return []
            except StoreError as error:
                failures = [self.note("store", str(error))]
            if self._backup:
                self.changes.recover(rows_of(record))
                sentence = (
                    "The changes are logged, and reach the other workers once the store is back. "
                    + failures[0]
                )
                return [Notice("store_failed", sentence)]
        raise UnavailableError(" ".join([*failures, "Send the items again."]))

    def back_up_changes(self, is_last: bool = False) -> None:
        if not self._backup:
            return
        try:
            with self._backing_up:
                self._backup.keep(is_last)
            self.note("backup", None)
        except (OSError, ClickrankError) as error:
            self.note("backup", f"The changes to items cannot be kept beside the log: {error}")

    def erase(self, user_id: str, column: str, names: IdNames, last_seen: float) -> int:
        """Returns how many of the store's records held the user. Raises UnavailableError."""
        when = max(time.time(), last_seen)  # the clock may have stepped back
        eraser = Eraser.of_user(user_id, column, names)
        try:
            if self._folder:
                when = log_erasure(self._folder, eraser, when)
            erase_set_aside(self.settings.store_folder, eraser.until)
            n_records = self.store().erase(user_id, column, when=when, names=names)
            self.share_erasures()
            return n_records
        except OSError as error:
            failure = self.note("log", f"The log cannot be written: {error}.")
        except StoreError as error:
            failure = self.note("store", str(error))
        raise UnavailableError(f"{failure} Try again.")

    def erased_at(self, user: int) -> float:
        """When the user with this key was last erased, or 0."""
        stored = self.store().erased_at(user) if self.has_store else 0
        return max(stored, self._erased.get(user, 0))

    def share_erasures(self) -> None:
        """The store and the log's folder each get those that only the other has.

        So a flushed store has them again, and each replica's log has those of all.
        """
        if not (folder := self._folder):
            return
        try:
            if self.bucket_log:
                self.bucket_log.refresh_erasures()
            self._erased = logged = latest_by_key(read_erasures(folder))
            stored = self.store().erasures(LONG_TIMEOUT)
            for key, when in logged.items():
                if when > stored.get(key, 0):
                    self.store().add_erasure(key, when)
            new = [ErasedUser.of(k, when) for k, when in stored.items() if when > logged.get(k, 0)]
            add_erasures(folder, new)
            self.note("erasures", None)
        except StoreError:
            return  # `status` tells of a store that fails
        except (OSError, ClickrankError) as error:
            self.note("erasures", f"The erasures beside the log cannot be kept: {error}")

    def status(self) -> Status:
        """Notices a store that has lost its data, and gives it what it lacks. Raises StoreError."""
        self.changes.mend()
        status = self.store().status(LONG_TIMEOUT)
        if self._journal not in (None, status.identity):
            self._wiped_at = time.monotonic()
            self.metrics.store_errors.inc()
            _log.warning(self._wipe_notice())
        if self._journal != status.identity:
            self.share_erasures()
            self.changes.read_again()
            self.changes.mend()
        self._journal = status.identity
        self._write_backlog(status)
        return status

    def note(self, action: str, failure: str | None) -> str:
        """A failure is a problem until the same action succeeds."""
        if failure is None:
            self._failures.pop(action, None)
            return ""
        if action in ("log", "tidy", "erasures", "upload"):
            self.metrics.log_errors.inc()
        elif action in ("store", "read"):
            self.metrics.store_errors.inc()
        if action not in self._failures:
            _log.warning(failure)
        self._failures[action] = failure
        return failure

    def check_disks(self) -> None:
        """The write that failed may have been another worker's."""
        settings = self.settings
        embedded = settings.store_folder if self._store and not settings.store else None
        full = []
        for folder in filter(None, [self._folder, embedded]):
            with suppress(OSError):
                if shutil.disk_usage(folder).free < _FULL_BYTES:
                    full.append(f"The disk that holds {folder} is full.")
        if self.spool:
            self.spool.measure()
            if self.spool.is_full:
                full.append(self.spool.why_full)
        self._full_disks = full

    @property
    def problems(self) -> list[str]:
        found = list(dict.fromkeys([*self._failures.copy().values(), *self._full_disks]))
        if time.monotonic() < self._wiped_at + WIPE_NOTICE_SECONDS:
            found.append(self._wipe_notice())
        return found

    def close(self) -> None:
        self.back_up_changes(is_last=True)
        for place in (self._log, self._store):
            if place:
                place.close()

    def _write_backlog(self, status: Status) -> None:
        if not self._backlog:
            return
        try:
            if not self._has_seen_store and not status.last_position:
                self._backlog.restore()
            self._has_seen_store = True
            if self._backlog.write(self.store()):
                self.note("store", None)
            self.note("backlog", None)
        except (OSError, ClickrankError) as error:
            self.note("backlog", f"The store cannot be given the log's records: {error}")

    def _stored(self, data: bytes, timeout: float, kept: Sequence[Kept] = ()) -> list[str]:
        try:
            self.store().append(data, timeout, kept)
        except StoreError as error:
            return [self.note("store", str(error))]
        self.note("store", None)
        return []

    def _logged(self, data: bytes) -> list[str]:
        if self.spool and self.spool.is_full:
            return [self.note("log", self.spool.why_full)]
        try:
            if self._log:
                self._log.append(data)
                self.note("log", None)
        except OSError as error:
            return [self.note("log", f"The log cannot be written: {error}.")]
        return []

    def _wipe_notice(self) -> str:
        return (
            f"The store at {self.store().place} has lost its data: it was flushed or replaced. "
            "What this process had read of it is kept, in memory and in a new snapshot."
        )
