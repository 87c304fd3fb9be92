"""Handing freed memory back to the system."""

import ctypes
import sys
from contextlib import suppress

import pyarrow as pa


def release_freed_memory() -> None:
    """Allocators keep what each thread has freed, so one stage's peak would add to the next's."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
