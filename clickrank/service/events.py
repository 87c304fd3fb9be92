"""Which posted rows are events that can be used."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from clickrank.io.values.scalars import seconds
from clickrank.model.bundle import Bundle
from clickrank.traffic.records import event_column, event_rows
from clickrank.util.names import listing


def faults(rows: Sequence[Any], bundle: Bundle | None) -> dict[int, str]:
    """By index, why a row cannot be used. Only a model knows the log's column names."""
    found = _malformed(rows)
    if not bundle:
        return found
    columns = bundle.columns
    indices = [index for index in range(len(rows)) if index not in found]
    events = event_rows([rows[index] for index in indices], columns, None)
    needed = [columns.item, event_column(columns)]
    ids = [*needed, *columns.search, *filter(None, [columns.user, columns.session, columns.time])]
    values = {name: [event.get(name) for event in events] for name in ids}
    for name, own in values.items():
        if {list, bool}.intersection(map(type, own)):
            for index, value in zip(indices, own, strict=True):
                if isinstance(value, list | bool):
                    found.setdefault(index, f"{name!r} must be a text or a number.")
    for name in needed:
        for index, value in zip(indices, values[name], strict=True):
            if value is None or value != value or (type(value) is str and not value.strip()):
                found.setdefault(index, f"It has no {name!r}.")
    if name := columns.time or "":
        pairs = zip(indices, values[name], strict=True)
        times = {index: time for index, time in pairs if time not in (None, "")}
        for index, time in zip(times, seconds([*times.values()], name, bundle.schema), strict=True):
            if math.isnan(time):
                found.setdefault(index, f"{name!r} is not a time: {listing([repr(times[index])])}.")
    return dict(sorted(found.items()))


def _malformed(rows: Sequence[Any]) -> dict[int, str]:
    is_json = _is_json(rows)
    found = {}
    for index, row in enumerate(rows):
        if not isinstance(row, dict) or not row:
            found[index] = "An event is a JSON object with at least an item and the event's name."
        elif not is_json and not _is_json([row]):
            found[index] = "It holds invalid Unicode, or is nested too deeply."
    return found


def _is_json(rows: Sequence[Any]) -> bool:
    try:
        to_json([rows])  # as deep as they lie in a record
    except PydanticSerializationError:
        return False
    return True
