"""The folder in which a machine's log waits for the bucket."""

import gzip
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from clickrank.config.formats import SUFFIX
from clickrank.io.sources import GZIP
from clickrank.traffic.bucket_log import BucketLog, piece_key
from clickrank.traffic.erasures import IdNames, erasers_of, without_erased
from clickrank.traffic.log import compress, lines_of, log_files

UPLOAD_SECONDS = 20
FILE_BYTES = 16 << 20
_LAST_WAIT_SECONDS = 10
_CLOCK_SECONDS = 3_600
"""How far the clock of the machine that dated an erasure may be behind."""


class Spool:
    """The workers of a machine share it, and each uploads for all, also for those that died."""

    def __init__(self, log: BucketLog, most_bytes: int):
        self.folder = log.folder.with_name("spool")
        self.folder.mkdir(exist_ok=True)
        self.is_full = False
        self.why_full = f"The log's spool is full, as {log.bucket.url} has not taken it."
        self._log = log
        self._most_bytes = most_bytes
        self._last_upload = self.folder / ".last-upload"

    def measure(self) -> None:
        size = 0
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        self.is_full = size >= self._most_bytes

    def upload(self, names: IdNames, is_last: bool = False) -> bool:
        """Returns False if another worker is at it. Raises ClickrankError and OSError."""
        try:
            with FileLock(self.folder / ".lock", timeout=_LAST_WAIT_SECONDS if is_last else 0):
                last = self._last_upload.stat().st_mtime if self._last_upload.exists() else 0
                if not is_last and 0 <= time.time() - last < UPLOAD_SECONDS:
                    return True
                self._close_files()
                self._upload(names)
                self._last_upload.touch()
        except Timeout:
            return False
        return True

    def _close_files(self) -> None:
        """A writer whose file has been compressed starts another."""
        for path in self.folder.glob(f"[!.]*{SUFFIX}"):
            deadline = time.monotonic() + 1
            # An empty file's writer may not have locked it yet.
            while path.exists() and path.stat().st_size and time.monotonic() < deadline:
                compress(path)
                time.sleep(0.001)

    def _upload(self, names: IdNames) -> None:
        """A writer's files go in order, since a merged object stands for all earlier ones."""
        if not (paths := sorted(log_files(self.folder))):
            return
        self._log.prepare()
        self._log.refresh_erasures()
        began = datetime.strptime(Path(paths[0]).name[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
        erasers = erasers_of(self._log.folder, names, began.timestamp() - _CLOCK_SECONDS)
        for eraser in erasers:
            eraser.learn(partial(lines_of, paths))
        unfinished = set()
        for path in map(Path, paths):
            moment, writer = path.name.removesuffix(SUFFIX).split("-")
            if path.exists():
                unfinished.add(writer)
            if writer in unfinished:
                continue
            closed = path.with_name(path.name + GZIP)
            content = closed.read_bytes()
            if erasers:
                kept = (without_erased(line, erasers) for line in lines_of([str(path)]))
                content = gzip.compress(b"".join(kept), 4)
            self._log.bucket.write(piece_key(moment[:11], writer, moment[11:]), content)
            closed.unlink()
