"""Erased users: the file that lists them, and removing them from records and from the log."""

import gzip
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from clickrank.config.formats import ERASURES, is_traffic
from clickrank.events.event import SEARCH_ID, EventNames
from clickrank.events.visitors import USUAL_NAMES
from clickrank.io.content import as_object
from clickrank.io.formats.json_lines import flatten
from clickrank.io.remote import explained, locate
from clickrank.io.sources import GZIP
from clickrank.io.values.conversion import as_id
from clickrank.traffic.bucket_log import BucketLog
from clickrank.traffic.log import lines_of, log_files, remove_drafts, try_lock
from clickrank.traffic.records import RECORD, Answer, Record, arrival
from clickrank.util.errors import ClickrankError
from clickrank.util.files import replacing
from clickrank.util.names import canonical
from encoders.columns.hashing import hash_strings

FORMAT_VERSION = 1
LOCK_SECONDS = 60
_LEASE_WAIT_SECONDS = 1_800
_WORDS = re.compile(r'[^"\t]+'), re.compile(r"[\w.@+-]+")
"""What may be an id in a message that cannot be parsed."""


class ErasedUser(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    key: str
    """The hash of the id, in hexadecimal."""
    time: float
    """What the user did afterwards counts as usual."""
    column: str | None = None
    """None stands for the model's user column."""

    @classmethod
    def of(cls, key: int, time: float, column: str | None = None) -> "ErasedUser":
        return cls(key=f"{key:016x}", time=time, column=column)

    @property
    def number(self) -> int:
        return int(self.key, 16)


def add_erasures(folder: str | Path, users: Iterable[ErasedUser]) -> None:
    """Once it returns, they outlive a power cut. Any number of processes may call it at once."""
    lines = [user.model_dump_json().encode() for user in users]
    if not lines:
        return
    # The first line end parts them from a line that a full disk has cut off.
    data = b"\n".join([b"", *lines, b""])
    if log := BucketLog.behind(folder):
        log.bucket.append(ERASURES, data)
        log.refresh_erasures()
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    with (Path(folder) / ERASURES).open("ab", buffering=0) as file:
        if file.write(data) != len(data):
            raise OSError("The disk is full")
        os.fsync(file.fileno())


def read_erasures(folder: str | Path) -> list[ErasedUser]:
    """A line that is cut off is of a call that failed, and is passed over."""
    url = f"{folder}/{ERASURES}"
    filesystem, path = locate(url)
    with explained("read", url):
        if not filesystem.isfile(path):
            return []
        lines = filesystem.cat_file(path).decode("utf-8-sig", "replace").split("\n")
    users = []
    for number, line in enumerate(lines, 1):
        if as_object(line.encode()):
            try:
                users.append(ErasedUser.model_validate_json(line))
            except ValidationError:
                raise ClickrankError(
                    f"{url}, line {number} is damaged, or of a newer clickrank. It names an erased "
                    "user, so it cannot be passed over."
                ) from None
    return users


def erasures_beside(files: Iterable[str]) -> list[ErasedUser]:
    """Of each folder that holds one of the service's files."""
    folders = {url.rpartition("/")[0] or "." for url in files if is_traffic(url)}
    users = {user for folder in folders for user in read_erasures(folder)}
    return sorted(users, key=lambda user: (user.time, user.key, user.column or ""))


def latest_by_key(users: Iterable[ErasedUser]) -> dict[int, float]:
    return {user.number: user.time for user in sorted(users, key=lambda user: user.time)}


class IdNames(NamedTuple):
    """What the models call the ids, besides their usual names."""

    user: tuple[str, ...] = ()
    session: tuple[str, ...] = ()
    search: tuple[str, ...] = ()

    @classmethod
    def of(cls, models: Collection[EventNames]) -> "IdNames":
        def spellings(role: str) -> tuple[str, ...]:
            columns = [getattr(names.columns, role) for names in models]
            renamed = [names.renamed.get(role) for names in models]
            return tuple(filter(None, columns + renamed))

        return cls(spellings("user"), spellings("session"), tuple(names.search for names in models))


class Eraser:
    """A row is a user's if it names them, or names no user and one of their sessions or searches.

    `until` has, for the key of each user's id, the time up to which their records go.
    """

    def __init__(self, until: Mapping[int, float], column: str, names: IdNames):
        self.until = until
        self.column = column
        self.sessions: dict[str, float] = {}
        """Theirs, each with the time up to which it goes."""
        self.latest = -math.inf
        """The last arrival of a record of theirs."""
        sessions = _canonical(*names.session, USUAL_NAMES["session"])
        users = _canonical(*names.user, USUAL_NAMES["user"])
        own = _canonical(column)
        is_user_column = own <= users or not (names.user or own <= sessions)
        self._users = own | users if is_user_column else own
        self._others = sessions, _canonical(*names.search, SEARCH_ID)
        self._searches: set[str] = set()
        self._claimed: dict[str, float] = {}
        """The searches that their events name without a session. That of the answer is theirs."""
        self._id: str | None = None
        """Where it is known, records that mention none of their ids need not be parsed."""
        self._mentions = re.compile(b"")

    @classmethod
    def of_user(cls, user_id: str | int, column: str, names: IdNames) -> "Eraser":
        if not (id := as_id(user_id)):
            raise ClickrankError(f"{user_id!r} is not a user id.")
        eraser = cls({key_of(id): math.inf}, column, names)
        eraser._id = id
        eraser._mentions = _any_of({id})
        return eraser

    def learn(self, read: Callable[[], Iterable[bytes | Record]]) -> None:
        """Finds their sessions and searches, whose records may come before any that names them."""
        while True:
            known = len(self.sessions), len(self._claimed)
            for record in read():
                if isinstance(record, bytes):
                    self.without_user(record)
                else:
                    self.kept(record)
            if known == (len(self.sessions), len(self._claimed)):
                return

    def without_user(self, data: bytes) -> bytes:
        """The record without the users' rows; empty if none is left."""
        if not self._mentions.search(data):
            return data
        try:
            record = RECORD.validate_json(data)
        except ValidationError:
            return data
        if (kept := self.kept(record)) is record:
            return data
        return RECORD.dump_json(kept) if kept else b""

    def kept(self, record: Record) -> Record | None:
        """The same object if it has no row of theirs."""
        time = arrival(record)
        if isinstance(record, Answer):
            listed = [value for column in _values(record.values, self._users) for value in column]
            users = _ids(_values(record.query, self._users) + listed)
            sessions = _ids(_values(record.query, self._others[0]))
            return (
                None if self._is_theirs(users, sessions, _ids([record.search_id]), time) else record
            )
        events = [event for event in record.events if not self._is_their_event(event, time)]
        if len(events) == len(record.events):
            return record
        return record.model_copy(update={"events": events}) if events else None

    def _is_their_event(self, event: dict[str, Any], time: float) -> bool:
        if self._id and not self._mentions.search(to_json(event)):
            return False
        users, sessions, searches = (_ids(_values(event, n)) for n in (self._users, *self._others))
        if not sessions and time <= (end := self._end_of(users)):
            self._claimed.update(dict.fromkeys(searches, end))
        return self._is_theirs(users, sessions, searches, time)

    def _is_theirs(
        self, users: set[str], sessions: set[str], searches: set[str], time: float
    ) -> bool:
        """If so, the sessions and searches are noted as theirs."""
        end = self._end_of(users)
        if not users:
            ends = [*map(self.sessions.get, sessions), *map(self._claimed.get, searches)]
            end = max(filter(None, ends), default=end)
        if time > end:
            return not users and not self._searches.isdisjoint(searches)
        self.latest = max(self.latest, time)
        is_new = not (searches <= self._searches and sessions <= self.sessions.keys())
        self._searches |= searches
        for session in sessions:
            self.sessions[session] = max(end, self.sessions.get(session, end))
        if self._id and is_new:
            self._mentions = _any_of({self._id, *self.sessions, *self._searches})
        return True

    def _end_of(self, users: set[str]) -> float:
        return max((self.until.get(key_of(user), -math.inf) for user in users), default=-math.inf)


def log_erasure(folder: Path, eraser: Eraser, when: float) -> float:
    """Returns its time, which is later than `when` if the clock has stepped back past a record."""
    eraser.learn(partial(lines_of, log_files(folder, datetime.fromtimestamp(when, UTC))))
    when = max(when, eraser.latest)
    add_erasures(folder, [ErasedUser.of(key, when, eraser.column) for key in eraser.until])
    return when


def erase_set_aside(folder: Path, keys: Collection[int]) -> None:
    """Overwrites Kafka's set-aside messages that have one of the ids, since others may append."""
    for path in folder.glob("*.set-aside.jsonl*"):
        with suppress(FileNotFoundError), path.open("rb+") as file:
            while line := file.readline():
                text = str(as_object(line).get("value", ""))
                words = [word for pattern in _WORDS for word in pattern.findall(text)]
                if any(key in keys for key in hash_strings(words).tolist()):
                    file.seek(-len(line), os.SEEK_CUR)
                    file.write(b'{"reason": "erased"}'.ljust(len(line) - 1) + b"\n")


@lru_cache(maxsize=100_000)
def key_of(id: str) -> int:
    return int(hash_strings([id])[0])


def ids_in(row: dict[str, Any], column: str) -> set[str]:
    return _ids(_values(row, _canonical(column)))


def _canonical(*names: str) -> set[str]:
    return set(map(canonical, names))


def _values(row: dict[str, Any], names: set[str]) -> list[Any]:
    return [value for name, value in flatten(row).items() if canonical(name) in names]


def _ids(values: list[Any]) -> set[str]:
    return set(filter(None, map(as_id, values)))


def _any_of(ids: set[str]) -> re.Pattern[bytes]:
    """Matches every JSON text with one of the ids."""
    return re.compile(b"|".join(re.escape(to_json(id)[1:-1]) for id in ids))


class Scrubbed(NamedTuple):
    records: int
    files: int


def erasers_of(folder: Path, names: IdNames | None = None, since: float = 0) -> list[Eraser]:
    """One for each column that the log's erasures name, from that time on."""
    names = names or IdNames()
    usual = next(iter(names.user), USUAL_NAMES["user"])
    by_column = defaultdict[str, list[ErasedUser]](list)
    for user in read_erasures(folder):
        if user.time >= since:
            by_column[user.column or usual].append(user)
    return [Eraser(latest_by_key(users), column, names) for column, users in by_column.items()]


def learned_erasers(folder: Path, names: IdNames) -> list[Eraser]:
    erasers = erasers_of(folder, names)
    for eraser in erasers:
        eraser.learn(partial(lines_of, log_files(folder)))
    return erasers


def scrub_log(folder: Path, erasers: list[Eraser]) -> Scrubbed:
    """The service may be running. A kill leaves each file as it was, or rewritten."""
    remove_drafts(folder)
    log = BucketLog.behind(folder)
    with log.hold(_LEASE_WAIT_SECONDS) if log else nullcontext():
        if log:
            log.refresh()
            log.remove_covered()
        paths = sorted(log_files(folder)) if erasers else []
        changed = {path: count for path in paths if (count := _n_changed(path, erasers))}
        # What names no user goes first: a second run can find it only through what does.
        for path in sorted(changed, key=lambda path: _names_user(path, erasers)):
            if log:
                log.store(path, partial(_rewrite, Path(path), erasers))
            else:
                _rewrite(Path(path), erasers)
    return Scrubbed(sum(changed.values()), len(changed))


def _names_user(path: str, erasers: list[Eraser]) -> bool:
    return bool(_n_changed(path, [Eraser(each.until, each.column, IdNames()) for each in erasers]))


def _n_changed(path: str, erasers: list[Eraser]) -> int:
    return sum(without_erased(line, erasers) != line for line in lines_of([path]))


def without_erased(line: bytes, erasers: list[Eraser]) -> bytes:
    kept = record = line.strip()
    for eraser in erasers:
        kept = eraser.without_user(kept)
    if kept == record:
        return line
    return kept and kept + b"\n"


def _rewrite(path: Path, erasers: list[Eraser]) -> None:
    """A writer whose file is locked or replaced starts a new one."""
    with _locked(path) as (stored, file), replacing(stored) as draft:
        if stored == path:
            with draft.open("wb") as target:
                target.writelines(without_erased(line, erasers) for line in file)
        else:
            with gzip.open(file) as lines, gzip.open(draft, "wb") as compressed:
                compressed.writelines(without_erased(line, erasers) for line in lines)
            path.unlink(missing_ok=True)  # a copy that a kill has left


@contextmanager
def _locked(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """The file under the name that it has now, since it may be compressed at any time."""
    compressed = path.with_name(path.name + GZIP)
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        stored = compressed if compressed.exists() else path
        with stored.open("rb+") as file:
            if try_lock(file) and stored.exists():
                yield stored, file
                return
        time.sleep(0.01)
    raise ClickrankError(f"{path} stayed locked for {LOCK_SECONDS} s. Try again.")
