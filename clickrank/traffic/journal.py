"""What a database must do to hold the journal."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

FORMAT_VERSION = 1
SHORT_TIMEOUT = 0.1
"""In seconds, for a call that a search waits for. No call waits less."""
LONG_TIMEOUT = 3.0
DROP_ENTRIES = 256
DROP_BYTES = 1 << 20
"""One step of dropping ends at either limit, since it blocks every writer."""


class StoreError(Exception):
    """The store is down, slow, locked or full. The text holds no password."""


class Entry(NamedTuple):
    position: int
    """Above 0, and above that of every earlier entry."""
    data: bytes


class Kept(NamedTuple):
    """A value that is held beside the entries for a while. It may be lost."""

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

    def put_latest(self, values: Mapping[bytes, bytes]) -> None:
        """Values that stay until their key gets another."""

    def latest_after(self, position: int, limit: int) -> list[Entry]:
        """Those values, in the order in which they were put. They have positions of their own."""

    def add_erasure(self, user: int, time: float) -> None: ...

    def erasures(self) -> dict[int, float]: ...

    def checkpoint(self) -> None:
        """Does the database's own upkeep if it is due, so that it falls on no append."""

    def purge(self) -> None:
        """Removes the copies that the database keeps of replaced data, where it can."""

    def close(self) -> None: ...
