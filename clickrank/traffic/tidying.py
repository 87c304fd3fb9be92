"""Compressing the finished files of the service's log, and deleting the old ones."""

import gzip
import os
import re
import shutil
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from clickrank.config.traffic import SUFFIX
from clickrank.io.log_files import DRAFT, GZIP
from clickrank.traffic.log_lock import try_lock

SETTLE_SECONDS = 120
"""After a file's hour, for writers that take no lock: earlier releases, and other machines."""
_HOUR = 3_600
_DAY = 86_400
_STEP_BYTES = 1 << 18
_LEVEL = 4
_OWN_NAME = re.compile(rf"\.?((\d{{8}}T\d\d)\d{{10}}-[0-9a-f]{{8}}{re.escape(SUFFIX)})(.*)")


def tidy_log(
    folder: str | Path, days: float | None = None, stop: threading.Event | None = None
) -> None:
    """Compresses the files of past hours, and deletes those whose hour ended over `days` ago.

    Any number of processes may call it at once. It returns soon after `stop` is set. An OSError is
    raised once every other file has had its turn.
    """
    failure = None
    for path, hour_end in _own_files(Path(folder)):
        age = time.time() - hour_end
        try:
            if age < SETTLE_SECONDS or (stop and stop.is_set()):
                return
            if days is not None and age > days * _DAY:
                _delete(path)
            else:
                _compress(path, stop)
        except FileNotFoundError:
            continue  # it is compressed already
        except OSError as error:
            failure = failure or error
    if failure:
        raise failure


def _own_files(folder: Path) -> list[tuple[Path, float]]:
    """Each file's plain name and the end of its hour, oldest first, since deleting makes room."""
    found = {}
    for path in folder.glob(f"*{SUFFIX}*"):
        match = _OWN_NAME.fullmatch(path.name)
        endings = (DRAFT,) if path.name.startswith(".") else ("", GZIP)
        if match and match[3] in endings and not path.is_symlink():
            with suppress(ValueError):
                hour = datetime.strptime(match[2], "%Y%m%dT%H").replace(tzinfo=UTC)
                found[folder / match[1]] = hour.timestamp() + _HOUR
    return sorted(found.items())


def _delete(path: Path) -> None:
    for each in (path, _draft(path), _compressed(path)):
        each.unlink(missing_ok=True)


def _compress(path: Path, stop: threading.Event | None) -> None:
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
