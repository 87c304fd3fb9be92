"""Rewriting the service's log without the users who were erased."""

import gzip
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from clickrank.io.log_files import GZIP
from clickrank.io.sources import Source
from clickrank.traffic.erasing import Eraser
from clickrank.traffic.erasures import latest_by_key, read_erasures
from clickrank.traffic.log import log_files
from clickrank.traffic.log_lock import try_lock
from clickrank.util.errors import ClickrankError
from clickrank.util.files import replacing

LOCK_SECONDS = 60


class Scrubbed(NamedTuple):
    users: int
    records: int
    files: int


def scrub_log(folder: Path, user_column: str, search_column: str | None) -> Scrubbed:
    """The service may be running. A kill leaves each file as it was, or rewritten."""
    users = read_erasures(folder)
    columns = {user.column or user_column for user in users}
    erasers = [
        Eraser(
            latest_by_key(u for u in users if (u.column or user_column) == name),
            name,
            search_column,
        )
        for name in columns
    ]
    paths = sorted(log_files(folder)) if users else []
    # A first pass finds their searches, since a click may lie in a file before its search's.
    for path in paths:
        _n_changed(path, erasers)
    changed = {path: count for path in paths if (count := _n_changed(path, erasers))}
    # Clicks go before their search, as far as the files allow: a second run finds them through it.
    for path in reversed(changed):
        _rewrite(Path(path), erasers)
    return Scrubbed(len({user.key for user in users}), sum(changed.values()), len(changed))


def _n_changed(path: str, erasers: list[Eraser]) -> int:
    with Source(url=path).open() as lines:
        return sum(_kept(line, erasers) != line for line in lines)


def _kept(line: bytes, erasers: list[Eraser]) -> bytes:
    kept = record = line.strip()
    for eraser in erasers:
        kept = eraser.without_user(kept)
    if kept == record:
        return line
    return kept and kept + b"\n"


def _rewrite(path: Path, erasers: list[Eraser]) -> None:
    """A writer whose file is locked or replaced starts a new one."""
    with _locked(path) as (stored, file), replacing(stored) as draft:
        if stored == path:
            with draft.open("wb") as target:
                target.writelines(_kept(line, erasers) for line in file)
        else:
            with gzip.open(file) as lines, gzip.open(draft, "wb") as compressed:
                compressed.writelines(_kept(line, erasers) for line in lines)
            path.unlink(missing_ok=True)  # a copy that a kill has left


@contextmanager
def _locked(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """The file under the name that it has now, since it may be compressed at any time."""
    compressed = path.with_name(path.name + GZIP)
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        stored = compressed if compressed.exists() else path
        with stored.open("rb+") as file:
            if try_lock(file) and stored.exists():
                yield stored, file
                return
        time.sleep(0.01)
    raise ClickrankError(f"{path} stayed locked for {LOCK_SECONDS} s. Try again.")
