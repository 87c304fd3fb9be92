"""A store's pool of connections, which keeps callers from queueing at a store that has failed."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from clickrank.traffic.journal import (
    FORMAT_VERSION,
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    Journal,
    StoreError,
)

REST_SECONDS = 1.0
"""After a failure, calls with less than LONG_TIMEOUT fail at once for this long."""
MAX_IDLE = 32
Result = TypeVar("Result")


class NewerFormatError(StoreError):
    pass


class Connections:
    """Safe in any thread. `connect` takes a timeout, and `errors` are the database's."""

    def __init__(
        self, connect: Callable[[float], Journal], errors: tuple[type[Exception], ...], place: str
    ):
        self.place = place
        self._connect = connect
        self._errors = errors
        self._lock = threading.Lock()
        self._idle: list[tuple[float, Journal]] = []
        self._generation = 0
        self._failure: str | None = None
        self._rest_until = -math.inf
        self._probing = threading.Lock()

    def call(self, timeout: float, action: Callable[[Journal], Result]) -> Result:
        """After a failure, one call at a time tries the store, and the others fail at once."""
        failure = self._failure
        if failure is None:
            return self._attempt(timeout, action)
        is_resting = timeout < LONG_TIMEOUT and time.monotonic() < self._rest_until
        if is_resting or not self._probing.acquire(blocking=False):
            raise StoreError(failure)
        try:
            result = self._attempt(timeout, action)
            self._failure = None
        finally:
            self._probing.release()
        return result

    def close(self) -> None:
        """Connections in use are closed when their call ends. A later call opens a new one."""
        with self._lock:
            idle = self._idle
            self._idle = []
            self._generation += 1
        for _, journal in idle:
            journal.close()

    def _attempt(self, timeout: float, action: Callable[[Journal], Result]) -> Result:
        timeout = max(timeout, SHORT_TIMEOUT)
        try:
            journal = self._take(timeout)
            generation = self._generation
            try:
                return action(journal)
            except self._errors:
                if not journal.is_usable():
                    self.close()
                raise
            finally:
                self._give_back(timeout, journal, generation)
        except self._errors as error:
            failure = f"The store at {self.place} failed: {error}"
            self._rest_until = time.monotonic() + REST_SECONDS
            self._failure = failure
            raise StoreError(failure) from None

    def _take(self, timeout: float) -> Journal:
        journal = self._take_idle(timeout)
        if journal is None:
            return self._open(timeout)
        if journal.is_usable():
            return journal
        journal.close()
        self.close()  # the others lead to the same place
        return self._open(timeout)

    def _take_idle(self, timeout: float) -> Journal | None:
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] == timeout:
                    return self._idle.pop(index)[1]
        return None

    def _open(self, timeout: float) -> Journal:
        journal = self._connect(timeout)
        if journal.format_version > FORMAT_VERSION:
            journal.close()
            raise NewerFormatError(
                f"The store at {self.place} has format {journal.format_version}, and this "
                f"clickrank reads up to {FORMAT_VERSION}. Upgrade clickrank."
            )
        return journal

    def _give_back(self, timeout: float, journal: Journal, generation: int) -> None:
        with self._lock:
            if generation == self._generation:
                self._idle.append((timeout, journal))
                if len(self._idle) <= MAX_IDLE:
                    return
                _, journal = self._idle.pop(0)
        journal.close()
