"""The journal in an SQLite file, which the processes of one machine share."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from clickrank.traffic.journal import FORMAT_VERSION, Entry

_TABLES = f"""
begin immediate;
create table if not exists entries (position integer primary key autoincrement, data blob not null);
create table if not exists erasures (user text primary key, time real not null);
create table if not exists facts (name text primary key, value real not null);
pragma user_version = {FORMAT_VERSION};
commit;
"""


class SqliteJournal:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)

    def __init__(self, path: Path, timeout: float):
        self._path, self._timeout, self._idle = path, timeout, list[sqlite3.Connection]()

    def prepare(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._connection() as db:
            if version := db.execute("pragma user_version").fetchone()[0]:
                return int(version)
            db.execute("pragma journal_mode = wal")
            db.executescript(_TABLES)
        return FORMAT_VERSION

    def append(self, data: bytes) -> int:
        with self._connection() as db:
            return db.execute("insert into entries (data) values (?)", [data]).lastrowid or 0

    def read(self, after: int, limit: int) -> list[Entry]:
        query = "select position, data from entries where position > ? order by position limit ?"
        with self._connection() as db:
            return list(map(Entry._make, db.execute(query, [after, limit])))

    def replace(self, entry: Entry) -> None:
        with self._connection() as db:
            if entry.data:
                db.execute("update entries set data = ? where position = ?", entry[::-1])
            else:
                db.execute("delete from entries where position = ?", [entry.position])

    def drop(self, positions: Sequence[int], newest: float) -> None:
        with self._connection() as db:
            db.executemany("delete from entries where position = ?", zip(positions))
            db.execute(
                "insert into facts values ('dropped_until', ?) "
                "on conflict (name) do update set value = max(value, excluded.value)",
                [newest],
            )

    def dropped_until(self) -> float:
        with self._connection() as db:
            found = db.execute("select value from facts where name = 'dropped_until'").fetchone()
        return found[0] if found else -math.inf

    def size(self) -> int:
        with self._connection() as db:
            return used_bytes(db)

    def add_erasure(self, user: int, time: float) -> None:
        with self._connection() as db:
            db.execute("replace into erasures values (?, ?)", [str(user), time])

    def erasures(self) -> dict[int, float]:
        with self._connection() as db:
            return {int(user): time for user, time in db.execute("select * from erasures")}

    def purge(self) -> None:
        with self._connection() as db:
            if db.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
                raise sqlite3.OperationalError("database is locked")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """One that no other thread is using. Commits at the end."""
        try:
            db = self._idle.pop()
        except IndexError:
            db = sqlite3.connect(
                self._path, self._timeout, isolation_level="IMMEDIATE", check_same_thread=False
            )
            db.executescript("pragma synchronous = normal; pragma secure_delete = on")
        try:
            with db:
                yield db
        finally:
            self._idle.append(db)


def used_bytes(db: sqlite3.Connection) -> int:
    pages, free, size = (
        int(db.execute(f"pragma {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
