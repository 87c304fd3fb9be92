"""What an input file holds now: its length, if it may still grow, and its digest."""

import hashlib
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from clickrank.config.formats import SUFFIX
from clickrank.io.remote import explained, locate
from clickrank.io.sources import GZIP, Source, stored_name
from clickrank.util.files import write_text

DIGESTS = "digests"  # the folder of the cache that remembers them
_BLOCK = 2**16
_WRITE_SECONDS = 0.2


def content_digest(url: str, memory: Path, length: int | None = None) -> str:
    """Remembered in `memory` by size, times and inode, or by ETag, so a file is read once.

    With `length`, it is the digest of that many bytes. Compressing a file of the service's log
    does not change its digest.
    """
    filesystem, path = locate(url)
    with explained("read", url):
        try:
            stamp = _stamp(url, length)
        except FileNotFoundError:  # it may have been compressed just now
            stamp = _stamp(url, length)
    note = memory / hashlib.sha256(os.fsencode(url)).hexdigest()
    remembered, _, content = (note.read_text() if note.exists() else "").partition(" ")
    if remembered != stamp or len(content) != 64:
        opened = Source(url=url).open if url.endswith(SUFFIX) else partial(filesystem.open, path)
        with explained("read", url), opened() as file:
            content = _digest(file, length)
        write_text(note, f"{stamp} {content}")
    return content


def _stamp(url: str, length: int | None) -> str:
    filesystem, path = locate(url)
    path = stored_name(filesystem, path)
    if "://" in url:
        return str(filesystem.ukey(path))
    stat = Path(path).stat()
    return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}-{stat.st_ino}-{length}"


def _digest(file: IO[bytes], length: int | None) -> str:
    digest, left = hashlib.sha256(), sys.maxsize if length is None else length
    while block := file.read(min(left, 2**20)):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest()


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
        value = from_json(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
