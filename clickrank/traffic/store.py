"""The durable, ordered journal of the service's traffic. It depends on no model."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from clickrank.traffic.erasing import Eraser
from clickrank.traffic.journal import (
    FORMAT_VERSION,
    PATIENT_SECONDS,
    QUICK_SECONDS,
    Entry,
    Journal,
    StoreError,
)
from clickrank.traffic.records import RECORD, Record
from clickrank.traffic.sqlite_journal import SqliteJournal
from clickrank.util.errors import ClickrankError

MAX_BYTES = 1 << 30
REST_SECONDS = 1.0
"""After a failure, calls that are not patient fail at once for this long."""
_ERASED = b"erased "
_PAGE = 64


class Erasure(NamedTuple):
    user: int
    """The key of the id."""
    time: float


class _NewerFormatError(StoreError):
    pass


class Store:
    """A call waits about 100 ms, or 3 s if it is `patient`, and then raises StoreError."""

    def __init__(self, connect: Callable[[float], Journal], place: str, max_bytes: int):
        self.place, self._max_bytes = place, max_bytes
        self._quick, self._patient = connect(QUICK_SECONDS), connect(PATIENT_SECONDS)
        self._is_prepared, self._unchecked_bytes = False, 0
        self._failure, self._rest_until = "", -math.inf

    def append(self, record: Record, patient: bool = False) -> int:
        """Returns the record's position, once it would survive this process."""
        try:
            data = RECORD.dump_json(record)
        except ValueError as error:  # such as half of a surrogate pair
            raise StoreError(f"The record cannot be stored as JSON: {error}") from None
        with self._journal(patient) as journal:
            # Room is made first, so that an append that raises has stored nothing.
            if self._unchecked_bytes > self._max_bytes // 4_096:
                self._make_room(journal)
            self._unchecked_bytes += len(data)
            return journal.append(data)

    def read(self, after: int = 0, limit: int = _PAGE, patient: bool = False) -> list[Entry]:
        """The next entries, in order. See `decoded`."""
        with self._journal(patient) as journal:
            return journal.read(after, limit)

    def trim(self, positions: Sequence[int], newest: float, patient: bool = False) -> None:
        """Drops records. `newest` is the time of the newest event in them."""
        with self._journal(patient) as journal:
            journal.drop(positions, newest)

    def trimmed_until(self, patient: bool = False) -> float:
        with self._journal(patient) as journal:
            return journal.dropped_until()

    def erase(self, user_id: str | int, column: str, search_column: str | None = None) -> int:
        """Removes a user's answers and events so far. Returns how many records held some.

        It reads the whole journal. After a StoreError, call it again.
        """
        eraser, now, after = Eraser(user_id, column, search_column), time.time(), 0
        with self._journal(patient=True) as journal:
            journal.add_erasure(eraser.key, now)
            end, changed = journal.append(_ERASED + f"{eraser.key} {now}".encode()), []
            while entries := [e for e in journal.read(after, _PAGE) if e.position < end]:
                for after, data in entries:
                    if eraser.without_user(data) != data:
                        changed.append(after)
            # Clicks go before their search, since a repeated call finds them through it.
            for position in reversed(changed):
                for at, data in journal.read(position - 1, 1):
                    if (kept := eraser.without_user(data)) != data:
                        journal.replace(Entry(at, kept))
            journal.purge()
        return len(changed)

    def erasures(self, patient: bool = False) -> dict[int, float]:
        """When each erased user's key was last erased. Trimming keeps these."""
        with self._journal(patient) as journal:
            return journal.erasures()

    def close(self) -> None:
        self._quick.close()
        self._patient.close()

    def _make_room(self, journal: Journal) -> None:
        self._unchecked_bytes, excess = 0, journal.size() - self._max_bytes
        while excess > 0 and (entries := journal.read(0, _PAGE)):
            oldest = []
            for entry in entries:
                if excess > 0:
                    oldest.append(entry)
                    excess -= len(entry.data)
            newest = next(filter(None, (arrival(decoded(e)) for e in reversed(oldest))), 0.0)
            journal.drop([entry.position for entry in oldest], newest)

    @contextmanager
    def _journal(self, patient: bool) -> Iterator[Journal]:
        if not patient and time.monotonic() < self._rest_until:
            raise StoreError(self._failure)
        journal = self._patient if patient else self._quick
        try:
            if not self._is_prepared and (version := journal.prepare()) > FORMAT_VERSION:
                raise _NewerFormatError(
                    f"The store at {self.place} has format {version}, and this clickrank reads "
                    f"up to {FORMAT_VERSION}. Upgrade clickrank."
                )
            self._is_prepared = True
            yield journal
        except journal.errors as error:
            self._failure = f"The store at {self.place} failed: {error}"
            self._rest_until = time.monotonic() + REST_SECONDS
            raise StoreError(self._failure) from None
        if patient:
            self._rest_until = -math.inf


def open_store(url: str | None, folder: Path, name: str, max_bytes: int = MAX_BYTES) -> Store:
    """The store of the model `name`: in Redis or Valkey at `url`, or else a file in `folder`.

    A store that is down opens, and works once it is up. A bad URL or a newer format is a
    ClickrankError.
    """
    if url:
        store = _in_redis(url, name, max_bytes)
    else:
        path = folder.absolute() / f"{name}.sqlite"
        store = Store(lambda timeout: SqliteJournal(path, timeout), str(path), max_bytes)
    with suppress(StoreError):
        try:
            store.trimmed_until(patient=True)
        except _NewerFormatError as error:
            store.close()
            raise ClickrankError(str(error)) from None
    return store


def _in_redis(url: str, name: str, max_bytes: int) -> Store:
    try:
        from clickrank.traffic.redis_journal import RedisJournal
    except ImportError:
        raise ClickrankError("A store's URL needs: pip install 'clickrank[redis]'") from None
    with suppress(ValueError):  # its text may quote the password
        parts = urlsplit(url)
        is_whole = parts.hostname and "@" not in parts.path + parts.query + parts.fragment
        if parts.scheme in ("redis", "rediss") and is_whole:
            place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            return Store(lambda timeout: RedisJournal(url, name, timeout), place, max_bytes)
    raise ClickrankError(
        "The store's URL must be like redis://:PASSWORD@HOST:6379/0, or rediss:// for TLS, with "
        "the password percent-encoded."
    )


def decoded(entry: Entry) -> Record | Erasure | None:
    """None if it is unreadable."""
    try:
        if entry.data.startswith(_ERASED):
            user, when = entry.data.removeprefix(_ERASED).split()
            return Erasure(int(user), float(when))
        return RECORD.validate_json(entry.data)
    except ValueError:
        return None


def arrival(record: Record | Erasure | None) -> float | None:
    """When the service received a record."""
    if record is None or isinstance(record, Erasure):
        return None
    try:
        return datetime.fromisoformat(record.time).timestamp()
    except ValueError:
        return None
