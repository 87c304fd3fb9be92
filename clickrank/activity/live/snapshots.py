"""The folder of a store's snapshots, which the workers and the versions of a model share."""

import gc
import os
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from clickrank.activity.live.snapshot_file import Progress, write_snapshot
from clickrank.activity.state.update import State

SUFFIX = ".snapshot"
KEPT_PER_VERSION = 2
KEPT_VERSIONS = 3
WRITE_SECONDS = 600
_MAX_DESCRIPTOR = 1 << 20


class SnapshotName(NamedTuple):
    written: int
    """In microseconds since 1970."""
    layout: str
    """Versions that read events alike have the same, and can take over each other's state."""
    version: str
    position: int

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
                written, layout, version, position = path.stem.split("-")
                names.append(SnapshotName(int(written), layout, version, int(position)))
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
                with lock:
                    state, progress = current()
                    name = SnapshotName(time.time_ns() // 1_000, layout, version, progress.position)
                    wait = _in_a_copy_of_this_process(
                        lambda: write_snapshot(self.path(name), state, progress)
                    )
                wait()
                self._remove_old()
        except Timeout:
            return False
        return True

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
