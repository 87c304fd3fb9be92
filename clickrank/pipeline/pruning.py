"""Removing old cache entries, but none that a running flow has asked for."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clickrank.io.artifact import Artifact


@contextmanager
def lease(cache: Path) -> Iterator[Callable[[Artifact], None]]:
    """Yields a function that marks an entry as in use, until this ends or its process dies."""
    path = cache / "leases" / uuid.uuid4().hex
    path.parent.mkdir(parents=True, exist_ok=True)

    def hold(artifact: Artifact) -> None:
        with path.open("a") as file:
            file.write(f"{artifact.path.name}\n")
        with suppress(FileNotFoundError):
            os.utime(artifact.path)

    with FileLock(path.with_suffix(".lock")):
        try:
            yield hold
        finally:
            path.unlink(missing_ok=True)
            path.with_suffix(".lock").unlink(missing_ok=True)


def prune_cache(cache: Path, days: float) -> tuple[int, int]:
    """Removes what has not been used for `days`. Returns the number of entries and of bytes."""
    oldest, sizes = time.time() - days * 86_400, []
    for path in cache.glob("*-*"):
        is_draft = path.name.endswith(".draft")
        entry = Artifact(path=cache / path.name.removeprefix(".").removesuffix(".draft"))
        with suppress(Timeout, FileNotFoundError):
            if not path.is_dir() or (path.stat().st_mtime > oldest and not is_draft):
                continue
            # A run takes its lease before the entry's lock, so this look at the leases is current.
            with (lock := entry.lock()).acquire(blocking=False):
                if entry.path.name not in _in_use(cache):
                    sizes.append(sum(file.stat().st_size for file in path.rglob("*")))
                    shutil.rmtree(path)
                    (cache / "results" / path.name).unlink(missing_ok=True)
                    Path(lock.lock_file).unlink(missing_ok=True)
    return len(sizes), sum(sizes)


def _in_use(cache: Path) -> set[str]:
    names = set()
    for path in (p for p in cache.glob("leases/*") if not p.suffix):
        try:
            with FileLock(path.with_suffix(".lock"), blocking=False):  # its run has died
                path.unlink(missing_ok=True)
                path.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            with suppress(FileNotFoundError):
                names.update(path.read_text().split())
    return names
