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
    "client_id",
    "app_instance_id",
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


def actions_of(record: Record, vendor: str) -> list[Action]:
    """Empty for an event that says nothing about searches or items. Raises UnreadableError."""
    try:
        actions = VENDORS[vendor].read(nested(record))
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else "it is malformed"
        raise UnreadableError(f"not an event of {vendor}: {detail}") from None
    return [own for own in actions if own.products or own.kind in (IDENTIFY, SEARCH)]


def read_actions(context: ReadContext, vendor: str) -> Iterator[tuple[int, Action]]:
    for line, record in records_of(context):
        try:
            actions = actions_of(record, vendor)
            context.counts[OTHER_EVENTS] += not actions
            yield from ((line, action) for action in actions)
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
    """JSON, or a line of Snowplow's. Raises UnreadableError."""
    is_framed = data[:1] == b"\0"  # by a schema registry: a zero, and the schema's id in 4 bytes
    try:
        is_enriched = data.count(b"\t") >= snowplow.N_FIELDS - 1
        return (is_enriched and snowplow.from_line(data.decode())) or from_json(
            data[5 * is_framed :]
        )
    except (ValueError, RecursionError):
        if is_framed:
            raise UnreadableError(
                "It is Avro or Protobuf from a schema registry. Send JSON, framed or not."
            ) from None
        raise UnreadableError("It is neither JSON nor a line of Snowplow's.") from None


def in_call(body: Any) -> list[Any]:
    """The events of a call's or a message's JSON."""
    match body:
        case dict() if ga4.is_of_protocol(body):
            return [body]
        case {"events": list(events)} | {"batch": list(events)} | list(events):
            return events
    return [body]


def _is_enriched(context: ReadContext) -> bool:
    with context.source.open(context.dialect.encoding) as file:
        return snowplow.from_line(file.readline()) is not None
