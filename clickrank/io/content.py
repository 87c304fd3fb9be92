"""The digest of an input file's content."""

import hashlib
from pathlib import Path

from clickrank.io.remote import explained, locate
from clickrank.util.files import write_text

DIGESTS = "digests"  # the folder of the cache that remembers them


def content_digest(url: str, memory: Path) -> str:
    """Remembered in `memory` by size, times and inode, or by ETag, so a file is read once."""
    filesystem, path = locate(url)
    with explained("read", url):
        if "://" in url:
            stamp = filesystem.ukey(path)
        else:
            stat = Path(path).stat()
            stamp = f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}-{stat.st_ino}"
    note = memory / hashlib.sha256(url.encode(errors="surrogateescape")).hexdigest()
    remembered, _, content = (note.read_text() if note.exists() else "").partition(" ")
    if remembered != stamp or len(content) != 64:
        with explained("read", url), filesystem.open(path, "rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        write_text(note, f"{stamp} {content}")
    return content
