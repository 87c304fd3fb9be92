"""The digest of an input file's content."""

import hashlib
import sys
from pathlib import Path
from typing import IO

from clickrank.io.remote import explained, locate
from clickrank.util.files import write_text

DIGESTS = "digests"  # the folder of the cache that remembers them


def content_digest(url: str, memory: Path, length: int | None = None) -> str:
    """Remembered in `memory` by size, times and inode, or by ETag, so a file is read once.

    With `length`, it is the digest of that many bytes.
    """
    filesystem, path = locate(url)
    with explained("read", url):
        if "://" in url:
            stamp = filesystem.ukey(path)
        else:
            stat = Path(path).stat()
            stamp = f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}-{stat.st_ino}-{length}"
    note = memory / hashlib.sha256(url.encode(errors="surrogateescape")).hexdigest()
    remembered, _, content = (note.read_text() if note.exists() else "").partition(" ")
    if remembered != stamp or len(content) != 64:
        with explained("read", url), filesystem.open(path, "rb") as file:
            content = _digest(file, length)
        write_text(note, f"{stamp} {content}")
    return content


def _digest(file: IO[bytes], length: int | None) -> str:
    digest, left = hashlib.sha256(), sys.maxsize if length is None else length
    while block := file.read(min(left, 2**20)):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest()
