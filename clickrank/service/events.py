"""Which posted rows are events that can be used."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pydantic_core import PydanticSerializationError, to_json

from clickrank.model.bundle import Bundle
from clickrank.traffic.records import event_column, event_rows
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing
from encoders.columns.arrays import to_arrow


def faults(rows: Sequence[Any], bundle: Bundle | None) -> dict[int, str]:
    """By index, why a row cannot be used. Only a model knows the log's column names."""
    found = {index: fault for index, row in enumerate(rows) if (fault := _malformed(row))}
    if not bundle:
        return found
    columns, times = bundle.columns, dict[int, Any]()
    needed = [columns.item, event_column(columns)]
    ids = [*needed, *columns.search, *filter(None, [columns.user, columns.session, columns.time])]
    objects = {index: row for index, row in enumerate(rows) if index not in found}
    for index, row in zip(objects, event_rows(objects.values(), columns, ""), strict=True):
        if compound := [name for name in ids if isinstance(row.get(name), list | bool)]:
            found[index] = f"{compound[0]!r} must be a text or a number."
        elif missing := [name for name in needed if _is_blank(row.get(name))]:
            found[index] = f"It has no {missing[0]!r}."
        elif columns.time and row[columns.time] != "":
            times[index] = row[columns.time]
    for kind in {type(time) for time in times.values()}:
        found |= _unreadable({i: t for i, t in times.items() if type(t) is kind}, bundle)
    return dict(sorted(found.items()))


def _malformed(row: Any) -> str | None:
    if not isinstance(row, dict) or not row:
        return "An event is a JSON object with at least an item and the event's name."
    try:
        to_json(row)
    except PydanticSerializationError:
        return "It holds invalid Unicode, or is nested too deeply."
    return None


def _is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _unreadable(times: dict[int, Any], bundle: Bundle) -> dict[int, str]:
    name = bundle.columns.time or ""
    try:
        typed = bundle.schema.column(name, to_arrow(list(times.values())), "The event")
        lost = typed.is_null().to_pylist()
    except (ClickrankError, pa.ArrowException):
        if len(times) > 1:  # halves, to find the rows at fault
            pairs, half = list(times.items()), len(times) // 2
            return _unreadable(dict(pairs[:half]), bundle) | _unreadable(dict(pairs[half:]), bundle)
        lost = [True]
    return {
        index: f"{name!r} is not a time: {listing([repr(time)])}."
        for (index, time), is_lost in zip(times.items(), lost, strict=True)
        if is_lost
    }
