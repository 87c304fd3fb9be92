"""Where the service's traffic goes: the store and the log. Either may fail at any time."""

import logging
import shutil
import threading
from contextlib import suppress

from clickrank.activity.live import Store, StoreError, open_store
from clickrank.service.metrics import Metrics
from clickrank.service.settings import Settings
from clickrank.traffic.journal import SHORT_TIMEOUT
from clickrank.traffic.log import LogWriter
from clickrank.traffic.records import Record
from clickrank.util.workdir import workdir_path

_FULL_BYTES = 1 << 20
_log = logging.getLogger("clickrank")


class Recorder:
    def __init__(self, settings: Settings, metrics: Metrics):
        self._settings, self._metrics = settings, metrics
        self._folder = workdir_path(settings.workdir) / "store"
        self._log = LogWriter(settings.log) if settings.log else None
        self._store: Store | None = None
        self._opening, self._failures = threading.Lock(), dict[str, str]()
        if settings.store or settings.log:
            self.store()

    def store(self) -> Store:
        """Opened on first use, so that plain ranking writes nothing to the workdir."""
        with self._opening:
            settings = self._settings
            self._store = self._store or open_store(settings.store, self._folder, settings.name)
            return self._store

    @property
    def is_recording(self) -> bool:
        return self._store is not None

    def write(self, record: Record, timeout: float = SHORT_TIMEOUT) -> list[str]:
        """Returns what failed."""
        failures = []
        try:
            self.store().append(record, timeout)
            self.note("store", None)
        except StoreError as error:
            failures.append(self.note("store", str(error)))
        try:
            if self._log:
                self._log.append(record)
                self.note("log", None)
        except OSError as error:
            failures.append(self.note("log", f"The log cannot be written: {error}."))
        return failures

    def note(self, action: str, failure: str | None) -> str:
        """A failure is a problem until the same action succeeds."""
        if failure is None:
            self._failures.pop(action, None)
            return ""
        (self._metrics.log_errors if action == "log" else self._metrics.store_errors).inc()
        if action not in self._failures:
            _log.warning(failure)
        self._failures[action] = failure
        return failure

    @property
    def problems(self) -> list[str]:
        found = list(dict.fromkeys(self._failures.copy().values()))
        embedded = self._folder if self._store and not self._settings.store else None
        # Asked directly too, since the write that failed may have been another worker's.
        for folder in filter(None, [self._settings.log, embedded]):
            with suppress(OSError):
                if shutil.disk_usage(folder).free < _FULL_BYTES:
                    found.append(f"The disk that holds {folder} is full.")
        return found

    def close(self) -> None:
        for place in (self._log, self._store):
            if place:
                place.close()
