"""Reading the vendors' events, from files and one at a time."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import from_json

from clickrank.config import Dialect
from clickrank.events import ga4, segment, snowplow
from clickrank.events.actions import IDENTIFY, SEARCH, Action, Record, nested
from clickrank.io.context import ReadContext, as_json
from clickrank.io.fields import LINE
from clickrank.io.formats.delimited import read_delimited
from clickrank.io.formats.json_lines import read_json_lines, read_records
from clickrank.io.formats.tables import read_table, reader_of
from clickrank.io.sources import Source

VENDORS: dict[str, Any] = {"ga4": ga4, "segment": segment, "snowplow": snowplow}
OTHER_EVENTS = "events of other kinds skipped"
_SIGNS = {
    "event_timestamp",
    "type",
    "properties",
    "event_text",
    "collector_tstamp",
    "derived_tstamp",
}


class UnreadableError(ValueError):
    pass


def vendor_of(record: Record) -> str | None:
    if _SIGNS.isdisjoint(record) and not next(iter(record), "").isupper():  # the usual, quick case
        return None
    names = {name.lower().partition(".")[0]: value for name, value in record.items()}
    return next((name for name, vendor in VENDORS.items() if vendor.recognises(names)), None)


def action_of(record: Record, vendor: str) -> Action | None:
    """None for an event that says nothing about searches or items. Raises UnreadableError."""
    try:
        action = VENDORS[vendor].read(nested(record))
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else "it is malformed"
        raise UnreadableError(f"not an event of {vendor}: {detail}") from None
    return action if action and (action.products or action.kind in (IDENTIFY, SEARCH)) else None


def read_actions(context: ReadContext, vendor: str) -> Iterator[tuple[int, Action]]:
    for line, record in records_of(context):
        try:
            if action := action_of(record, vendor):
                yield line, action
            else:
                context.counts[OTHER_EVENTS] += 1
        except UnreadableError as error:
            context.reject(line, str(error), as_json(record))


def records_of(context: ReadContext) -> Iterator[tuple[int, Record]]:
    """From JSON Lines, Snowplow's enriched TSV, or any table."""
    reader = reader_of(context.source, context.dialect)
    if reader is read_json_lines:
        yield from read_records(context)
    elif reader is read_delimited and _is_enriched(context):
        with context.source.open(context.dialect.encoding) as file:
            for number, line in enumerate(file, 1):
                if record := snowplow.from_line(line):
                    yield number, record
                elif line.strip():
                    context.reject(
                        number, f"not {snowplow.N_FIELDS} fields; the line may be cut off", line
                    )
    else:
        for table in read_table(context):
            for batch in table.to_batches(5_000):
                yield from ((row.pop(LINE), row) for row in batch.to_pylist())


def sniffed_vendor(source: Source, dialect: Dialect) -> str | None:
    """By a file's first records."""
    records = records_of(ReadContext(source, dialect, 1_000))
    return next(filter(None, (vendor_of(record) for _, record in islice(records, 20))), None)


def from_message(data: bytes) -> Any:
    """JSON, or a line of Snowplow's. Raises ValueError."""
    if data.count(b"\t") >= snowplow.N_FIELDS - 1 and (record := snowplow.from_line(data.decode())):
        return record
    return from_json(data)


def _is_enriched(context: ReadContext) -> bool:
    with context.source.open(context.dialect.encoding) as file:
        return snowplow.from_line(file.readline()) is not None
