"""The folder for the cache and the models."""

import os
from pathlib import Path

from clickrank.errors import ClickrankError


def workdir_path(given: str | Path | None) -> Path:
    return Path(given or os.environ.get("CLICKRANK_WORKDIR") or ".clickrank").expanduser().resolve()


def open_workdir(given: str | Path | None) -> Path:
    workdir = workdir_path(given)
    try:
        workdir.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise ClickrankError(f"Cannot use {workdir} as the workdir: {error.strerror}.") from None
    return workdir
