"""Letting a service's requests go before its long jobs, such as loading a version.

Python's threads have no priorities. A request lets go of the interpreter at each call into the
store or a kernel, and a busy thread beside it would then keep it waiting each time. So the long
loops of such jobs call `give_way`.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_TURN_SECONDS = 0.001
_MOST_PATIENCE = 4
"""A job waits at most so many times as long as it has worked, and so ends under any load."""
_no_request = threading.Event()
_no_request.set()
_job = threading.local()


@contextmanager
def going_first() -> Iterator[None]:
    """For a request. If two overlap, a job goes on after the first, which does no harm."""
    _no_request.clear()
    try:
        yield
    finally:
        _no_request.set()


@contextmanager
def patiently() -> Iterator[None]:
    """Outside of this, `give_way` does nothing."""
    _job.since = time.monotonic()
    try:
        yield
    finally:
        _job.since = None


def give_way() -> None:
    """Waits until no request is being ranked."""
    since = getattr(_job, "since", None)
    if since is None or (worked := time.monotonic() - since) < _TURN_SECONDS:
        return
    deadline = time.monotonic() + _MOST_PATIENCE * worked
    # By the time that this thread wakes, the next request may have begun.
    while not _no_request.is_set() and (left := deadline - time.monotonic()) > 0:
        _no_request.wait(left)
    _job.since = time.monotonic()
