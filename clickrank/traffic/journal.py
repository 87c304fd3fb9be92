"""What a database must do to hold the journal."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

FORMAT_VERSION = 1
QUICK_SECONDS, PATIENT_SECONDS = 0.1, 3.0


class StoreError(Exception):
    """The store is down, slow, locked or full. The text holds no password."""


class Entry(NamedTuple):
    position: int
    """Above 0, and above that of every earlier entry."""
    data: bytes


class Journal(Protocol):
    """Calls are atomic, safe in any thread, and wait no longer than the journal's timeout."""

    errors: tuple[type[Exception], ...]

    def prepare(self) -> int:
        """Creates the journal if there is none. Returns its format version."""

    def append(self, data: bytes) -> int: ...

    def read(self, after: int, limit: int) -> list[Entry]: ...

    def replace(self, entry: Entry) -> None:
        """Does nothing if the position has been dropped. Empty data drops it."""

    def drop(self, positions: Sequence[int], newest: float) -> None:
        """`newest` is the time of the newest event in them."""

    def dropped_until(self) -> float:
        """The greatest `newest` so far, or minus infinity."""

    def size(self) -> int:
        """In bytes."""

    def add_erasure(self, user: int, time: float) -> None: ...

    def erasures(self) -> dict[int, float]: ...

    def purge(self) -> None:
        """Removes the copies that the database keeps of replaced data, where it can."""

    def close(self) -> None: ...
