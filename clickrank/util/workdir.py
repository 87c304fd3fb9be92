"""The folder for the cache and the models."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clickrank.util.errors import ClickrankError


def workdir_path(given: str | Path | None) -> Path:
    return Path(given or os.environ.get("CLICKRANK_WORKDIR") or ".clickrank").expanduser().resolve()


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
