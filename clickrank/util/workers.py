"""Where the work on parts runs."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

import joblib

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
        threads, pending = min(joblib.cpu_count(), MAX_THREADS), deque[Future[R]]()
        with ThreadPoolExecutor(threads, initializer=mark_as_worker) as pool:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def mark_as_worker() -> None:
    _thread.is_worker = True
