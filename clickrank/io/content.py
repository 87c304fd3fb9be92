"""The digest of an input file's content."""

import hashlib
import sys
from functools import partial
from pathlib import Path
from typing import IO

from clickrank.config.traffic import SUFFIX
from clickrank.io.log_files import stored_name
from clickrank.io.remote import explained, locate
from clickrank.io.sources import Source
from clickrank.util.files import write_text

DIGESTS = "digests"  # the folder of the cache that remembers them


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
    note = memory / hashlib.sha256(url.encode(errors="surrogateescape")).hexdigest()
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
