"""JSON Lines, and tables built from records whose keys vary."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from clickrank.io.context import Chunk, ReadContext, Subject, as_json
from clickrank.io.fields import LINE
from clickrank.util.errors import ClickrankError
from encoders.columns.arrays import to_arrow

Record = dict[str, Any]
Rows = list[tuple[Subject, Record]]
MAX_BUFFERED = 100_000  # records take far more memory than their table


def read_records(
    context: ReadContext, prefix: re.Pattern[str] | None = None
) -> Iterator[tuple[int, Record]]:
    """Each line's number and JSON object, after any `prefix`. Other lines are rejected."""
    for number, line in context.lines():
        text = prefix.sub("", line.strip()) if prefix else line.strip()
        if number == 1 and (text == "{" or text.startswith("[")):
            raise ClickrankError(
                f"{context.source.name} is one JSON document. "
                "Save it as JSON Lines, one object per line: jq -c '.[]' does that."
            )
        try:
            record = from_json(text)
        except ValueError:
            record = None
        if isinstance(record, dict):
            yield number, record
        elif text:
            context.reject(number, "not a JSON object; the line may be cut off", text)


def converted(
    records: Iterable[tuple[int, Record]],
    convert: Callable[[Record, int], Rows | str],
    expected: str,
    context: ReadContext,
) -> Iterator[tuple[Subject, Record]]:
    """`convert` gives a record's rows, or what the record is if it is legal and has none."""
    for line, record in records:
        try:
            rows = convert(record, line)
        except (KeyError, TypeError, AttributeError) as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else "it is malformed"
            context.reject(line, f"not {expected}: {detail}", as_json(record))
            continue
        if isinstance(rows, str):
            context.counts[f"{rows} skipped"] += 1
        else:
            yield from rows


def read_json_lines(context: ReadContext) -> Iterator[pa.Table]:
    records = (("events", flatten(record) | {LINE: n}) for n, record in read_records(context))
    return (chunk.table for chunk in tabulate(records, context.chunk_rows))


def flatten(record: Record) -> Record:
    """Nested objects become columns named `outer.inner`."""
    if dict not in map(type, record.values()):
        return record
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def tabulate(records: Iterable[tuple[Any, Record]], chunk_rows: int) -> Iterator[Chunk]:
    """Collects records into tables, separately for each subject (events, items, users, ...)."""
    pending: dict[Subject, list[Record]] = {}
    for subject, record in records:
        rows = pending.setdefault(subject, [])
        rows.append(record)
        if len(rows) >= min(chunk_rows, MAX_BUFFERED):
            yield Chunk(subject, pa.table(as_columns(pending.pop(subject))))
    for subject, rows in pending.items():
        yield Chunk(subject, pa.table(as_columns(rows)))


def as_columns(rows: list[Record]) -> dict[str, pa.Array]:
    names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, rows)) for name in keys)
    return {name: to_arrow([row.get(name) for row in rows]) for name in names}
