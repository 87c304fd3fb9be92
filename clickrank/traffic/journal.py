"""What a database must do to hold the journal, and the pool of connections to one."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

FORMAT_VERSION = 1
SHORT_TIMEOUT = 0.1
"""In seconds, for a call that a search waits for. No call waits less."""
LONG_TIMEOUT = 3.0
DROP_ENTRIES = 256
DROP_BYTES = 1 << 20
"""One step of dropping ends at either limit, since it blocks every writer."""
REST_SECONDS = 1.0
"""After a failure, calls with less than LONG_TIMEOUT fail at once for this long."""
MAX_IDLE = 32
Result = TypeVar("Result")


class StoreError(Exception):
    """The store is down, slow, locked or full. The text holds no password."""


class Entry(NamedTuple):
    position: int
    """Above 0, and above that of every earlier entry."""
    data: bytes


class Kept(NamedTuple):
    """A value that is held beside the entries for a while."""

    key: bytes
    data: bytes
    seconds: int


class Status(NamedTuple):
    identity: str
    """Random, and another once the journal has been wiped or replaced."""
    last_position: int
    """Of the last entry that was appended, even if it is gone, or 0."""
    dropped_position: int
    """The highest position that trimming has dropped, or 0."""
    dropped_until: float
    """The time of the newest event that trimming has dropped, or minus infinity."""


class Journal(Protocol):
    """One connection, for one thread at a time. Calls are atomic, and end by its timeout."""

    format_version: int

    def is_usable(self) -> bool:
        """Whether the connection still leads to the journal. It does not wait."""

    def append(self, data: bytes, kept: Sequence[Kept]) -> int: ...

    def read(self, after: int, limit: int) -> list[Entry]: ...

    def newest(self, limit: int) -> list[Entry]:
        """In their order."""

    def count_after(self, position: int, limit: int) -> int: ...

    def status(self) -> Status: ...

    def replace(self, entry: Entry) -> None:
        """Does nothing if the position has been dropped. Empty data removes the entry."""

    def drop_oldest(self, through_position: int, newest: float) -> bool:
        """One step of trimming. Returns whether it ended at a limit, so that more may be left."""

    def size(self) -> int:
        """In bytes."""

    def recall(self, key: bytes) -> bytes | None: ...

    def expire(self) -> bool:
        """One step of dropping kept values that are too old. Returns whether more may be left."""

    def keep_firsts(self, values: Sequence[Kept]) -> None:
        """Of the keys that have no value yet."""

    def firsts(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def put_latest(self, values: Mapping[bytes, bytes]) -> None:
        """Values that stay until their key gets another."""

    def latest_after(self, position: int, limit: int) -> list[Entry]:
        """Those values, in the order in which they were put. They have positions of their own."""

    def add_erasure(self, user: int, time: float) -> None:
        """A later time stays."""

    def erased_at(self, user: int) -> float | None: ...

    def erasures(self) -> dict[int, float]: ...

    def checkpoint(self) -> None:
        """Does the database's own upkeep if it is due, so that it falls on no append."""

    def purge(self) -> None:
        """Removes the copies that the database keeps of replaced data, where it can."""

    def close(self) -> None: ...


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
