"""Local files: the workdir, and replacing a file so that no reader sees a part of it."""

import ctypes
import errno
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clickrank.util.errors import ClickrankError

_AT_FDCWD = -100
_EXCHANGE = 2
_ASIDE = ".aside"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the file's place unless there is an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def exchange(first: Path, second: Path) -> None:
    """Of two folders, in one step where the system and the file system can do that."""
    library = None if sys.platform == "win32" else ctypes.CDLL(None)
    paths = os.fsencode(first), os.fsencode(second)
    linux = getattr(library, "renameat2", None)
    if linux and linux(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _EXCHANGE) == 0:
        return
    macos = getattr(library, "renamex_np", None)
    if macos and macos(*paths, _EXCHANGE) == 0:
        return
    aside = second.rename(second.with_name(f".{second.name}{_ASIDE}"))
    first.rename(second)
    aside.rename(first)


def mend_exchanges(folder: Path) -> None:
    """Undoes or ends each `exchange` there that took several steps, and was killed."""
    for aside in folder.glob(f".*{_ASIDE}"):
        original = aside.with_name(aside.name[1:].removesuffix(_ASIDE))
        if original.exists():
            shutil.rmtree(aside)
        else:
            aside.rename(original)


def flush(folder: Path) -> None:
    """Onto the disk, so that a power cut cannot leave a pointer to empty files."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def stamp_of(path: Path) -> object:
    """It differs once the file has been replaced. None if there is no file."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def workdir_path(given: str | Path | None) -> Path:
    given = given or os.environ.get("CLICKRANK_WORKDIR") or ".clickrank"
    if "://" in str(given):
        raise ClickrankError(
            f"The workdir must be a folder of this machine, not {given}. To keep the models in a "
            "bucket, name that with --registry or CLICKRANK_REGISTRY."
        )
    return Path(given).expanduser().resolve()


def open_workdir(given: str | Path | None) -> Path:
    workdir = workdir_path(given)
    try:
        workdir.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise ClickrankError(f"Cannot use {workdir} as the workdir: {error.strerror}.") from None
    return workdir


@contextmanager
def full_disk_explained(workdir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) and "No space left" not in str(error):
            raise
        raise ClickrankError(
            f"The disk that holds {workdir} is full. The current model is intact. "
            "Free some space, for example with `clickrank prune --days 0`, and run again."
        ) from None
