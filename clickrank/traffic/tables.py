"""The service's records as tables. Callers may send any JSON, and none may stop a later run."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.events.event import EventNames, retry_keys
from clickrank.io.fields import (
    ACTIVITY,
    ARRIVAL,
    CHANGED,
    EMPTIED,
    EVERYTHING,
    GRADE,
    LINE,
    OFFERED,
    PREFIX,
    REPORTED,
    RETRY,
)
from clickrank.io.values.schema import CLEAR_MAJORITY
from clickrank.traffic import limits
from clickrank.traffic.records import Answer, ItemChanges, Record, Reported, arrival, n_rows
from clickrank.util.names import match_names
from encoders.columns.arrays import to_arrow

UNFIT = "values of {!r} set aside: past the limits, or unlike the column's others"
RARE = "values set aside: their fields are the rarest of too many"
MISNAMED = "values set aside: their field's name cannot be a column's"


class _Cells:
    """Callers' values by name, without the gaps, which may be far more."""

    def __init__(self) -> None:
        self.size = 0
        self._rows = defaultdict[str, list[int]](list)
        self._values = defaultdict[str, list[Any]](list)

    def add_row(self, fields: Mapping[str, Any]) -> None:
        for name, value in fields.items():
            self._rows[name].append(self.size)
            self._values[name].append(value)
        self.size += 1

    def add_columns(self, columns: Mapping[str, Sequence[Any]], size: int) -> None:
        rows = list(range(self.size, self.size + size))
        for name, values in columns.items():
            if None in values:
                self._rows[name] += (rows[n] for n, value in enumerate(values) if value is not None)
                self._values[name] += (value for value in values if value is not None)
            else:
                self._rows[name] += rows
                self._values[name] += values
        self.size += size

    def columns(
        self, needed: Collection[str], single: Collection[str], notes: Counter[str]
    ) -> dict[str, pa.Array]:
        """The `needed` ones stay however rare they are, and the `single` ones hold no lists."""
        counts = {}
        for name, values in self._values.items():
            if name and not name.startswith((PREFIX, ACTIVITY)) and len(name) <= limits.MAX_NAME:
                counts[name] = len(values)
            else:
                notes[MISNAMED] += len(values)
        for name in limits.rarest(counts, self.size, needed):
            notes[RARE] += counts.pop(name)
        return {name: self._column(name, name in single, notes) for name in counts}

    def _column(self, name: str, is_single: bool, notes: Counter[str]) -> pa.Array:
        values = self._values[name]
        if not limits.are_small(values):
            kept = _alike(values, is_single)
            notes[UNFIT.format(name)] += kept.count(None) - values.count(None)
            values = kept
        if len(values) == self.size:
            return to_arrow(values)
        places = np.full(self.size, -1)
        places[self._rows[name]] = np.arange(len(values))
        return to_arrow(values).take(pa.array(places, mask=places < 0))


def _alike(values: list[Any], is_single: bool) -> list[Any]:
    """With None for those past the limits, and for a few that would change the column's kind."""
    distinct = {id(value): value for value in values}  # a query's is there once for each item
    usable = {key: value for key, value in distinct.items() if _is_usable(value)}
    counts = Counter(map(id, values))
    total = sum(counts[key] for key in usable)
    lists = [key for key, value in usable.items() if type(value) is list]
    vectors = [key for key in lists if limits.is_vector(usable[key])]
    if is_single or sum(counts[key] for key in lists) < (1 - CLEAR_MAJORITY) * total:
        usable = {key: value for key, value in usable.items() if type(value) is not list}
    elif sum(counts[key] for key in vectors) >= CLEAR_MAJORITY * total:
        usable = {key: usable[key] for key in vectors}
    return [usable.get(id(value)) for value in values]


def _is_usable(value: Any) -> bool:
    if type(value) is list and {list, dict}.intersection(map(type, value)):
        return False
    return value is not None and type(value) is not dict and not limits.excess(value)


def as_rows(
    records: Iterable[tuple[int, Record]], names: EventNames, notes: Counter[str]
) -> pa.Table:
    """From numbered records, a row per returned item or event, under the log's column names.

    An item's row has no event name; its grade is 0. `notes` counts the values that are set aside.
    """
    cells = _Cells()
    ours = defaultdict[str, list[Any]](list)
    retries: list[str | None] = []
    for line, record in records:
        size = n_rows(record)
        if isinstance(record, Answer):
            cells.add_columns(_items(record, names, notes), size)
            retries += [None] * size
        else:
            retries += _add_events(record, names, cells)
        is_answer = isinstance(record, Answer)
        shared = {
            GRADE: 0 if is_answer else None,
            LINE: line,
            ARRIVAL: arrival(record),
            OFFERED: isinstance(record, Answer) and record.impressions == "reported",
            REPORTED: not is_answer,
        }
        for name, value in shared.items():
            ours[name] += [value] * size
    columns = cells.columns([names.event, *names.known], _single(names), notes)
    columns |= {name: to_arrow(values) for name, values in ours.items()}
    if any(ours[REPORTED]):
        columns[RETRY] = retry_keys(retries)
    return pa.table(columns)


def as_item_rows(
    records: Iterable[tuple[int, ItemChanges]], names: EventNames, notes: Counter[str]
) -> pa.Table:
    """A row for each change, and one without a time for the values that it replaced."""
    cells = _Cells()
    rows: list[tuple[int, float, str | None, list[str] | None]] = []
    for line, record in records:
        when = arrival(record)
        for change in record.items:
            key = {names.columns.item: change.id}
            if change.before:
                cells.add_row(change.before | key)
                rows.append((line, when, None, None))
            emptied = [name for name, value in change.values.items() if value is None]
            time = record.time if change.time is None else str(change.time)
            cells.add_row(change.values | key)
            rows.append((line, when, time, [EVERYTHING] if change.is_removal else emptied))
    lines, arrivals, times, emptied_names = zip(*rows, strict=True)
    ours = {LINE: to_arrow(lines), ARRIVAL: to_arrow(arrivals), CHANGED: to_arrow(times)}
    ours[EMPTIED] = pa.array(emptied_names, pa.list_(pa.string()))
    return pa.table(cells.columns(names.known, _single(names), notes) | ours)


def _single(names: EventNames) -> set[str]:
    """The columns whose role takes one value."""
    columns = names.columns
    roles = {columns.item, columns.user, names.event, *columns.search, *names.filter}
    return {*filter(None, roles), *columns.never_features} - set(columns.lists)


def _items(answer: Answer, names: EventNames, notes: Counter[str]) -> dict[str, list[Any]]:
    columns = names.columns
    size = len(answer.items)
    known = list(columns.named)
    shared = _known(dict(limits.leaves(answer.query)), known)
    left = limits.MAX_QUERY_SIZE
    for name in sorted(shared, key=lambda name: limits.size(shared[name])):
        left -= limits.size(shared[name])
        if left < 0 or (name == columns.time and type(shared[name]) is list):
            notes[UNFIT.format(name)] += size
            shared[name] = None
    if len(columns.search) == 1:
        shared[columns.search[0]] = answer.search_id
    if columns.time and shared.get(columns.time) is None:
        shared[columns.time] = answer.time
    fields = {name: [value] * size for name, value in shared.items()}
    for name, values in _known(answer.values, known).items():
        fields[name] = [shared.get(name) if value is None else value for value in values]
    if columns.engine_rank and columns.engine_rank not in fields:
        # An order by price, say, tells nothing of how relevant the engine finds an item.
        fields[columns.engine_rank] = [None] * size if answer.keep_order else answer.engine_ranks
    if columns.engine_rank and answer.added:
        ranks = zip(answer.items, fields[columns.engine_rank], strict=True)
        fields[columns.engine_rank] = [None if id in answer.added else rank for id, rank in ranks]
    if columns.position:
        fields[columns.position] = list(answer.positions)
    return fields | {columns.item: answer.items, names.event: [None] * size}


def _add_events(reported: Reported, names: EventNames, cells: _Cells) -> list[str | None]:
    """Returns their retry keys."""
    events = names.read(dict(limits.leaves(event)) for event in reported.events)
    time = names.columns.time
    for event in events:
        if time and event.fields.get(time) is None:
            event.fields[time] = reported.time
        cells.add_row(event.fields)
    return [event.retry_key for event in events]


def _known(values: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return dict(zip(match_names(list(values), names), values.values(), strict=True))
