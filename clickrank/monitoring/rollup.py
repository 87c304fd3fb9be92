"""Rolling up what is new in the service's log."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic_core import from_json

from clickrank.config import Labels
from clickrank.config.durations import DAY
from clickrank.config.formats import ERASURES
from clickrank.data.erased import IDS, Traces
from clickrank.events.event import Event, added_up
from clickrank.events.visitors import USUAL_NAMES, Visitor
from clickrank.experiments.design import event_names_of
from clickrank.io.formats.json_lines import flatten
from clickrank.io.sources import Source
from clickrank.io.values.conversion import as_id
from clickrank.io.values.scalars import id_texts, plain_seconds
from clickrank.model.registry import Registry
from clickrank.monitoring.days import (
    COUNTED_SECONDS,
    LATE,
    SCHEMAS,
    SEARCHES,
    Days,
    Kind,
    Place,
    days_later,
    keys_of,
)
from clickrank.monitoring.summary import COPY_DAYS, summarise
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

_MAX_CHARACTERS = 1_000
_KEY_CHARACTERS = 200
_MAX_NAMES = 30
"""Of the events that are counted. Further names in one batch of the log are not."""
_USUAL_WORDS = ["keywords", "query", "search_term", "q"]
DETAIL_DAYS, SUMMARY_DAYS = 45, 800
LOCK_SECONDS = 600
_BATCH_BYTES = 32 << 20


class Naming:
    """What the current version's config calls things."""

    def __init__(self, registry: Registry):
        self.model = registry.name
        version = registry.current()
        self.events = event_names_of(version)
        labels = Labels.model_validate(version.lineage["config"]["labels"] if version else {})
        self.attribution = labels.attribution_seconds(is_traffic=True)
        self.roles = self.events.columns
        of_query = [name for name in self.roles.query if name != self.roles.user]
        self.word_columns = of_query[:1] or _USUAL_WORDS

    def words_field(self, query: dict[str, Any]) -> dict[str, str]:
        """The query's field with what was searched for, as it was typed. Empty if it has none."""
        fields = {canonical(name): (name, as_id(value)) for name, value in flatten(query).items()}
        for wanted in self.word_columns:
            name, text = fields.get(canonical(wanted), ("", None))
            if text:
                return {name: text}
        return {}

    def words(self, query: dict[str, Any]) -> str:
        return " ".join("".join(self.words_field(query).values()).split())

    def visitor(self, query: dict[str, Any]) -> Visitor:
        return Visitor.of(query, self.roles)


def plain_words(text: str) -> str:
    return plain_text(text)[:_KEY_CHARACTERS]


class Rows:
    def __init__(self, naming: Naming, days: Days):
        self._naming = naming
        self._days = days
        self._rows = defaultdict[tuple[str, Kind], list[dict[str, Any]]](list)
        self._counts = Counter[tuple[float, str]]()
        self._names: set[str] = set()
        self._logins: set[tuple[str | None, ...]] = set()

    def add(self, record: Record | ItemChanges, line: bytes) -> None:
        time = arrival(record)
        if isinstance(record, Reported):
            self._add_events(record, time)
        elif isinstance(record, Answer) and record.for_model in (None, self._naming.model):
            self._rows[_day(time), "searches"].append(self._search(record, time, line))
            self._count(time, SEARCHES, not record.offset)
            self._count(time, LATE, record.is_late)

    def tables(self) -> dict[tuple[str, Kind], pa.Table]:
        for (time, name), count in (+self._counts).items():
            self._rows[_day(time), "counts"].append({"time": time, "name": name, "count": count})
        return {key: _table(rows, SCHEMAS[key[1]]) for key, rows in self._rows.items() if rows}

    def _count(self, time: float, name: str, count: int = 1) -> None:
        self._counts[time - time % COUNTED_SECONDS, name] += count

    def _search(self, answer: Answer, time: float, line: bytes) -> dict[str, Any]:
        words = self._naming.words(answer.query)
        moved = {name for n in set(answer.moved_by) - {-1} for name in answer.rules[n]}
        return self._naming.visitor(answer.query)._asdict() | {
            "search": as_id(answer.search_id),
            "time": time,
            "query": plain_words(words),
            "words": words if len(words) <= _MAX_CHARACTERS else f"{words[:_MAX_CHARACTERS]}…",
            "model": answer.model,
            "milliseconds": answer.milliseconds,
            "is_first_page": not answer.offset,
            "rules": sorted({*moved, *answer.hidden}),
            "items": id_texts(answer.items),
            "is_miss": answer.is_miss,
            "added": [id for id in answer.items if id in answer.added],
            "record": line,
            "revision": answer.revision,
        }

    def _add_events(self, record: Reported, time: float) -> None:
        day = _day(time)
        for place, event in enumerate(added_up(self._naming.events.read(record.events))):
            meaning = event.meaning
            if meaning.name and (meaning.name in self._names or len(self._names) < _MAX_NAMES):
                self._names.add(meaning.name)
                self._count(time, meaning.name[:_KEY_CHARACTERS])
            if not meaning.is_choice and not meaning.is_sale and not self._is_new_login(event, day):
                continue
            row = event.visitor._asdict() | {
                "search": event.search,
                "time": time,
                "item": event.item,
                "name": meaning.name,
                "is_click": meaning.is_choice,
                "is_sale": meaning.is_sale,
                "revenue": event.revenue,
                "identity": event.identity or f"{record.time} {place} {event.visitor}",
                "currency": event.currency,
            }
            self._rows[self._day_of_sale(event, time) if meaning.is_sale else day, "events"] += [
                row
            ]

    def _day_of_sale(self, sale: Event, arrived: float) -> str:
        """That of its own time, since orders are often sent in later. But only a day whose searches
        are still here can be summed again.
        """
        made = plain_seconds(sale.time)
        if arrived - (COPY_DAYS - 1) * DAY < made < arrived:
            known = self._days.contents.days.get(day := _day(made))
            if (known and known.parts) or self._rows.get((day, "searches")):
                return day
        return _day(arrived)

    def _is_new_login(self, event: Event, day: str) -> bool:
        """Of other events, the first is kept that gives a session or a search its user."""
        login = day, event.user, event.session or event.search
        is_new = all(login) and login not in self._logins
        self._logins.add(login)
        return is_new


def _day(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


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
            summarise(days, day, naming.attribution)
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
    rows, source = Rows(naming, days), Source(url=path)
    for line in lines:
        if record := as_record(line, source):
            rows.add(record, line.rstrip())
        else:
            days.contents.damaged_lines += bool(line.strip())
    tables = rows.tables()
    for (day, kind), table in tables.items():
        days.append(day, kind, table)
        days.contents.days[day].sources.add(_name(path))
    return {day for day, _ in tables}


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
