"""Where the work on parts runs, and handing back the memory that it has freed."""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol, TypeVar

import joblib
import pyarrow as pa

from clickrank.util.progress import counted

T = TypeVar("T")
R = TypeVar("R")
MAX_THREADS = 8  # each holds a part in memory
_thread = threading.local()


class Workers(Protocol):
    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order. Only a few items and results are in memory at a time."""


class Threads:
    """Threads of this process. Arrow and numpy release the GIL while they work."""

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if vars(_thread).get("is_worker"):  # the outer pool already uses every core
            yield from map(function, items)
            return
        yield from counted(self._in_threads(function, items), items)

    def _in_threads(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        threads, pending = min(joblib.cpu_count(), MAX_THREADS), deque[Future[R]]()
        with ThreadPoolExecutor(threads, initializer=mark_as_worker) as pool:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def respect_cpu_limit() -> None:
    """Arrow counts the machine's cores. XGBoost and joblib go by a container's limit too."""
    pa.set_cpu_count(min(pa.cpu_count(), joblib.cpu_count()))


def mark_as_worker() -> None:
    _thread.is_worker = True


def release_freed_memory() -> None:
    """Allocators keep what each thread has freed, so one stage's peak would add to the next's."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
