"""Where the work on parts runs."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from clickrank.config import Cluster
from clickrank.util.errors import ClickrankError

T = TypeVar("T")
R = TypeVar("R")
MAX_THREADS = 8  # each holds a part in memory


class Workers:
    """Threads of this process. Arrow and numpy do their work outside the interpreter's lock."""

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order. Only a few items and results are in memory at a time."""
        threads = min(os.cpu_count() or 1, MAX_THREADS)
        pending: deque[Future[R]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def open_workers(settings: Cluster) -> AbstractContextManager[Workers]:
    if not settings.scheduler and not settings.workers:
        return nullcontext(Workers())
    try:
        from clickrank.model.cluster import connect
    except ImportError as error:
        raise ClickrankError(f"[cluster] needs clickrank's `dask` extra: {error}.") from None
    return connect(settings)
