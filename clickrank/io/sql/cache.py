"""A query's rows into the cache, as files that every later step reads like any others.

A file is named by a digest of its rows that ignores their order, so the same rows are the same
file. With a time column there is a file per day, and only the recent days are fetched again.
"""

import hashlib
import logging
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

from clickrank.config import Database
from clickrank.config.database_url import is_secret_option
from clickrank.io.artifact import Artifact
from clickrank.io.formats.tables import BATCHES, append_batch
from clickrank.io.remote import UnreachableError
from clickrank.io.sources import Source
from clickrank.io.sql.connection import connected, engine_for
from clickrank.io.sql.queries import FetchedRows, read_batches
from clickrank.util.errors import ClickrankError

RETRY_DELAYS = [2.0, 10.0]
LATE_DAYS = 3
UNDATED = ""
HELD_BATCHES = 2  # how many batches' rows may wait for more of their day
_FILE = f"rows{BATCHES}"

Locate = Callable[[str, Any], Artifact]
"""The cache's entry for a name and the inputs that decide its content."""
_EPOCH = date(1970, 1, 1)
_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_PER_DAY = {"YYYYMMDD": 1, "YYYYMMDDhhmmss": 10**6}
_ISO = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Fetched(Artifact):
    """The last complete fetch of a query."""

    days: dict[str, str]
    """The digest of each day's rows."""
    columns: list[str]
    notation: str | None
    """Of the time column."""
    on: str
    """The day of the fetch, in UTC."""
    rows: int
    """How many rows the database sent."""


def fetch(database: Database, key: str, locate: Locate) -> list[Source]:
    """`key` is the config's key for the query."""
    name = database.label(key)
    url = engine_for(database, name).url
    place = [url.get_backend_name(), url.username, url.host, url.port, url.database]
    options = {option: value for option, value in url.query.items() if _selects_data(option)}
    query = [place, options, database.model_dump(exclude={"late_days"})]
    index = locate("query", query)

    def file_of(day: str, digest: str) -> Artifact:
        return locate("rows", [query, day, digest])

    with index.lock():
        last = Fetched.load(index.path) if index.is_intact() else None
        if last and not all(file_of(*entry).is_intact() for entry in last.days.items()):
            last = None
        for delay in [*RETRY_DELAYS, None]:
            try:
                index.write(_Fetch(database, name, last, file_of).into)
                break
            except UnreachableError as error:
                if delay is None:
                    raise
                logging.getLogger(__name__).warning("Retrying in %g s. %s", delay, error)
                time.sleep(delay)
        days = Fetched.load(index.path).days
    return [
        Source(url=str(file_of(day, days[day]).path / _FILE), label=database.label(key, day))
        for day in sorted(days)
    ]


def _selects_data(option: str) -> bool:
    """A new password or token is no reason to fetch everything again."""
    is_about_access = any(word in option.lower() for word in ("pass", "secret", "token", "key"))
    return not (is_about_access or is_secret_option(option))


class _Spool:
    """Appends rows to their day's file.

    They come in any order, so a batch may have a few rows for each of many days. Those wait for
    more, since small pieces are slow to write and to read.
    """

    def __init__(self, folder: Path, time_column: str | None):
        self.sums = Counter[str]()
        self._folder = folder
        self._time_column = time_column
        self._waiting: dict[str, FetchedRows] = {}

    def add(self, day: str, part: FetchedRows) -> None:
        self.sums[day] += sum(map(_row_digest, part.rows))
        self._waiting.setdefault(day, FetchedRows(part.names, [])).rows.extend(part.rows)

    def write(self, keep: int) -> None:
        """The days with the most rows, until no more than `keep` rows wait."""
        sizes = Counter({day: len(part.rows) for day, part in self._waiting.items()})
        waiting = sizes.total()
        for day, size in sizes.most_common():
            if waiting <= keep:
                break
            part = self._waiting.pop(day)
            if self._time_column and day != UNDATED:  # of an id's rows in a catalog, the last holds
                part.rows.sort(key=itemgetter(part.names.index(self._time_column)))
            append_batch(self._folder / f"{day}{BATCHES}", part.table())
            waiting -= size


@dataclass
class _Fetch:
    """One attempt. Nothing of it enters the cache until the last row has arrived."""

    database: Database
    name: str
    last: Fetched | None
    file_of: Callable[[str, str], Artifact]

    def into(self, out: Path) -> Fetched:
        today, first = datetime.now(UTC).date(), self._first_day()
        spool, rows = _Spool(out, self.database.time), 0
        since, kept, columns, notations = None, {}, list[str](), set[str | None]()
        if first and (last := self.last):
            since, columns = start_of(first, str(last.notation)), last.columns
            kept = {day: last.days[day] for day in last.days if UNDATED < day < first.isoformat()}
            notations.add(last.notation)
        with connected(self.database, self.name) as connection:
            for batch in read_batches(connection, self.database, self.name, since):
                if first and batch.names != columns:  # the older days would lack a new column
                    break
                columns, rows = batch.names, rows + len(batch.rows)
                for day, part in self._by_day(batch, notations):
                    if day not in kept:
                        spool.add(day, part)
                spool.write(keep=HELD_BATCHES * len(batch.rows) if self.database.time else 0)
            else:
                spool.write(keep=0)
                header = _row_digest(tuple(columns))
                days = kept | {day: f"{header + total:x}" for day, total in spool.sums.items()}
                days = days or {UNDATED: "empty"}
                self._store(out, {day: days[day] for day in days if day not in kept})
                notation = next(iter(notations), None)
                return Fetched(out, days, columns, notation, today.isoformat(), rows)
        return _Fetch(self.database, self.name, None, self.file_of).into(out)

    def _first_day(self) -> date | None:
        """The first day to fetch again. Times in the future do not move it."""
        if not (last := self.last) or not last.notation:
            return None
        if not (past := [day for day in last.days if UNDATED < day <= last.on]):
            return None
        newest = date.fromisoformat(max(past))
        late = LATE_DAYS if self.database.late_days is None else self.database.late_days
        return newest - timedelta(min(late, (newest - date.min).days))

    def _by_day(
        self, batch: FetchedRows, notations: set[str | None]
    ) -> Iterator[tuple[str, FetchedRows]]:
        if not (column := self.database.time):
            yield UNDATED, batch
            return
        days: dict[date | None, list[tuple[Any, ...]]] = defaultdict(list)
        index, remedy = batch.names.index(column), "Convert it in the query, or leave out `time`."
        for row in batch.rows:
            if row[index] is None:
                days[None].append(row)
            elif dated := day_of(row[index]):
                days[dated[0]].append(row)
                if row[index]:  # 0 is the same time in every unit
                    notations.add(dated[1])
            else:
                raise ClickrankError(
                    f"{self.name}: {column!r} holds {row[index]!r:.60}, which the database "
                    f"cannot compare as a time. {remedy}"
                )
        if len(notations) > 1:
            mixed = " and ".join(sorted(map(str, notations)))
            raise ClickrankError(f"{self.name}: {column!r} mixes {mixed}. {remedy}")
        for day, rows in days.items():
            yield day.isoformat() if day else UNDATED, FetchedRows(batch.names, rows)

    def _store(self, out: Path, days: dict[str, str]) -> None:
        for day, digest in days.items():
            (spooled := out / f"{day}{BATCHES}").touch()
            with (artifact := self.file_of(day, digest)).lock():
                if not artifact.is_intact():
                    artifact.write(partial(_moved, spooled))
            spooled.unlink(missing_ok=True)


def _moved(file: Path, out: Path) -> Artifact:
    file.rename(out / _FILE)
    return Artifact(out)


def _row_digest(row: tuple[Any, ...]) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(row).encode(), digest_size=16).digest())


def day_of(value: Any) -> tuple[date, str] | None:
    """The day and the name of the notation, unless a database cannot compare such times."""
    if isinstance(value, datetime):
        return value.date(), "times with a zone" if value.tzinfo else "times"
    if isinstance(value, date):
        return value, "dates"
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and _ISO.match(value):
            return date.fromisoformat(value[:10]), "text"
        if type(value) in (int, float):
            for notation, unit in _PER_DAY.items():
                if 1950_00_00 <= value // unit < 2100_00_00:
                    return date.fromisoformat(str(int(value // unit))), notation
            for notation, unit in _PER_SECOND.items():
                if abs(value) < 10**11 * unit:  # 1973 in the next finer unit
                    return _EPOCH + timedelta(value // (86_400 * unit)), notation
    return None


def start_of(day: date, notation: str) -> Any:
    if notation in _PER_SECOND:
        return (day - _EPOCH).days * 86_400 * _PER_SECOND[notation]
    if notation in _PER_DAY:
        return int(f"{day:%Y%m%d}") * _PER_DAY[notation]
    midnight = datetime(day.year, day.month, day.day)
    return {
        "times with a zone": midnight.replace(tzinfo=UTC),
        "times": midnight,
        "dates": day,
        "text": day.isoformat(),
    }[notation]
