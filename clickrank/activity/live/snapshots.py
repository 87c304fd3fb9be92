"""Snapshots: a state and its place in the journal as one file, and the folder that holds them."""

import gc
import mmap
import os
import signal
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel

from clickrank.activity.state.update import State
from clickrank.util.files import replacing

FORMAT_VERSION = 2
"""Version 1 has no `last_erasure`, which is then 0."""
_BLOCK = 1 << 20
_PAGE = 4_096
_HEADER_BYTES = 4 * _PAGE
_CHECK_BYTES = 8
SUFFIX = ".snapshot"
KEPT_PER_VERSION = 2
KEPT_VERSIONS = 3
WRITE_SECONDS = 600
_MAX_DESCRIPTOR = 1 << 20


class Progress(BaseModel):
    """How far a state has followed the journal."""

    journal: str | None = None
    """Its identity."""
    position: int = 0
    history_end: float
    """Of the bundle whose history the state grew from."""
    last_erasure: int = 0
    """The position of the last one that the state has applied."""
    votes: list[float] = []
    n_unreadable: int = 0
    gap: str | None = None
    """Set if traffic was lost before the state could apply it."""


class Header(BaseModel):
    format_version: int = FORMAT_VERSION
    progress: Progress
    lengths: list[int]
    """Of the state's arrays."""
    checksum: int
    """Of their bytes."""


class DamagedSnapshotError(Exception):
    pass


def write_snapshot(path: Path, state: State, progress: Progress) -> None:
    """Blocks of zeros, which are room that is not used yet, are left as holes."""
    arrays = list(_arrays(state))
    with replacing(path) as draft, draft.open("wb") as file:
        file.seek(_HEADER_BYTES)
        for array in arrays:
            data = array.reshape(-1).view(np.uint8)
            for start in range(0, len(data), _BLOCK):
                _write_block(file, data[start : start + _BLOCK])
            file.seek(-len(data) % _PAGE, 1)
        file.truncate()
        lengths = [len(array) for array in arrays]
        header = Header(progress=progress, lengths=lengths, checksum=_checksum(arrays))
        text = header.model_dump_json().encode().ljust(_HEADER_BYTES - _CHECK_BYTES)
        file.seek(0)
        file.write(text + _check_of(text))


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        text = file.read(_HEADER_BYTES - _CHECK_BYTES)
        if file.read(_CHECK_BYTES) != _check_of(text):
            raise DamagedSnapshotError("its header is damaged")
    version = _Version.model_validate_json(text).format_version
    if version > FORMAT_VERSION:
        raise DamagedSnapshotError(f"it has format {version}, and needs a newer clickrank")
    return Header.model_validate_json(text)


def read_state(path: Path, header: Header, like: State, is_mapped: bool) -> State:
    """With the types and the settings of `like`.

    A mapped state is ready at once, and workers share its pages until they change them.
    """
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    arrays = []
    offset = _HEADER_BYTES
    for model, length in zip(_arrays(like), header.lengths, strict=True):
        try:
            array = np.ndarray((length, *model.shape[1:]), model.dtype, data, offset)
        except (TypeError, ValueError):
            raise DamagedSnapshotError("it is cut off") from None
        arrays.append(array if is_mapped else array.copy())
        offset += array.nbytes + -array.nbytes % _PAGE
    if _checksum(arrays) != header.checksum:
        raise DamagedSnapshotError("its checksum is wrong")
    return _with_arrays(like, iter(arrays))


class _Version(BaseModel):
    format_version: int


def _write_block(file: IO[bytes], block: np.ndarray) -> None:
    if block.any():
        file.write(block.data)
    else:
        file.seek(len(block), 1)


def _check_of(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def _checksum(arrays: list[np.ndarray]) -> int:
    """The CRC of the sums of each page's words, which is several times faster than of the bytes."""
    checksum = 0
    for array in arrays:
        data = array.reshape(-1).view(np.uint8)
        whole = len(data) - len(data) % _PAGE
        sums = data[:whole].view(np.uint64).reshape(-1, _PAGE // 8).sum(axis=1)
        checksum = zlib.crc32(sums.tobytes() + data[whole:].tobytes(), checksum)
    return checksum


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for member in value:
            yield from _arrays(member)


def _with_arrays(value: Any, arrays: Iterator[np.ndarray]) -> Any:
    if isinstance(value, tuple):
        return type(value)(*[_with_arrays(member, arrays) for member in value])
    return next(arrays) if isinstance(value, np.ndarray) else value


class SnapshotName(NamedTuple):
    written: int
    """In microseconds since 1970."""
    layout: str
    """Versions that read events alike have the same, and can take over each other's state."""
    version: str
    position: int

    @classmethod
    def parsed(cls, name: str) -> "SnapshotName":
        written, layout, version, position = name.removesuffix(SUFFIX).split("-")
        return cls(int(written), layout, version, int(position))

    def __str__(self) -> str:
        return "-".join(map(str, self)) + SUFFIX


class Snapshots:
    def __init__(self, folder: Path, is_local: bool = True):
        self.folder = folder
        self.is_local = is_local
        """Whether no other machine deletes its files, so that it is safe to map them."""

    def names(self) -> list[SnapshotName]:
        """The newest first."""
        names = []
        for path in self.folder.glob(f"[!.]*{SUFFIX}"):
            with suppress(ValueError):
                names.append(SnapshotName.parsed(path.name))
        return sorted(names, reverse=True)

    def path(self, name: SnapshotName) -> Path:
        return self.folder / str(name)

    def write(
        self,
        layout: str,
        version: str,
        lock: AbstractContextManager[object],
        current: Callable[[], tuple[State, Progress]],
    ) -> bool:
        """Returns False if another process is writing one. The lock is held only for a moment."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                for draft in self.folder.glob(f".*{SUFFIX}"):  # of a writer that was killed
                    draft.unlink()
                # It must count as the newest, even if the clock has stepped back.
                written = max([time.time_ns() // 1_000, *(n.written + 1 for n in self.names())])
                with lock:
                    state, progress = current()
                    name = SnapshotName(written, layout, version, progress.position)
                    wait = _in_a_copy_of_this_process(
                        lambda: write_snapshot(self.path(name), state, progress)
                    )
                wait()
                self._remove_old()
        except Timeout:
            return False
        return True

    def before_erasure(self, progress: Progress) -> list[SnapshotName]:
        """Those that may hold a user whom this state has erased."""

        def is_stale(name: SnapshotName) -> bool:
            try:
                other = read_header(self.path(name)).progress
            except (DamagedSnapshotError, OSError):
                return True
            return other.journal != progress.journal or other.position < progress.last_erasure

        return list(filter(is_stale, self.names())) if progress.last_erasure else []

    def remove(self, is_unwanted: Callable[[SnapshotName], bool]) -> None:
        for name in filter(is_unwanted, self.names()):
            self.path(name).unlink(missing_ok=True)

    def _remove_old(self) -> None:
        by_version: dict[str, list[SnapshotName]] = {}
        for name in self.names():
            by_version.setdefault(name.version, []).append(name)
        versions = list(by_version.values())[:KEPT_VERSIONS]
        kept = {name for names in versions for name in names[:KEPT_PER_VERSION]}
        self.remove(lambda name: name not in kept)


def _in_a_copy_of_this_process(work: Callable[[], None]) -> Callable[[], None]:
    """A forked child sees memory as it is now, while this process goes on changing it.

    Returns a function that waits for the work, and raises OSError if it failed.
    """
    if not hasattr(os, "fork"):
        work()
        return lambda: None
    with warnings.catch_warnings():
        # Python warns of locks that other threads hold. The child takes none: it writes one file.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        status = 255
        try:
            gc.disable()  # finalisers would act on the parent's connections
            signal.set_wakeup_fd(-1)
            os.closerange(0, _MAX_DESCRIPTOR)  # or it would hold the port after the parent's death
            os.nice(10)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(WRITE_SECONDS)
            work()
            status = 0
        except OSError as error:
            status = error.errno or status
        finally:
            os._exit(status)

    def wait() -> None:
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise OSError(os.strerror(status) if 0 < status < 255 else "The writer was stopped")

    return wait
