"""The service's records as rows of a log."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import pyarrow as pa

from clickrank.io.fields import (
    ARRIVAL,
    CHANGED,
    EMPTIED,
    EVERYTHING,
    GRADE,
    LINE,
    OFFERED,
    REPORTED,
)
from clickrank.io.formats.json_lines import flatten
from clickrank.traffic.names import EventNames
from clickrank.traffic.records import Answer, ItemChanges, Record, Reported
from clickrank.util.names import match_names
from encoders.columns.arrays import to_arrow

OWN_COLUMNS = (LINE, GRADE, ARRIVAL, OFFERED, REPORTED)


def as_rows(records: Iterable[tuple[int, Record]], names: EventNames) -> pa.Table:
    """From numbered records, a row per returned item or event, under the log's column names.

    An item's row has no event name; its grade is 0.
    """
    found: dict[str, list[Any]] = {}
    total = 0
    for line, record in records:
        is_answer = isinstance(record, Answer)
        own = _items(record, names) if isinstance(record, Answer) else _events(record, names)
        size = len(own[GRADE])
        is_offered = isinstance(record, Answer) and record.impressions == "reported"
        shared = {
            LINE: line,
            ARRIVAL: arrival(record),
            OFFERED: is_offered,
            REPORTED: not is_answer,
        }
        for name, values in (own | {n: [value] * size for n, value in shared.items()}).items():
            column = found.setdefault(name, [])
            column += [None] * (total - len(column)) + values
        total += size
    return pa.table({n: to_arrow(v + [None] * (total - len(v))) for n, v in found.items()})


def as_item_rows(records: Iterable[tuple[int, ItemChanges]], item: str) -> pa.Table:
    """A row for each change, and one without a time for the values that it replaced."""
    rows = []
    for line, record in records:
        for change in record.items:
            shared = {item: change.id, LINE: line, ARRIVAL: arrival(record)}
            if change.before:
                rows.append(change.before | shared | {CHANGED: None, EMPTIED: None})
            emptied = [name for name, value in change.values.items() if value is None]
            time = record.time if change.time is None else str(change.time)
            own = {CHANGED: time, EMPTIED: [EVERYTHING] if change.is_removal else emptied}
            rows.append(change.values | shared | own)
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    emptied_names = pa.array(columns.pop(EMPTIED), pa.list_(pa.string()))
    return pa.table({n: to_arrow(own) for n, own in columns.items()} | {EMPTIED: emptied_names})


def arrival(record: Record | ItemChanges) -> float:
    """When the service received it, or 0 if that is unreadable."""
    try:
        return datetime.fromisoformat(record.time).timestamp()
    except ValueError:
        return 0.0


def _items(answer: Answer, names: EventNames) -> dict[str, list[Any]]:
    columns = names.columns
    size = len(answer.items)
    known = list(columns.named)
    shared = _known(flatten(answer.query), known)
    if len(columns.search) == 1:
        shared[columns.search[0]] = answer.search_id
    if columns.time and shared.get(columns.time) is None:
        shared[columns.time] = answer.time
    found = {name: [value] * size for name, value in shared.items()}
    for name, values in _known(answer.values, known).items():
        found[name] = [shared.get(name) if value is None else value for value in values]
    if columns.engine_rank and columns.engine_rank not in found:
        found[columns.engine_rank] = answer.engine_ranks
    if columns.position:
        found[columns.position] = list(answer.positions)
    return found | {columns.item: answer.items, names.event: [None] * size, GRADE: [0] * size}


def _events(reported: Reported, names: EventNames) -> dict[str, list[Any]]:
    rows = names.rows(reported.events, reported.time)
    present = dict.fromkeys(name for row in rows for name in row)
    found = {name: [row.get(name) for row in rows] for name in present}
    return found | {GRADE: [None] * len(rows)}


def _known(values: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return dict(zip(match_names(list(values), names), values.values(), strict=True))
