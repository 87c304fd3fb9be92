"""What the service records of its traffic, for its store and its log. See docs/bundle.md.

Records keep values as the caller sent them, so they need no model, and suit any later one.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import BaseModel, Field, TypeAdapter

from clickrank.config import Columns
from clickrank.io.fields import GRADE, LINE
from clickrank.io.formats.json_lines import flatten
from clickrank.util.names import match_names
from encoders.columns.arrays import to_arrow

FORMAT_VERSION = 1
SEARCH_ID = "search_id"
ALIASES = {"item": ("item_id", "id", "item"), "search": (SEARCH_ID,), "event": ("event",)}
"""Names that an event may use whatever the log's columns are called."""


class Answer(BaseModel):
    """One ranked list. Each list here is in the order shown, so an item's position is its index."""

    format_version: Literal[1] = 1
    type: Literal["answer"] = "answer"
    time: str
    """The service's clock. A time in `query` comes first."""
    search_id: str
    model: str | None
    """None where the engine's order was passed through."""
    query: dict[str, Any]
    items: list[str | int]
    engine_ranks: list[int]
    """Each item's place in the request, from 1."""
    values: dict[str, list[Any]] = {}
    """The items' own columns."""
    explored: bool = False
    """Whether neighbours were swapped at random."""
    model_ranks: list[int] = []
    """Where explored, each item's position before that."""
    experiment: str | None = None
    teams: list[int] = []
    """In an experiment, the arm (0 or 1) that placed each item, or -1 where both agreed."""

    @property
    def is_aligned(self) -> bool:
        """Whether each list has a value per item."""
        lists = [self.engine_ranks, *self.values.values(), *filter(None, [self.model_ranks])]
        return all(len(values) == len(self.items) for values in lists)


class Reported(BaseModel):
    """The rows of one call to `/events`."""

    format_version: Literal[1] = 1
    type: Literal["events"] = "events"
    time: str
    """The service's clock, for rows without a time."""
    events: list[dict[str, Any]]


Record = Answer | Reported
RECORD = TypeAdapter[Record](Annotated[Record, Field(discriminator="type")])


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def as_rows(records: Iterable[tuple[int, Record]], columns: Columns) -> pa.Table:
    """From numbered records, a row per showing or event, under the log's column names.

    A showing has no event name; its grade is 0.
    """
    found, total = dict[str, list[Any]](), 0
    for line, record in records:
        own = _showings(record, columns) if isinstance(record, Answer) else _events(record, columns)
        size = len(own[GRADE])
        for name, values in (own | {LINE: [line] * size}).items():
            column = found.setdefault(name, [])
            column += [None] * (total - len(column)) + values
        total += size
    return pa.table({n: to_arrow(v + [None] * (total - len(v))) for n, v in found.items()})


def _showings(answer: Answer, columns: Columns) -> dict[str, list[Any]]:
    size, known = len(answer.items), list(columns.named)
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
        found[columns.position] = list(range(1, size + 1))
    return found | {
        columns.item: answer.items,
        event_column(columns): [None] * size,
        GRADE: [0] * size,
    }


def _events(reported: Reported, columns: Columns) -> dict[str, list[Any]]:
    rows = event_rows(reported.events, columns, reported.time)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names} | {GRADE: [None] * len(rows)}


def event_rows(
    events: Iterable[dict[str, Any]],
    columns: Columns,
    time: str | None,
    aliases: Mapping[str, str] = {},
) -> list[dict[str, Any]]:
    """Under the log's names. `time` is for those without one.

    An event may also give a column under a name in `aliases`, and that value then comes first.
    """
    roles = {"item": columns.item, "event": event_column(columns)}
    if len(columns.search) == 1:
        roles["search"] = columns.search[0]
    known = [*columns.named, "event", *aliases]

    @cache
    def respelled(given: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
        """The names in their known spelling, the roles' columns that are absent, and aliases."""
        names = match_names(given, known)
        for role, name in roles.items():
            alias = next((alias for alias in ALIASES[role] if alias in names), None)
            if alias and name not in names:
                names[names.index(alias)] = name
        absent = [name for name in roles.values() if name not in names]
        return names, absent, [name for name in names if name in aliases]

    rows = []
    for event in map(flatten, events):
        names, absent, others = respelled(tuple(event))
        row = dict(zip(names, event.values(), strict=True))
        for name in absent:
            row[name] = None
        for alias in others:
            if (value := row.pop(alias)) is not None:
                row[aliases[alias]] = value
        if time is not None and columns.time and row.get(columns.time) is None:
            row[columns.time] = time
        rows.append(row)
    return rows


def search_column(columns: Columns) -> str:
    """Where a row has an answer's id."""
    return columns.search[0] if len(columns.search) == 1 else SEARCH_ID


def n_rows(record: Record) -> int:
    return len(record.items if isinstance(record, Answer) else record.events)


def event_column(columns: Columns) -> str:
    return columns.event or "event"


def _known(values: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return dict(zip(match_names(list(values), names), values.values(), strict=True))
