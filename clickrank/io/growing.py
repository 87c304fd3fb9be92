"""A file of JSON lines that its writer may still be adding to."""

import os
import time
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from clickrank.config.traffic import SUFFIX
from clickrank.io.remote import explained
from clickrank.io.sources import Source

_BLOCK = 2**16
_QUOTED_BYTES = 1_000
_WRITE_SECONDS = 0.2


def as_it_stands(source: Source) -> Source:
    """Limited to the lines that are complete now, so that its writer may go on."""
    if "://" in source.url or not source.url.endswith(SUFFIX):
        return source
    with explained("read", source.url), Path(source.url).open("rb") as file:
        status = os.fstat(file.fileno())
        length, tail = status.st_size, b""
        while length and b"\n" not in tail:
            start = file.seek(max(length - _BLOCK, 0))
            length, tail = start, file.read(length - start) + tail
        complete, newline, tail = tail.rpartition(b"\n")
        length += len(complete + newline)
        if as_object(tail):  # only its line end is missing
            length, tail = length + len(tail), b""
        if tail and abs(time.time() - status.st_mtime) < 1:
            time.sleep(_WRITE_SECONDS)  # a line that is still being written is not damaged
            tail = tail if os.fstat(file.fileno()).st_size == status.st_size else b""
    unfinished = tail[:_QUOTED_BYTES].decode(errors="replace").strip()
    return source.model_copy(update={"length": length, "unfinished": unfinished})


def as_object(line: bytes) -> dict[str, Any]:
    try:
        found = from_json(line)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
