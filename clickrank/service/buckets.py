"""A service's dealings with buckets. They run in the background, so no request waits for one."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from clickrank.experiments.design import note_log_folder
from clickrank.io.remote import UnreachableError
from clickrank.model.registry import PULL_SECONDS
from clickrank.service.recorder import Recorder
from clickrank.service.settings import Settings
from clickrank.traffic.bucket_log import UNUSED_SECONDS, BucketLog
from clickrank.traffic.erasures import IdNames
from clickrank.traffic.log import SETTLE_SECONDS
from clickrank.util.errors import ClickrankError

OVERDUE_SECONDS = 10.0
_SPOOL_SECONDS = 1.0
_FINDINGS_SECONDS = 30.0
_TIDY_SECONDS = 60.0
_HOUR, _DAY = 3_600, 86_400
_log = logging.getLogger("clickrank")


def check_buckets(settings: Settings) -> list[str]:
    """Before a start. A bucket that is wrong stops it, but one that is down is only a warning."""
    warnings = []
    try:
        for own in settings.each_model():
            if bucket := own.own_registry.storage.bucket:
                bucket.require_conditions()
                own.own_registry.pull()
        if log := _log_of(settings):
            log.prepare()
    except UnreachableError as error:
        warnings.append(f"{error} It is tried again.")
    if settings.own_registry.location or _log_of(settings):
        if not settings.store:
            warnings.append(
                "Without --store, this replica's activity and live catalog are its own, and go "
                "with its workdir. Give several replicas one Redis or Valkey."
            )
        if settings.log and not _log_of(settings):
            warnings.append(f"Training and the monitor must be able to read {settings.log}.")
    return warnings


def _log_of(settings: Settings) -> BucketLog | None:
    return BucketLog.behind(folder) if (folder := settings.log_folder) else None


class Buckets:
    def __init__(self, settings: Settings, recorder: Recorder, id_names: Callable[[], IdNames]):
        self._settings = settings
        self._recorder = recorder
        self._id_names = id_names
        registries = (own.own_registry for own in settings.each_model())
        self._registries = [registry for registry in registries if registry.location]
        self._pulled = time.monotonic()
        self._failure: str | None = None
        self._is_announced = False
        self._tidied_hour = 0.0

    @property
    def jobs(self) -> dict[Callable[[], None], float]:
        """With the seconds between their runs."""
        of_registry = {self.pull: PULL_SECONDS, self.pull_findings: _FINDINGS_SECONDS}
        of_log = {self.upload: _SPOOL_SECONDS, self.tidy: _TIDY_SECONDS}
        return (of_registry if self._registries else {}) | (of_log if self._recorder.spool else {})

    @property
    def problem(self) -> str | None:
        """Why the models and the rules may not be the registry's."""
        seconds = time.monotonic() - self._pulled
        if self._registries and seconds > OVERDUE_SECONDS:
            reason = self._failure or f"{self._registries[0].location} does not answer."
            return f"The registry was last read {seconds:.0f} s ago, so that is served. {reason}"
        return self._failure

    def pull(self) -> None:
        try:
            for registry in self._registries:
                registry.pull()
            if not self._is_announced:
                self.announce_log()
        except (ClickrankError, OSError) as error:
            if not self._failure:
                _log.warning("Serving what this process has. %s", error)
            self._failure = str(error)
        else:
            self._failure = None
            self._pulled = time.monotonic()

    def announce_log(self) -> None:
        """So that the monitor and reports need not be told of it."""
        for own in self._settings.each_model():
            if own.log and own.registry:
                note_log_folder(own.registry, own.log)
        self._is_announced = True

    def pull_findings(self) -> None:
        with self._noted("findings", "The monitor's findings may be out of date."):
            for registry in self._registries:
                registry.findings.pull()
                if registry.rollup.is_known:  # the console's copy must lose erased users too
                    registry.rollup.pull()

    def upload(self, is_last: bool = False) -> None:
        if not (spool := self._recorder.spool):
            return
        try:
            if spool.upload(self._id_names(), is_last):
                self._recorder.note("upload", None)
        except (ClickrankError, OSError) as error:
            self._recorder.note("upload", f"The log waits in {spool.folder}. {error}")

    def tidy(self) -> None:
        """Once an hour, whichever replica comes first merges and expires the log's files."""
        log = self._recorder.bucket_log
        assert log
        log.remove_copies(UNUSED_SECONDS)
        before = time.time() - SETTLE_SECONDS
        if before // _HOUR == self._tidied_hour:
            return
        days = self._settings.log_days
        with self._noted("tidy", "The log's older files cannot be merged."):
            with suppress(Timeout):
                log.tidy(before, time.time() - days * _DAY if days else -math.inf)
            self._tidied_hour = before // _HOUR

    @contextmanager
    def _noted(self, action: str, sentence: str) -> Iterator[None]:
        try:
            yield
            self._recorder.note(action, None)
        except (ClickrankError, OSError) as error:
            self._recorder.note(action, f"{sentence} {error}")
