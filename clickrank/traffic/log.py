"""The folder that the service logs its traffic to, a record per line. See docs/formats.md."""

import errno
import gzip
import io
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, NamedTuple
from uuid import uuid4

from clickrank.config import Dialect
from clickrank.config.formats import ERASURES, SUFFIX, is_traffic
from clickrank.io.content import as_it_stands, as_object
from clickrank.io.context import ReadContext, Rejection
from clickrank.io.sources import DRAFT, GZIP, Source, plain_names
from clickrank.traffic.bucket_log import BucketLog
from clickrank.traffic.records import (
    FORMAT_VERSION,
    LOGGED,
    RECORD,
    Answer,
    ItemChanges,
    Record,
    arrival,
)
from clickrank.util.errors import ClickrankError

if sys.platform != "win32":
    import fcntl
MAX_FILE_BYTES = 256 * 2**20
COMPRESSION = 6
"""About how many times smaller a compressed file is."""
_DATED = re.compile(r"\d{8}T\d\d")
_OF_ITEMS = re.compile(rb'"type": ?"items"')
_OF_ANSWER = re.compile(rb'"type": ?"answer"')
_LATER_PAGE = re.compile(rb'"offset": ?[1-9]\d*, ?"later"')
_DAMAGED = "not a record of the service; the line may be cut off"
SETTLE_SECONDS = 120
"""After a file's hour, for writers that take no lock: earlier releases, and other machines."""
_HOUR = 3_600
_DAY = 86_400
_STEP_BYTES = 1 << 18
_LEVEL = 4
_OWN_NAME = re.compile(rf"\.?((\d{{8}}T\d\d)\d{{10}}-[0-9a-f]{{8}}{re.escape(SUFFIX)})(.*)")
_REWRITTEN = re.compile(r"\.[0-9a-f]{8}\.(.+)")


def try_lock(file: IO[bytes]) -> bool:
    """It does not wait. Where there are no such locks, it raises OSError."""
    if sys.platform == "win32":
        raise OSError(errno.ENOLCK, "Files cannot be locked on this system")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(file: IO[bytes]) -> None:
    if sys.platform != "win32" and not file.closed:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


class LogWriter:
    """Appends to a file of its own, and starts another each hour or when that is large."""

    def __init__(self, folder: str | Path, max_file_bytes: int = MAX_FILE_BYTES) -> None:
        self.folder, self.max_file_bytes = Path(folder), max_file_bytes
        self._lock = threading.Lock()
        self._file: io.FileIO | None = None
        self._hour_and_process = (0.0, 0)
        self._id = ""
        self._began = datetime.fromtimestamp(0, UTC)

    def append(self, record: Record | bytes) -> None:
        """Takes a record, or its JSON on one line.

        Once it returns, the record outlives the process. After an OSError it is not logged.
        """
        data = record if isinstance(record, bytes) else RECORD.dump_json(record)
        line = data + b"\n"
        with self._lock:
            file = self._locked_file()
            start, rest = file.tell(), memoryview(line)
            try:
                while rest:  # a disk that fills up takes a part, and then gives its error
                    rest = rest[file.write(rest) :]
            except OSError:
                self._take_back(file, start)
                raise
            finally:
                unlock(file)

    def close(self) -> None:
        with self._lock:
            self._close()

    def _locked_file(self) -> io.FileIO:
        """The lock keeps `tidy_log` from the file, however long this process is paused."""
        now, file = datetime.now(UTC), self._file
        hour_and_process = now.timestamp() // 3_600, os.getpid()
        if file and hour_and_process == self._hour_and_process and _claim(file):
            status = os.fstat(file.fileno())
            if status.st_nlink and status.st_size < self.max_file_bytes:
                return file
        self._close()
        self.folder.mkdir(parents=True, exist_ok=True)
        if hour_and_process != self._hour_and_process:
            self._id, self._began = uuid4().hex[:8], now
        # The names of one id are in the order of their files, also if the clock steps back.
        self._began = max(now, self._began + timedelta(microseconds=1))
        name = f"{self._began:%Y%m%dT%H%M%S%f}-{self._id}{SUFFIX}"
        self._file, self._hour_and_process = io.FileIO(self.folder / name, "xb"), hour_and_process
        _claim(self._file)
        return self._file

    def _take_back(self, file: io.FileIO, start: int) -> None:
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


def _claim(file: io.FileIO) -> bool:
    """Returns False if the file is being compressed."""
    try:
        return try_lock(file)
    except OSError:
        return True  # on a file system without locks, `tidy_log` compresses nothing


def log_folder(location: str | Path, workdir: Path) -> Path:
    """For a bucket, the folder that stands for it. That is as of the last `refresh_log`."""
    if "://" in str(location):
        return BucketLog.folder_for(str(location), workdir)
    return Path(location).expanduser().resolve()


def refresh_log(folders: Iterable[Path]) -> None:
    for log in filter(None, map(BucketLog.behind, folders)):
        log.refresh()


def fetched(path: str) -> str:
    """One of `log_files`, ready to be opened."""
    if log := BucketLog.behind(path):
        log.fetch(path)
    return path


class Stored(NamedTuple):
    stamp: tuple[int, int]
    """A number that changes if the file is replaced, and its size."""
    is_compressed: bool

    @property
    def size(self) -> int:
        return self.stamp[1]


def stored(path: str) -> Stored | None:
    """Of one of `log_files`. None if it is gone."""
    if log := BucketLog.behind(path):
        return Stored(stamp, True) if (stamp := log.stamp(path)) else None
    for ending in (GZIP, "", GZIP):  # it may be compressed between two looks
        with suppress(FileNotFoundError):
            status = Path(path + ending).stat()
            return Stored((status.st_ino, status.st_size), bool(ending))
    return None


def lines_of(paths: Iterable[str]) -> Iterator[bytes]:
    for path in sorted(paths):
        with Source(url=fetched(path)).open() as lines:
            yield from lines


def read_log(
    folder: str | Path, since: datetime | None = None
) -> Iterator[Record | ItemChanges | Rejection]:
    """File by file, so not in time order. A file's damaged lines come after its records."""
    for path in sorted(log_files(Path(folder), since)):
        yield from read_file(path)


def read_file(path: str) -> Iterator[Record | ItemChanges | Rejection]:
    context = ReadContext(as_it_stands(Source(url=fetched(path))), Dialect(), 0)
    try:
        yield from (record for _, record in numbered_records(context))
    except ClickrankError:
        if stored(path):
            raise
        return  # it has grown too old to keep since it was listed
    yield from context.rejections


def read_item_changes(folder: Path) -> Iterator[ItemChanges]:
    """Far quicker than `read_log`, since it parses no other line."""
    for path in sorted(log_files(folder)):
        source = Source(url=fetched(path))
        with suppress(FileNotFoundError), source.open() as file:
            records = (as_record(line, source) for line in file if _OF_ITEMS.search(line))
            yield from (record for record in records if isinstance(record, ItemChanges))


def count_searches(path: str) -> int:
    """The file's first pages, without parsing them."""
    lines = lines_of([path])
    return sum(bool(_OF_ANSWER.search(line) and not _LATER_PAGE.search(line)) for line in lines)


def log_files(folder: Path, since: datetime | None = None) -> list[str]:
    """With `since`, without those whose name says that their hour had ended by then."""
    if log := BucketLog.behind(folder):
        paths = [folder / name for name in log.files]
    else:
        # One listing may miss both names of a file that is compressed meanwhile, and two cannot.
        paths = [path for _ in range(2) for path in folder.rglob(f"*{SUFFIX}*")]
    visible = (path for path in paths if not path.name.startswith(".") and path.name != ERASURES)
    first = f"{since.astimezone(UTC):%Y%m%dT%H}" if since else ""
    wanted = (path for path in visible if not _DATED.match(path.name) or path.name >= first)
    return plain_names(str(path) for path in wanted if is_traffic(path.name))


def latest_files(folders: Sequence[Path], most_bytes: int) -> tuple[list[str], float, bool]:
    """As many as fit; the time at which these begin, or 0 if all fit; and whether all fit."""
    paths = [path for folder in folders for path in log_files(folder)]
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: Path(path).name, reverse=True):
        if file := stored(path):
            most_bytes -= file.size * (COMPRESSION if file.is_compressed else 1)
        if most_bytes < 0:
            first = next(read_file(kept[-1]), None) if kept else None
            return kept, arrival(first) if isinstance(first, Record | ItemChanges) else 0.0, False
        kept.append(path)
    return kept, 0.0, True


def numbered_records(context: ReadContext) -> Iterator[tuple[int, Record | ItemChanges]]:
    """Lines that are not a record are rejected."""
    source = context.source
    left = sys.maxsize if source.length is None else source.length
    with source.open() as file:
        for number, line in enumerate(file, 1):
            if left <= 0:
                break
            if record := as_record(line[:left], source):
                yield number, record
            elif text := line[:left].decode(errors="replace").strip():
                context.reject(number, _DAMAGED, text)
            left -= len(line)


def as_record(line: bytes, source: Source) -> Record | ItemChanges | None:
    try:
        # Line by line, since a kill may cut one off within a character.
        record = LOGGED.validate_json(line.decode("utf-8-sig"))
    except ValueError:
        version = as_object(line).get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ClickrankError(
                f"{source.name} is a log of format {version}, and this clickrank reads up to "
                f"format {FORMAT_VERSION}. Upgrade clickrank."
            ) from None
        return None
    return record if not isinstance(record, Answer) or record.is_aligned else None


def tidy_log(
    folder: str | Path, days: float | None = None, stop: threading.Event | None = None
) -> None:
    """Compresses the files of past hours, and deletes those whose hour ended over `days` ago.

    Any number of processes may call it at once. It returns soon after `stop` is set. An OSError is
    raised once every other file has had its turn.
    """
    remove_drafts(Path(folder))
    failure = None
    for path, hour_end in _own_files(Path(folder)):
        age = time.time() - hour_end
        try:
            if age < SETTLE_SECONDS or (stop and stop.is_set()):
                return
            if days is not None and age > days * _DAY:
                _delete(path)
            else:
                compress(path, stop)
        except FileNotFoundError:
            continue  # it is compressed already
        except OSError as error:
            failure = failure or error
    if failure:
        raise failure


def remove_drafts(folder: Path) -> None:
    """Those of a `scrub` that was killed. One that runs holds the lock of the draft's file."""
    for draft in folder.rglob(f".*{SUFFIX}*"):
        if match := _REWRITTEN.fullmatch(draft.name):
            with suppress(FileNotFoundError), draft.with_name(match[1]).open("rb+") as file:
                if not try_lock(file):
                    continue
                draft.unlink()
            draft.unlink(missing_ok=True)


def _own_files(folder: Path) -> list[tuple[Path, float]]:
    """Each file's plain name and the end of its hour, oldest first, since deleting makes room."""
    ends = {}
    for path in folder.glob(f"*{SUFFIX}*"):
        match = _OWN_NAME.fullmatch(path.name)
        endings = (DRAFT,) if path.name.startswith(".") else ("", GZIP)
        if match and match[3] in endings and not path.is_symlink():
            with suppress(ValueError):
                hour = datetime.strptime(match[2], "%Y%m%dT%H").replace(tzinfo=UTC)
                ends[folder / match[1]] = hour.timestamp() + _HOUR
    return sorted(ends.items())


def _delete(path: Path) -> None:
    for each in (path, _draft(path), _compressed(path)):
        each.unlink(missing_ok=True)


def compress(path: Path, stop: threading.Event | None = None) -> None:
    """After a kill at any point the plain file is whole or gone, and the next call starts over."""
    with path.open("rb+") as plain:  # over NFS, only a file open for writing can be locked
        if not try_lock(plain):
            return  # another process is compressing it, or a writer is in the middle of a line
        if not path.exists():
            return  # another process finished between our opening and locking it
        draft = _draft(path)
        try:
            if _write_draft(plain, draft, stop):
                shutil.copystat(path, draft)
                draft.replace(_compressed(path))
                _sync(path.parent)  # so that a power cut cannot undo the rename and keep the unlink
                path.unlink()
        finally:
            draft.unlink(missing_ok=True)


def _write_draft(plain: IO[bytes], draft: Path, stop: threading.Event | None) -> bool:
    """Returns whether it is complete. zlib releases the GIL for each step."""
    with draft.open("wb") as file, gzip.GzipFile("", "wb", _LEVEL, file, mtime=0) as compressed:
        while block := plain.read(_STEP_BYTES):
            if stop and stop.is_set():
                return False
            compressed.write(block)
    _sync(draft)
    return True


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _compressed(path: Path) -> Path:
    return path.with_name(path.name + GZIP)


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}{DRAFT}")
