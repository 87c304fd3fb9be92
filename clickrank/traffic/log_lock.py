"""The lock that keeps a log file's writer and its compression apart. A kill releases it."""

import errno
import sys
from contextlib import suppress
from typing import IO

if sys.platform != "win32":
    import fcntl


def try_lock(file: IO[bytes]) -> bool:
    """It does not wait. Where there are no such locks, it raises OSError."""
    if sys.platform == "win32":
        raise OSError(errno.ENOLCK, "Files cannot be locked on this system")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(file: IO[bytes]) -> None:
    if sys.platform != "win32" and not file.closed:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)
