"""The journal in an SQLite file, which the processes of one machine share."""

import math
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from clickrank.traffic.journal import DROP_BYTES, DROP_ENTRIES, FORMAT_VERSION, Entry, Kept, Status

ERRORS = (sqlite3.Error, OSError)
WAL_BYTES = 32 << 20
"""`checkpoint` empties a write-ahead log that is larger."""
MAX_WAL_BYTES = 128 << 20
"""If nobody calls `checkpoint`, an append empties a log that has grown past this."""
_APPENDS_PER_LOOK = 16

MAX_KEPT_BYTES = 512 << 20

_TABLES = f"""
begin immediate;
create table if not exists entries (position integer primary key autoincrement, data blob not null);
create table if not exists erasures (user text primary key, time real not null);
create table if not exists facts (name text primary key, value real not null);
pragma user_version = {FORMAT_VERSION};
commit;
"""
# A row's `end_at` is the bytes of all values up to it, so that the table's size is quick to find.
_KEPT_TABLE = """
create table if not exists kept
(end_at integer primary key, key blob unique, expires real, data blob)
"""
_KEEP = "replace into kept select coalesce(max(end_at), 0) + length(?3) + 1, ?1, ?2, ?3 from kept"
_KEPT_SPAN = "select (select min(end_at) from kept), (select max(end_at) from kept)"
_EXPIRE = """
delete from kept where end_at in (select end_at from kept order by end_at limit ?)
and (expires < ? or end_at < ?)
"""
_FIRSTS_TABLE = """
create table if not exists firsts (key blob primary key, expires real, data blob) without rowid
"""
_FIRSTS_INDEX = "create index if not exists firsts_by_expiry on firsts (expires)"
_EXPIRED_FIRSTS = "select key from firsts where expires < ? limit ?"
_LATEST_TABLE = """
create table if not exists latest
(position integer primary key autoincrement, key blob unique, data blob)
"""
_LATEST = "select position, data from latest where position > ? order by position limit ?"
_ADD_TO_FACT = """
insert into facts values (?, ?) on conflict (name) do update set value = value + excluded.value
"""
_APPEND = "insert into entries (data) values (?)"
_READ = "select position, data from entries where position > ? order by position limit ?"
_NEWEST = "select position, data from entries order by position desc limit ?"
_COUNT = "select count(*) from (select 1 from entries where position > ? limit ?)"
_OLDEST = "select position, length(data) from entries where position <= ? order by position limit ?"
_FACTS = """
select name, value from facts
union all select 'last_position', seq from sqlite_sequence where name = 'entries'
"""
_RAISE_FACT = """
insert into facts values (?, ?) on conflict (name) do update set value = max(value, excluded.value)
"""
_ADD_ERASURE = """
insert into erasures values (?, ?) on conflict (user) do update set time = max(time, excluded.time)
"""
_RENEW_IDENTITY = "update facts set value = ? where name = 'identity' and value = ?"


class SqliteJournal:
    def __init__(self, path: Path, timeout: float):
        """Creates the journal if there is none."""
        self._path = path
        self._wal = Path(f"{path}-wal")
        self._timeout = timeout
        self._identity = ""
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._files_locked():
            if not path.exists():
                self._remove_wal()
            self._db = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
            try:
                self._inode = _inode(path)
                self.format_version = self._prepare()
                self._wal_inode = _inode(self._wal)
            except BaseException:
                self._db.close()
                raise

    def is_usable(self) -> bool:
        """SQLite itself goes on writing to a file that was deleted or replaced."""
        return _inode(self._path) == self._inode

    def append(self, data: bytes, kept: Sequence[Kept]) -> int:
        with self._db:
            if kept:
                self._db.execute("begin immediate")
                now = time.time()
                self._db.executemany(_KEEP, [(k.key, now + k.seconds, k.data) for k in kept])
            position = self._db.execute(_APPEND, (data,)).lastrowid or 0
        if position % _APPENDS_PER_LOOK == 0 and self._wal_bytes() > MAX_WAL_BYTES:
            with suppress(*ERRORS):  # the entry is stored
                self.checkpoint()
        return position

    def read(self, after: int, limit: int) -> list[Entry]:
        return list(map(Entry._make, self._db.execute(_READ, (after, limit))))

    def newest(self, limit: int) -> list[Entry]:
        return list(map(Entry._make, self._db.execute(_NEWEST, (limit,))))[::-1]

    def count_after(self, position: int, limit: int) -> int:
        return int(self._db.execute(_COUNT, (position, limit)).fetchone()[0])

    def status(self) -> Status:
        facts = dict(self._db.execute(_FACTS))
        return Status(
            identity=facts.get("identity", ""),
            last_position=facts.get("last_position", 0),
            dropped_position=int(facts.get("dropped_position", 0)),
            dropped_until=facts.get("dropped_until", -math.inf),
        )

    def replace(self, entry: Entry) -> None:
        position, data = entry
        if data:
            self._db.execute("update entries set data = ? where position = ?", (data, position))
        else:
            self._db.execute("delete from entries where position = ?", (position,))

    def drop_oldest(self, through_position: int, newest: float) -> bool:
        oldest = self._db.execute(_OLDEST, (through_position, DROP_ENTRIES)).fetchall()
        if not oldest:
            return False
        last = size = 0
        for position, length in oldest:
            if size < DROP_BYTES:
                last = position
                size += length
        with self._db:
            self._db.execute("begin immediate")
            self._db.execute("delete from entries where position <= ?", (last,))
            self._db.execute(_RAISE_FACT, ("dropped_position", last))
            self._db.execute(_RAISE_FACT, ("dropped_until", newest))
        return size >= DROP_BYTES or len(oldest) == DROP_ENTRIES

    def size(self) -> int:
        first, last = self._db.execute(_KEPT_SPAN).fetchone()
        latest = dict(self._db.execute(_FACTS)).get("latest_bytes", 0)
        return used_bytes(self._db) - (last - first if last else 0) - int(latest)

    def recall(self, key: bytes) -> bytes | None:
        query = "select data from kept where key = ? and expires > ?"
        row = self._db.execute(query, (key, time.time())).fetchone()
        return row[0] if row else None

    def expire(self) -> bool:
        if keys := self._db.execute(_EXPIRED_FIRSTS, (time.time(), DROP_ENTRIES)).fetchall():
            self._write_beside("delete from firsts where key = ?", keys)
            return True
        _, last = self._db.execute(_KEPT_SPAN).fetchone()
        if not last:
            return False
        limits = DROP_ENTRIES, time.time(), last - MAX_KEPT_BYTES
        return self._db.execute(_EXPIRE, limits).rowcount == DROP_ENTRIES

    def keep_firsts(self, values: Sequence[Kept]) -> None:
        rows = [(each.key, time.time() + each.seconds, each.data) for each in values]
        self._write_beside("insert or ignore into firsts values (?, ?, ?)", rows)

    def firsts(self, keys: Sequence[bytes]) -> list[bytes | None]:
        query = "select (select data from firsts where key = ?)"
        return [self._db.execute(query, (key,)).fetchone()[0] for key in keys]

    def put_latest(self, values: Mapping[bytes, bytes]) -> None:
        self._write_beside("replace into latest (key, data) values (?, ?)", values.items())

    def latest_after(self, position: int, limit: int) -> list[Entry]:
        return list(map(Entry._make, self._db.execute(_LATEST, (position, limit))))

    def add_erasure(self, user: int, time: float) -> None:
        self._db.execute(_ADD_ERASURE, (str(user), time))

    def erased_at(self, user: int) -> float | None:
        query = "select (select time from erasures where user = ?)"
        return self._db.execute(query, (str(user),)).fetchone()[0]

    def erasures(self) -> dict[int, float]:
        return {int(user): time for user, time in self._db.execute("select * from erasures")}

    def checkpoint(self) -> None:
        if self._wal_bytes() <= WAL_BYTES:
            return
        # The first pass blocks no writer. The second does, but has only what came meanwhile.
        if self._copy_wal("begin") and self._copy_wal("begin immediate"):
            # The next write syncs the log's new header, so it should not be an append.
            self._db.execute("replace into facts values ('checkpointed_at', ?)", (time.time(),))

    def purge(self) -> None:
        # It takes the writers' lock, so the race of `_copy_wal` needs a writer that holds that
        # for the whole timeout. Then the call fails.
        if self._db.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
            raise sqlite3.OperationalError("database is locked")

    def close(self) -> None:
        if not self.is_usable() and self._path.exists():
            with suppress(*ERRORS), self._files_locked():
                self._hand_over()
        self._db.close()

    def _prepare(self) -> int:
        """Returns the format version."""
        db = self._db
        version = int(db.execute("pragma user_version").fetchone()[0])
        if version > FORMAT_VERSION:
            return version
        db.execute("pragma synchronous = normal")
        db.execute("pragma secure_delete = on")
        db.execute("pragma wal_autocheckpoint = 0")  # see `_copy_wal`
        db.execute(f"pragma journal_size_limit = {WAL_BYTES}")
        db.execute("pragma journal_mode = wal")
        if not version:
            db.executescript(_TABLES)
        for statement in (_KEPT_TABLE, _LATEST_TABLE, _FIRSTS_TABLE, _FIRSTS_INDEX):
            db.execute(statement)
        if not self.status().identity:
            # Its dashes keep SQLite from turning it into a number.
            db.execute("insert or ignore into facts values ('identity', ?)", (str(uuid4()),))
        self._identity = self.status().identity
        return FORMAT_VERSION

    def _wal_bytes(self) -> int:
        return self._wal.stat().st_size if self._wal.exists() else 0

    def _copy_wal(self, begin: str) -> bool:
        """A checkpoint, beside a transaction of another connection. False if another is at it.

        Before 3.51.3, SQLite can lose commits if a writer starts the write-ahead log anew just as
        a checkpoint begins. While the other connection reads from that log, no writer starts it
        anew; and while it reads past an empty one, the checkpoint copies nothing.
        """
        with closing(sqlite3.connect(self._path, self._timeout, isolation_level=None)) as other:
            other.execute(begin)
            other.execute("select count(*) from facts").fetchall()
            return not self._db.execute("pragma wal_checkpoint(passive)").fetchone()[0]

    def _write_beside(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Notes the room that it takes, which does not count towards the journal's size."""
        with self._db:
            self._db.execute("begin immediate")
            before = used_bytes(self._db)
            self._db.executemany(statement, rows)
            self._db.execute(_ADD_TO_FACT, ("latest_bytes", used_bytes(self._db) - before))

    def _hand_over(self) -> None:
        """Parts the file that took this one's place from this one's log and identity."""
        if _inode(self._wal) == self._wal_inode:
            self._remove_wal()
        # A restored copy has the same identity, and would give out the same positions again.
        with closing(sqlite3.connect(self._path, self._timeout, isolation_level=None)) as other:
            other.execute(_RENEW_IDENTITY, (str(uuid4()), self._identity))

    def _remove_wal(self) -> None:
        """SQLite finds it by name, and would apply it to whichever file has that name now."""
        self._wal.unlink(missing_ok=True)
        Path(f"{self._path}-shm").unlink(missing_ok=True)

    def _files_locked(self) -> AbstractContextManager[object]:
        return FileLock(f"{self._path}-lock").acquire(self._timeout, poll_interval=0.002)


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def used_bytes(db: sqlite3.Connection) -> int:
    pages, free, size = (
        int(db.execute(f"pragma {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
