"""The changes to items in the log's folder, for a store that loses them. See docs/bundle.md."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import from_json, to_json

from clickrank.catalog.changes import Changes, PastChanges, rows_of
from clickrank.config.formats import SUFFIX
from clickrank.io.sources import Source
from clickrank.traffic.bucket_log import BucketLog
from clickrank.traffic.log import SETTLE_SECONDS, as_record, fetched, log_files, refresh_log
from clickrank.traffic.records import ItemChanges
from clickrank.util.errors import ClickrankError
from clickrank.util.files import replacing

FILE = f".changed-items{SUFFIX}"
FORMAT_VERSION = 1
_HOUR = 3_600
_FEW_FILES = 24
_UPLOAD_SECONDS = 300
_REST = 200
"""After a save, the next waits so many times as long as it took."""
_log = logging.getLogger("clickrank")


def changes_in(logs: Sequence[Path]) -> Changes:
    """The latest of each item and field, without the store."""
    changes = PastChanges([])
    for log in logs:
        Backup(log, changes).read()
    return changes


class Backup:
    """One file has all changes that were logged until a time, and the log has the later ones.

    So the log's older files may expire. Each process writes the whole file, and needs no lock.
    """

    def __init__(self, log: Path, changes: Changes):
        self._path = log / FILE
        self._changes = changes
        self._bucket_log = BucketLog.behind(log)
        self._is_uploaded = True
        self._next_upload = 0.0
        self._until = 0.0
        self._saved = 0
        self._rest_until = 0.0
        self._is_of_newer_release = False

    def read(self) -> None:
        """The file at first, and the log from where that or the last reading ends."""
        now = time.time()
        refresh_log([self._path.parent])
        if not self._until and self._bucket_log:
            self._bucket_log.download(FILE)
        if not self._until and self._path.exists():
            self._until = min(self._read_file(), now)
        self._read_log()
        self._until = now

    def keep(self, is_last: bool = False) -> None:
        """Reads the folder at first and each hour, and saves. Raises OSError and ClickrankError.

        A file of the log expires only after its hour, so by then its changes are saved.
        """
        if is_new_hour := time.time() // _HOUR != self._until // _HOUR:
            self.read()
            self._saved = -1
        if self._is_of_newer_release:
            raise ClickrankError(f"{self._path} was written by a newer release. Upgrade clickrank.")
        self._save_if_due(is_last or is_new_hour)
        is_due = is_new_hour or time.monotonic() > self._next_upload
        if self._bucket_log and not self._is_uploaded and is_due:
            self._bucket_log.bucket.write(FILE, self._path)
            self._is_uploaded = True
            self._next_upload = time.monotonic() + _UPLOAD_SECONDS

    def _save_if_due(self, is_urgent: bool) -> None:
        start = time.monotonic()
        revision = self._changes.revision
        if revision == self._saved or not (is_urgent or start > self._rest_until):
            return
        try:
            # Also without changes, the time spares a start the reading of many older files.
            if revision or len(log_files(self._path.parent)) > _FEW_FILES:
                self._save()
                self._is_uploaded = False
            self._saved = revision
        finally:
            self._rest_until = time.monotonic() + _REST * (time.monotonic() - start)

    def _save(self) -> None:
        with replacing(self._path) as draft, draft.open("wb") as file:
            file.write(to_json({"format_version": FORMAT_VERSION, "until": self._until}))
            file.writelines(b"\n" + to_json(rows) for rows in self._changes.pages())
        for draft in self._path.parent.glob(f".*.{FILE}"):  # of a process that was killed
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _HOUR:
                    draft.unlink()

    def _read_file(self) -> float:
        """Returns the time up to which it has all changes."""
        try:
            with self._path.open("rb") as file:
                head = from_json(file.readline())
                self._is_of_newer_release = head["format_version"] > FORMAT_VERSION
                if self._is_of_newer_release:
                    return 0.0
                for line in file:
                    self._changes.recover(from_json(line))
            return head["until"]
        except (ValueError, KeyError, TypeError):
            _log.warning("%s is damaged, and is made anew from the store and the log.", self._path)
            return 0.0

    def _read_log(self) -> None:
        since = datetime.fromtimestamp(max(self._until - SETTLE_SECONDS, 0), UTC)
        for path in log_files(self._path.parent, since):
            source = Source(url=fetched(path))
            try:
                with source.open() as file:
                    lines = [line for line in file if b'"type":"items"' in line[:64]]
            except (ClickrankError, OSError, EOFError):
                continue  # it has expired since it was listed, or training tells of it
            for line in lines:
                if isinstance(record := as_record(line, source), ItemChanges):
                    self._changes.recover(rows_of(record))
