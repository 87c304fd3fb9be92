"""The durable, ordered journal of the service's traffic. It depends on no model."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from clickrank.traffic import sqlite_journal
from clickrank.traffic.erasures import Eraser, IdNames, key_of
from clickrank.traffic.journal import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    Connections,
    Entry,
    Kept,
    NewerFormatError,
    Status,
    StoreError,
)
from clickrank.traffic.records import RECORD, Answer, Record, Reported, arrival
from clickrank.util.errors import ClickrankError

MAX_BYTES = 1 << 30
TRIM_PAUSE_SECONDS = 0.005
"""Between steps of trimming. SQLite's writers poll for the lock, and would never find it free."""
_ERASED = b"erased "
_ERASED_SESSION = b"erased-session "
_PAGE = 64
_PUT_STEP = 1_000
_newest_answer: deque[tuple[bytes, Answer]] = deque(maxlen=1)


class Erasure(NamedTuple):
    user: int
    """The key of the id."""
    time: float


class SessionErasure(Erasure):
    """Of what a session of an erased user did without a user. `user` is the session's key."""


class Store:
    """Safe in any thread. A call waits about `timeout` seconds, and then raises StoreError."""

    def __init__(self, connections: Connections, max_bytes: int):
        self.place = connections.place
        self._connections = connections
        self._call = connections.call
        self._max_bytes = max_bytes
        self._erased: dict[int, float] = {}

    def append(
        self, record: Record | bytes, timeout: float = SHORT_TIMEOUT, kept: Sequence[Kept] = ()
    ) -> int:
        """Takes a record or its JSON. Returns its position, once it would survive this process.

        Any process can `recall` what is `kept`.
        """
        data = record if isinstance(record, bytes) else encoded(record)
        return self._call(timeout, lambda journal: journal.append(data, kept))

    def read(
        self, after: int = 0, limit: int = _PAGE, timeout: float = SHORT_TIMEOUT
    ) -> list[Entry]:
        """The next entries, in order. See `decoded`."""
        return self._call(timeout, lambda journal: journal.read(after, limit))

    def newest(self, limit: int, timeout: float = SHORT_TIMEOUT) -> list[Entry]:
        return self._call(timeout, lambda journal: journal.newest(limit))

    def count_after(self, position: int, limit: int, timeout: float = SHORT_TIMEOUT) -> int:
        """How many entries follow, up to `limit`."""
        return self._call(timeout, lambda journal: journal.count_after(position, limit))

    def status(self, timeout: float = SHORT_TIMEOUT) -> Status:
        return self._call(timeout, lambda journal: journal.status())

    def recall(self, key: bytes, timeout: float = SHORT_TIMEOUT) -> bytes | None:
        return self._call(timeout, lambda journal: journal.recall(key))

    def keep_firsts(self, values: Sequence[Kept], timeout: float = SHORT_TIMEOUT) -> None:
        """A key that has a value keeps it. Unlike those of `append`, none goes before its time."""
        self._call(timeout, lambda journal: journal.keep_firsts(values))

    def firsts(self, keys: Sequence[bytes], timeout: float = SHORT_TIMEOUT) -> list[bytes | None]:
        return self._call(timeout, lambda journal: journal.firsts(keys))

    def put_latest(self, values: Mapping[bytes, bytes]) -> None:
        """Holds each key's latest value for good. It takes steps, so that answers go on."""
        pairs = list(values.items())
        for start in range(0, len(pairs), _PUT_STEP):
            self._put_latest(dict(pairs[start : start + _PUT_STEP]))

    def latest_after(self, position: int, limit: int, timeout: float) -> list[Entry]:
        return self._call(timeout, lambda journal: journal.latest_after(position, limit))

    def trim(self, through_position: int, newest: float, timeout: float = LONG_TIMEOUT) -> None:
        """Drops every entry up to a position. `newest` is the time of the newest event in them.

        The timeout is that of each step.
        """
        while self._call(timeout, lambda journal: journal.drop_oldest(through_position, newest)):
            self._checkpoint(timeout)
            time.sleep(TRIM_PAUSE_SECONDS)

    def keep_within_bound(self, timeout: float = LONG_TIMEOUT) -> None:
        """Drops the oldest entries of a journal that is too large, and does the database's upkeep.

        Call it every second or so, where no caller waits for it.
        """
        self._checkpoint(timeout)
        while self._call(timeout, lambda journal: journal.expire()):
            time.sleep(TRIM_PAUSE_SECONDS)
        while oldest := self._oldest_in_excess(timeout):
            records = (decoded(entry) for entry in reversed(oldest))
            arrivals = (arrival(each) for each in records if isinstance(each, Answer | Reported))
            self.trim(oldest[-1].position, next(filter(None, arrivals), 0.0), timeout)
            self._checkpoint(timeout)
            time.sleep(TRIM_PAUSE_SECONDS)

    def erase(
        self,
        user_id: str | int,
        column: str,
        search_column: str | None = None,
        when: float | None = None,
        names: IdNames | None = None,
    ) -> int:
        """Removes a user's answers and events so far. Returns how many records held some.

        It reads the whole journal. After a StoreError, call it again.
        """
        names = names or IdNames(search=(search_column,) if search_column else ())
        eraser = Eraser.of_user(user_id, column, names)
        (user,) = eraser.until
        when = when or time.time()
        self.add_erasure(user, when)
        end = self.append(_ERASED + f"{user} {when}".encode(), LONG_TIMEOUT)
        eraser.learn(lambda: (entry.data for entry in self._entries_before(end)))
        self.add_erasure(user, max(when, eraser.latest))  # the clock may have stepped back
        # A bundle's history may have the start of a session whose login only the journal had.
        for session in eraser.sessions:
            self.append(_ERASED_SESSION + f"{key_of(session)} {when}".encode(), LONG_TIMEOUT)
        entries = self._entries_before(end)
        changed = [position for position, data in entries if eraser.without_user(data) != data]
        # Clicks go before their search, since a repeated call finds them through it.
        for position in reversed(changed):
            for found, data in self.read(position - 1, 1, LONG_TIMEOUT):
                if (kept := eraser.without_user(data)) != data:
                    self._replace(Entry(found, kept))
        self._call(LONG_TIMEOUT, lambda journal: journal.purge())
        return len(changed)

    def add_erasure(self, user: int, when: float) -> None:
        """It changes no entry. A state that starts from now on forgets the user up to then.

        A later time that the user has already stays.
        """
        self._call(LONG_TIMEOUT, lambda journal: journal.add_erasure(user, when))

    def erasures(self, timeout: float = SHORT_TIMEOUT) -> dict[int, float]:
        """When each erased user's key was last erased. Trimming keeps these."""
        erasures = self._call(timeout, lambda journal: journal.erasures())
        self._erased |= erasures
        return erasures

    def erased_at(self, user: int) -> float:
        """When the user was last erased, or 0. While the store fails, as it was last read."""
        with suppress(StoreError):
            if when := self._call(SHORT_TIMEOUT, lambda journal: journal.erased_at(user)):
                self._erased[user] = when
        return self._erased.get(user, 0)

    def close(self) -> None:
        self._connections.close()

    def _checkpoint(self, timeout: float) -> None:
        self._call(timeout, lambda journal: journal.checkpoint())

    def _put_latest(self, values: Mapping[bytes, bytes]) -> None:
        self._call(LONG_TIMEOUT, lambda journal: journal.put_latest(values))

    def _replace(self, entry: Entry) -> None:
        self._call(LONG_TIMEOUT, lambda journal: journal.replace(entry))

    def _entries_before(self, end: int) -> Iterator[Entry]:
        after = 0
        while entries := [e for e in self.read(after, _PAGE, LONG_TIMEOUT) if e.position < end]:
            yield from entries
            after = entries[-1].position

    def _oldest_in_excess(self, timeout: float) -> list[Entry]:
        """At most a page, since other processes may be dropping entries too."""
        excess = self._call(timeout, lambda journal: journal.size()) - self._max_bytes
        if excess <= 0:
            return []
        oldest = []
        for entry in self.read(0, _PAGE, timeout):
            if excess > 0:
                oldest.append(entry)
                excess -= len(entry.data)
        return oldest


def open_store(url: str | None, folder: Path, name: str, max_bytes: int = MAX_BYTES) -> Store:
    """The store of the model `name`: in Redis or Valkey at `url`, or else a file in `folder`.

    A store that is down opens, and works once it is up. A bad URL or a newer format is a
    ClickrankError.
    """
    connections = _to_redis(url, name) if url else _to_sqlite(folder, name)
    store = Store(connections, max_bytes)
    with suppress(StoreError):
        try:
            store.status(LONG_TIMEOUT)
        except NewerFormatError as error:
            raise ClickrankError(str(error)) from None
    return store


def embedded_path(folder: Path, name: str) -> Path:
    return folder.absolute() / f"{name}.sqlite"


def _to_sqlite(folder: Path, name: str) -> Connections:
    path = embedded_path(folder, name)
    connect = partial(sqlite_journal.SqliteJournal, path)
    return Connections(connect, sqlite_journal.ERRORS, str(path))


def _to_redis(url: str, name: str) -> Connections:
    try:
        from clickrank.traffic import redis_journal
    except ImportError:
        raise ClickrankError("A store's URL needs: pip install 'clickrank[redis]'") from None
    connect = partial(redis_journal.RedisJournal, url, name)
    return Connections(connect, redis_journal.ERRORS, redis_journal.place_of(url))


def encoded(record: Record) -> bytes:
    """The newest answer is remembered, since this process is about to read it from the journal."""
    data = to_json(vars(record), inf_nan_mode="null")  # in half the time of the model's own way
    if isinstance(record, Answer):
        _newest_answer.append((data, record))
    return data


def decoded(entry: Entry) -> Record | Erasure | None:
    """None if it is unreadable."""
    if _newest_answer and (newest := _newest_answer[0])[0] == entry.data:
        return newest[1]
    try:
        if entry.data.startswith((_ERASED, _ERASED_SESSION)):
            _, key, when = entry.data.split()
            kind = Erasure if entry.data.startswith(_ERASED) else SessionErasure
            return kind(int(key), float(when))
        return RECORD.validate_json(entry.data)
    except ValueError:
        return None
