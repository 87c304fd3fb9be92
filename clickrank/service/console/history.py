"""Keeping the roll-up fresh for the console, without slowing the service."""

import subprocess
import sys
import time
from contextlib import suppress

from filelock import Timeout

from clickrank.catalog.changes import Changes
from clickrank.monitoring.days import Days
from clickrank.monitoring.drift import check_drift
from clickrank.monitoring.findings import Drift
from clickrank.monitoring.readings import due, stored_readings, take_readings
from clickrank.monitoring.rollup import Naming, erasures_checksum, roll_up, unread_bytes, update
from clickrank.monitoring.trainings import has_news
from clickrank.service.settings import Settings
from clickrank.traffic.log import refresh_log

INLINE_BYTES = 2 << 20
"""More of the log than this is left to another process."""
_DRIFT_SECONDS = 60
_READING_SECONDS = 300
_PAUSE_SECONDS = 10


class History:
    """Only the console's thread calls it, apart from `close`."""

    def __init__(self, settings: Settings):
        self.registry = settings.own_registry
        self.folders = list(filter(None, [settings.log_folder]))
        self._job: subprocess.Popen[bytes] | None = None
        self._started = -float("inf")

    def days(self, is_cut_off: bool = False) -> tuple[Days, bool]:
        """The roll-up, always without erased users; and whether it has all of the log.

        While the buckets are cut off, it is this machine's copy.
        """
        refresh_log([] if is_cut_off else self.folders)
        is_here = not is_cut_off and self.registry.rollup.pull(most_bytes=10 * INLINE_BYTES)
        days = Days(self.registry)
        unread = unread_bytes(days, self.folders)
        has_erased = self.folders and days.contents.erasures != erasures_checksum(self.folders)
        is_small = is_here and unread <= INLINE_BYTES
        if not is_small:
            self._start_job()
        if not has_erased and not (unread and is_small):
            return days, is_small
        if is_small:
            with suppress(Timeout, OSError):  # the monitor is at it, or the disk is full
                roll_up(self.registry, self.folders, wait=0.2)
                return Days(self.registry), True
        days = Days(self.registry, in_memory=True)
        update(days, Naming(self.registry), self.folders, reads_log=is_small)
        return days, is_small

    def drift(self, changes: Changes) -> Drift:
        stored = Drift.stored(self.registry)
        is_stale = time.time() - stored.time > _DRIFT_SECONDS
        is_stale |= has_news(self.registry, stored.time)
        return check_drift(self.registry, changes) if is_stale and self.folders else stored

    def read_experiments(self) -> bool:
        """Returns whether each has a reading that is recent enough."""
        refresh_log(self.folders)
        wanted = due(self.registry, self.folders)
        if sum(size for _, size in wanted) <= INLINE_BYTES / 8:  # a reading reads the log twice
            try:
                take_readings(self.registry, self.folders)
            except OSError:  # /health tells of a full disk
                return False
            return True
        readings = (stored_readings(self.registry, experiment) for experiment, _ in wanted)
        recently = time.time() - _READING_SECONDS
        erasures = erasures_checksum(self.folders)
        if all(
            own and own[-1].time > recently and own[-1].erasures == erasures for own in readings
        ):
            return True
        self._start_job()
        return False

    def close(self) -> None:
        if self._job:
            self._job.kill()
            self._job.wait()

    def _start_job(self) -> None:
        is_running = self._job and self._job.poll() is None
        if is_running or time.monotonic() < self._started + _PAUSE_SECONDS:
            return
        self._started = time.monotonic()
        places = [self.registry.workdir, self.registry.name, self.registry.location, *self.folders]
        self._job = subprocess.Popen(
            [sys.executable, "-P", "-m", "clickrank.monitoring", *map(str, places)]
        )
