"""Journalled records as one model's events."""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.activity.events import Events
from clickrank.activity.live.scratch import select_in
from clickrank.activity.reading import EventReader
from clickrank.activity.spec import Spec
from clickrank.config import Columns
from clickrank.io.context import ReadContext
from clickrank.io.fields import GRADE, LINE
from clickrank.io.formats.json_lines import flatten
from clickrank.io.sources import Source
from clickrank.io.values.schema import Schema
from clickrank.traffic.records import Answer, Record, as_rows, event_column, n_rows
from clickrank.util.groups import run_starts
from clickrank.util.names import canonical
from encoders.columns.arrays import to_arrow, to_seconds, to_text

EVENT_ID = "event_id"
Numbered = Sequence[tuple[int, Record]]
_SOURCE = Source(url="store")


@dataclass
class Read:
    events: list[Events] = field(default_factory=list)
    times: dict[int, float] = field(default_factory=dict)
    """Per position, the median time of its rows."""
    newest: dict[int, float] = field(default_factory=dict)
    unreadable: int = 0
    """Rows."""


class RecordReader:
    def __init__(self, db: sqlite3.Connection, spec: Spec, columns: Columns, schema: Schema):
        self._db, self._spec, self._columns, self._schema = db, spec, columns, schema
        self._event = event = event_column(columns)
        # A table has one name per role, so each row's other names are replaced beforehand.
        own = {role: getattr(columns, role) for role in ("user", "session", "time", "item")}
        renamed = {n: (own | {"event": event})[role] for role, n in spec.settings.renamed.items()}
        others = dict.fromkeys(columns.chosen, columns.item) | renamed
        others |= {} if columns.event else dict.fromkeys(spec.filter, event)
        self._aliases = {canonical(n): to for n, to in others.items() if to and n != to}
        used = [*own.values(), *columns.search, columns.position, spec.query, *spec.logged]
        self._used = {canonical(name) for name in used if name}
        db.executescript(
            "create table unstamped (key integer primary key, time real);"
            "create index unstamped_time on unstamped (time)"
        )

    def read(self, records: Mapping[int, Record], clock: float) -> Read:
        """The records, by position, less the retries of events without a time."""
        numbered, found = [(at, self._prepared(record)) for at, record in records.items()], Read()
        pending = [numbered]
        while pending:
            part = pending.pop()
            try:
                self._read(part, clock, found)
            except sqlite3.Error:
                raise
            except Exception:  # whatever a record holds, the journal must go on
                if part is numbered:
                    pending = _by_shape(part)[::-1]
                else:
                    found.unreadable += sum(n_rows(record) for _, record in part)
        return found

    def expire(self, before: float) -> None:
        self._db.execute("delete from unstamped where time < ?", [before])

    def _prepared(self, record: Record) -> Record:
        if isinstance(record, Answer):
            values = {n: v for n, v in record.values.items() if canonical(n) in self._used}
            query = {n: v for n, v in flatten(record.query).items() if canonical(n) in self._used}
            return record.model_copy(update={"values": values, "query": query})
        if not self._aliases:
            return record
        return record.model_copy(update={"events": list(map(self._renamed, record.events))})

    def _renamed(self, event: dict[str, Any]) -> dict[str, Any]:
        row = flatten(event)
        others = {name: self._aliases.get(canonical(name)) for name in row}
        kept = {name: value for name, value in row.items() if not others[name]}
        return kept | {to: row[n] for n, to in others.items() if to and row[n] is not None}

    def _read(self, records: Numbered, clock: float, found: Read) -> None:
        """Changes nothing if the records cannot be read."""
        if not any(n_rows(record) for _, record in records):
            return
        roles, context = self._columns, ReadContext(_SOURCE, self._schema.dialect, 0)
        reader = EventReader(self._spec, roles, self._schema)
        table = reader.with_known_names(as_rows(records, roles))
        keys, retries = self._retries(table, {at: record.time for at, record in records})
        if retries:
            table = table.take(np.delete(np.arange(len(table)), retries))
        if not len(table):
            return
        events = reader.single_events(table, context)
        times, lines = events["time"], table[LINE].to_numpy()
        if events.size < len(table) and roles.time:
            times = to_seconds(self._schema.column(roles.time, to_arrow(table[roles.time]), ""))
            times, lines = times[~np.isnan(times)], lines[~np.isnan(times)]
        times = times[np.lexsort([times, lines])]
        for start, end in pairwise([*run_starts(lines).tolist(), len(lines)]):
            at = int(lines[start])
            found.times[at] = float(times[(start + end - 1) // 2])
            found.newest[at] = max(float(times[end - 1]), found.newest.get(at, -np.inf))
        self._db.executemany("insert into unstamped values (?, ?)", [(k, clock) for k in keys])
        found.events.append(events)
        found.unreadable += len(context.rejections)

    def _retries(self, table: pa.Table, stamps: dict[int, str]) -> tuple[list[int], list[int]]:
        """Copies of an event without a time have different stamps, so its ids must tell.

        Returns the keys of such events that are new, and the rows of those that are not.
        """
        roles, given = self._columns, table.column_names
        if not table[GRADE].null_count:
            return [], []
        times, grades = table[roles.time].to_pylist(), table[GRADE].to_pylist()
        rows = [
            row
            for row, number in enumerate(table[LINE].to_pylist())
            if grades[row] is None and times[row] == stamps[number]
        ]
        if not rows:
            return [], []
        own, ids = table.take(rows), [name for name in given if canonical(name) == EVENT_ID]

        def texts(names: Sequence[str | None]) -> list[tuple[str | None, ...]]:
            found = [to_text(own[n].combine_chunks()).to_pylist() for n in names if n in given]
            return [tuple(filter(None, (values[i] for values in found))) for i in range(len(own))]

        what = texts([roles.item, self._event, roles.user])
        keys = {
            row: hash(parts)
            for row, parts in zip(
                rows, zip(texts(ids), texts(roles.search), what, strict=True), strict=True
            )
            if parts[0] or parts[1]
        }
        query = "select key from unstamped where key in ({})"
        seen = {key for (key,) in select_in(self._db, query, list(keys.values()))}
        new, retries = [], []
        for row, key in keys.items():
            if key in seen:
                retries.append(row)
            else:
                seen.add(key)
                new.append(key)
        return new, retries


def _by_shape(records: Numbered) -> list[list[tuple[int, Record]]]:
    """Each record alone, and its events by the types of their values, which is what can fail."""
    parts: list[list[tuple[int, Record]]] = []
    for number, record in records:
        if isinstance(record, Answer):
            parts.append([(number, record)])
            continue
        shapes: dict[frozenset[tuple[str, type]], list[dict[str, Any]]] = {}
        for event in record.events:
            shapes.setdefault(frozenset((n, type(v)) for n, v in event.items()), []).append(event)
        parts += [[(number, record.model_copy(update={"events": e}))] for e in shapes.values()]
    return parts
