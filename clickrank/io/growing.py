"""A file of JSON lines that its writer may still be adding to."""

import os
import time
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from clickrank.config.traffic import SUFFIX
from clickrank.io.log_files import GZIP
from clickrank.io.remote import explained
from clickrank.io.sources import Source

_BLOCK = 2**16
_WRITE_SECONDS = 0.2


def as_it_stands(source: Source) -> Source:
    """Limited to what it holds now, less a line that is being written, so its writer may go on."""
    url = source.url
    if "://" in url or not url.endswith(SUFFIX) or Path(url + GZIP).is_file():
        return source
    with explained("read", url):
        try:
            with Path(url).open("rb") as file:
                return source.model_copy(update={"length": _settled_length(file)})
        except FileNotFoundError:
            return source  # it has just been compressed; if it is gone, reading it will say so


def _settled_length(file: IO[bytes]) -> int:
    status = os.fstat(file.fileno())
    start, tail = status.st_size, b""
    while start and b"\n" not in tail:
        end = start
        start = file.seek(max(end - _BLOCK, 0))
        tail = file.read(end - start) + tail
    last_line = tail.rpartition(b"\n")[2]
    if last_line and not as_object(last_line) and abs(time.time() - status.st_mtime) < 1:
        time.sleep(_WRITE_SECONDS)  # a line that is still being written is not damaged
        if os.fstat(file.fileno()).st_size != status.st_size:
            return start + len(tail) - len(last_line)
    return start + len(tail)


def as_object(line: bytes) -> dict[str, Any]:
    try:
        found = from_json(line)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
