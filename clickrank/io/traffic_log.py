"""The folder that the service logs its traffic to, a record per line. See docs/formats.md."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from uuid import uuid4

from pydantic import ValidationError

from clickrank.config import Dialect
from clickrank.io.context import ReadContext
from clickrank.io.sources import Source
from clickrank.io.traffic import RECORD, Record

SUFFIX = ".clickrank.jsonl"
MAX_FILE_BYTES = 256 * 2**20


class LogWriter:
    """Appends to a file of its own, and starts another each hour or when that is large."""

    def __init__(self, folder: str | Path, max_file_bytes: int = MAX_FILE_BYTES) -> None:
        self.folder, self.max_file_bytes = Path(folder), max_file_bytes
        self._lock = threading.Lock()
        self._file: FileIO | None = None
        self._hour_and_process = ("", 0)

    def append(self, record: Record) -> None:
        """Once it returns, the record outlives the process. After an OSError it is not logged."""
        line = RECORD.dump_json(record) + b"\n"
        with self._lock:
            file = self._current()
            start, rest = file.tell(), memoryview(line)
            try:
                while rest:  # a disk that fills up takes a part, and then gives its error
                    rest = rest[file.write(rest) :]
            except OSError:
                self._take_back(file, start)
                raise

    def close(self) -> None:
        with self._lock:
            self._close()

    def _current(self) -> FileIO:
        time, file = datetime.now(UTC), self._file
        hour_and_process = f"{time:%Y%m%dT%H}", os.getpid()
        if file and hour_and_process == self._hour_and_process:
            status = os.fstat(file.fileno())
            if status.st_nlink and status.st_size < self.max_file_bytes:
                return file
        self._close()
        self.folder.mkdir(parents=True, exist_ok=True)
        name = f"{time:%Y%m%dT%H%M%S%f}-{uuid4().hex[:8]}{SUFFIX}"
        self._file, self._hour_and_process = FileIO(self.folder / name, "xb"), hour_and_process
        return self._file

    def _take_back(self, file: FileIO, start: int) -> None:
        """So that the next record does not continue a half-written line."""
        try:
            file.truncate(start)
            file.seek(start)
        except OSError:
            with suppress(OSError):
                self._close()

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


def read_log(folder: str | Path) -> Iterator[Record]:
    """Every whole record, file by file, so those of different processes are not in time order."""
    for path in sorted(Path(folder).rglob(f"*{SUFFIX}*")):
        context = ReadContext(Source(url=str(path)), Dialect(), 0)
        yield from (record for _, record in numbered_records(context))


def numbered_records(context: ReadContext) -> Iterator[tuple[int, Record]]:
    with context.source.open() as file:
        for number, line in enumerate(file, 1):
            try:
                yield number, RECORD.validate_json(line)
            except ValidationError:
                context.reject(number, "not a record", line.decode(errors="replace"))
