"""Rolling up what is new in the service's log."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic_core import from_json, to_json

from clickrank.config.formats import ERASURES
from clickrank.data.erased import IDS, Traces
from clickrank.events.event import Event, added_up
from clickrank.events.visitors import USUAL_NAMES, Visitor
from clickrank.experiments.design import event_names_of
from clickrank.io.formats.json_lines import flatten
from clickrank.io.sources import Source
from clickrank.io.values.conversion import as_id
from clickrank.io.values.scalars import id_texts
from clickrank.model.registry import Registry
from clickrank.monitoring.days import SCHEMAS, Days, Kind, Place, days_later
from clickrank.monitoring.summary import summarise
from clickrank.traffic.erasures import ids_in, key_of, latest_by_key, read_erasures
from clickrank.traffic.log import (
    COMPRESSION,
    Stored,
    as_record,
    fetched,
    log_files,
    refresh_log,
    stored,
)
from clickrank.traffic.records import Answer, ItemChanges, Record, Reported, arrival
from clickrank.util.names import canonical, plain_text
from encoders.columns.hashing import hash_strings

_MAX_CHANGES = 2_000  # of each batch and day; they are only a sample for drift
_MAX_CHARACTERS = 200
_USUAL_WORDS = ("query", "keywords", "search_term", "q")
DETAIL_DAYS, SUMMARY_DAYS = 45, 800
LOCK_SECONDS = 600
_BATCH_BYTES = 32 << 20


class Naming:
    """What the current version's config calls things."""

    def __init__(self, registry: Registry):
        self.model = registry.name
        self.events = event_names_of(registry.current())
        self.roles = self.events.columns

    def words(self, query: dict[str, Any]) -> str:
        """What was searched for, as it was typed."""
        fields = {canonical(name): value for name, value in flatten(query).items()}
        names = [name for name in self.roles.query if name != self.roles.user][:1] or _USUAL_WORDS
        texts = (as_id(fields.get(canonical(name))) for name in names)
        return " ".join(next(filter(None, texts), "").split())[:_MAX_CHARACTERS]

    def visitor(self, query: dict[str, Any]) -> Visitor:
        return Visitor.of(query, self.roles)


def plain_words(text: str) -> str:
    return plain_text(text)[:_MAX_CHARACTERS]


def keys_of(texts: list[str | None]) -> np.ndarray:
    keys = hash_strings([text or "" for text in texts])
    return keys * np.array(list(map(bool, texts)), np.uint64)


class Rows:
    def __init__(self, naming: Naming):
        self._naming = naming
        self._rows = defaultdict[tuple[str, Kind], list[dict[str, Any]]](list)
        self._logins: set[tuple[str | None, ...]] = set()

    def add(self, record: Record | ItemChanges, line: bytes) -> str:
        """Returns its day."""
        time = arrival(record)
        day = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"
        if isinstance(record, Reported):
            self._rows[day, "events"] += self._events(record, time, day)
        elif isinstance(record, ItemChanges):
            if len(changes := self._rows[day, "changes"]) < _MAX_CHANGES:
                pairs = (pair for change in record.items[:200] for pair in change.values.items())
                changes += [{"time": time, "column": n, "value": to_json(v)} for n, v in pairs]
        elif record.for_model in (None, self._naming.model):
            self._rows[day, "searches"].append(self._search(record, time, line))
        return day

    def tables(self) -> dict[tuple[str, Kind], pa.Table]:
        return {key: _table(rows, SCHEMAS[key[1]]) for key, rows in self._rows.items() if rows}

    def _search(self, answer: Answer, time: float, line: bytes) -> dict[str, Any]:
        words = self._naming.words(answer.query)
        moved = {name for n in set(answer.moved_by) - {-1} for name in answer.rules[n]}
        return self._naming.visitor(answer.query)._asdict() | {
            "search": as_id(answer.search_id),
            "time": time,
            "query": plain_words(words),
            "words": words,
            "model": answer.model,
            "milliseconds": answer.milliseconds,
            "is_first_page": not answer.offset,
            "rules": sorted({*moved, *answer.hidden}),
            "items": id_texts(answer.items),
            "is_miss": answer.is_miss,
            "added": [id for id in answer.items if id in answer.added],
            "record": line,
        }

    def _events(self, record: Reported, time: float, day: str) -> Iterator[dict[str, Any]]:
        for place, event in enumerate(added_up(self._naming.events.read(record.events))):
            meaning = event.meaning
            if not meaning.is_choice and not meaning.is_sale and not self._is_new_login(event, day):
                continue
            yield event.visitor._asdict() | {
                "search": event.search,
                "time": time,
                "item": event.item,
                "name": meaning.name,
                "is_click": meaning.is_choice,
                "is_sale": meaning.is_sale,
                "revenue": event.revenue,
                "identity": event.identity or f"{record.time} {place} {event.visitor}",
            }

    def _is_new_login(self, event: Event, day: str) -> bool:
        """Of other events, the first is kept that gives a session or a search its user."""
        login = day, event.user, event.session or event.search
        is_new = all(login) and login not in self._logins
        self._logins.add(login)
        return is_new


def _table(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    columns: list[Any] = []
    for field in schema:
        values = [row[field.name] for row in rows]
        columns.append(keys_of(values) if field.type == pa.uint64() else values)
    return pa.table(columns, schema=schema)


class Rolled(NamedTuple):
    records: int
    days: list[str]


def unread_bytes(days: Days, folders: Sequence[Path]) -> int:
    """Roughly, since a compressed file does not tell its size."""
    total = 0
    for path, file in _changed_files(days, folders):
        place = days.contents.places.get(_name(path), Place())
        before = place.stamp[1] if place.stamp and place.stamp[1] <= file.size else 0
        growth = (
            (file.size - before) * COMPRESSION if file.is_compressed else file.size - place.read
        )
        total += max(abs(growth), 1)
    return total


def roll_up(registry: Registry, folders: Sequence[Path], wait: float = LOCK_SECONDS) -> Rolled:
    """A kill loses only the work since the last save. Raises filelock's Timeout."""

    def roll(folder: Path) -> Rolled:
        days = Days(registry, folder=folder)
        before = days.contents.model_copy(deep=True)
        try:
            rolled = update(days, Naming(registry), folders)
            if days.contents != before:
                days.save()
        except OSError:
            Days(registry, folder=folder).remove_unlisted()  # or each try would fill the disk more
            raise
        return rolled

    with registry.rollup.hold("rollup", wait):
        refresh_log(folders)  # or a file that another machine has rolled up would pass for expired
        return registry.rollup.change(roll)


def update(
    days: Days,
    naming: Naming,
    folders: Sequence[Path],
    reads_log: bool = True,
    skipped: Collection[str] = (),
) -> Rolled:
    """Adds the log's new records, except those of the `skipped` files, and removes erased users."""
    contents = days.contents
    changed = list(_changed_files(days, folders)) if reads_log else []
    if any(_was_rewritten(days, path, file) for path, file in changed):
        days.forget_details()
        changed = list(_changed_files(days, folders))
    n_records = 0
    touched = set[str]()
    for path, file in changed:
        if path in skipped:
            continue
        place = contents.places.setdefault(_name(path), Place())
        for lines in filter(None, _new_lines(path, place.read)):
            touched |= _add(days, naming, path, lines)
            n_records += len(lines)
            place.read += sum(map(len, lines))
            place.last_line, place.checksum = len(lines[-1]), zlib.crc32(lines[-1])
        place.stamp, place.path = file.stamp, path
    altered = touched | _erase(days, naming, folders, touched)
    # A click may come on the day after its search.
    for day in (altered | {days_later(day, -1) for day in altered}) & set(contents.days):
        if contents.days[day].parts:
            summarise(days, day)
    _expire(days, folders)
    return Rolled(n_records, sorted(touched))


def erasures_checksum(folders: Sequence[Path]) -> int:
    """0 if there are none."""
    paths = (folder / ERASURES for folder in sorted(folders))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths if path.exists()))


def _name(path: str) -> str:
    """The service names each file uniquely, so a moved log is not read twice."""
    return Path(path).name


def _changed_files(days: Days, folders: Sequence[Path]) -> Iterator[tuple[str, Stored]]:
    for path in sorted(path for folder in folders for path in log_files(folder)):
        file = stored(path)
        if file and file.stamp != days.contents.places.get(_name(path), Place()).stamp:
            yield path, file


def _was_rewritten(days: Days, path: str, stored: Stored) -> bool:
    """As `clickrank scrub` does. Then the place that it was read up to means nothing.

    Compression replaces a file too, but leaves its last read line where it was.
    """
    place = days.contents.places.get(_name(path))
    if not place or (place.stamp and place.stamp[0] == stored.stamp[0]):
        return False
    with Source(url=fetched(path)).open() as file:
        file.seek(place.read - place.last_line)
        return zlib.crc32(file.read(place.last_line)) != place.checksum


def _new_lines(path: str, start: int) -> Iterator[list[bytes]]:
    """Without a last line that is still being written."""
    with Source(url=fetched(path)).open() as file:
        file.seek(start)
        while lines := file.readlines(_BATCH_BYTES):
            is_whole = lines[-1].endswith(b"\n")
            yield lines if is_whole else lines[:-1]
            if not is_whole:
                return


def _add(days: Days, naming: Naming, path: str, lines: list[bytes]) -> set[str]:
    rows, source, touched = Rows(naming), Source(url=path), set[str]()
    for line in lines:
        if record := as_record(line, source):
            touched.add(rows.add(record, line.rstrip()))
        else:
            days.contents.damaged_lines += bool(line.strip())
    for (day, kind), table in rows.tables().items():
        days.append(day, kind, table)
        days.contents.days[day].sources.add(_name(path))
    return touched


def _erase(days: Days, naming: Naming, folders: Sequence[Path], touched: set[str]) -> set[str]:
    """Removes the rows of erased users. Returns the days that had some."""
    checksum = erasures_checksum(folders)
    wanted = touched if checksum == days.contents.erasures else days.names
    days.contents.erasures = checksum
    if not checksum or not wanted:
        return set()
    users = [user for folder in folders for user in read_erasures(folder)]
    until = latest_by_key(users)
    columns = {user.column or naming.roles.user for user in users} - {None, USUAL_NAMES["user"]}

    def owners(day: str, kind: Kind) -> pd.DataFrame:
        rows = days.read(day, kind, [*IDS, "time"]).to_pandas()
        for column in columns if kind == "searches" else ():
            # Only a model tells the roll-up of another name for the user.
            is_unread = days.read(day, kind, ["model"])["model"].is_null().to_numpy()
            places = np.flatnonzero(is_unread | (column != naming.roles.user))
            records = days.read(day, kind, ["record"])["record"].take(places) if len(places) else []
            for place, record in zip(places, records, strict=True):
                ids = ids_in(from_json(record.as_py())["query"], str(column))
                for key in until.keys() & map(key_of, ids):
                    rows.loc[place, "user"] = np.uint64(key)
        return rows

    kinds: list[Kind] = ["searches", "events"]
    parts = [(day, kind) for day in wanted for kind in kinds]
    traces = Traces(until)
    traces.learn(pd.concat(traces.relevant(owners(*part)) for part in parts))
    erased = set()
    for day, kind in parts:
        if (is_theirs := traces.mask(owners(day, kind))).any():
            days.replace(day, kind, days.read(day, kind).filter(~is_theirs))
            erased.add(day)
    return erased


def _expire(days: Days, folders: Sequence[Path]) -> None:
    """A day's searches go with its log files, so that `--log-days` holds here too."""
    contents = days.contents
    present = {_name(path) for folder in folders for path in log_files(folder)}
    gone = {name for name, place in contents.places.items() if place.is_gone} - present
    for age, name in enumerate(days.names):
        day = contents.days[name]
        if day.parts and (age >= DETAIL_DAYS or day.sources <= gone):
            day.parts.clear()
            day.sources.clear()
        if age >= SUMMARY_DAYS:
            del contents.days[name]
    # A file that comes back must not be added to the rows that are left of it.
    for name in gone.difference(*(day.sources for day in contents.days.values())):
        del contents.places[name]
