"""A file of the service's log has one name and one content, before and after it is compressed."""

import gzip
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from fsspec import AbstractFileSystem

from clickrank.config.traffic import SUFFIX

GZIP = ".gz"
DRAFT = ".gz.draft"
"""Ends the name of a hidden file while the service compresses into it."""
_DRAFT_NAME = re.compile(rf"(^|/)\.[^/]*{re.escape(SUFFIX + DRAFT)}$")


def plain_name(path: str) -> str:
    """Any other file's name stays as it is."""
    return path.removesuffix(GZIP) if path.endswith(SUFFIX + GZIP) else path


def plain_names(paths: Iterable[str]) -> list[str]:
    """Each file of a listing once, and no draft."""
    return list(dict.fromkeys(plain_name(path) for path in paths if not _DRAFT_NAME.search(path)))


def stored_name(filesystem: AbstractFileSystem, path: str) -> str:
    """Of two, the compressed one: the plain one may be a copy from before the file was complete."""
    is_compressed = path.endswith(SUFFIX) and filesystem.isfile(path + GZIP)
    return path + GZIP if is_compressed else path


def is_stored(filesystem: AbstractFileSystem, path: str) -> bool:
    # In this order, since the compressed file appears before the plain one goes.
    return bool(filesystem.isfile(path)) or stored_name(filesystem, path) != path


@contextmanager
def open_stored(filesystem: AbstractFileSystem, path: str) -> Iterator[IO[Any]]:
    """The bytes of a file, which are decompressed if it has been compressed since it was named."""
    name = stored_name(filesystem, path)
    try:
        file = filesystem.open(name, "rb")
    except FileNotFoundError:
        name = stored_name(filesystem, path)
        file = filesystem.open(name, "rb")
    with file:
        if name == path:
            yield file
        else:
            with gzip.open(file) as content:
                yield content  # type: ignore[misc]
