"""Metarank's events: rankings, interactions, and changes to items and users."""

from collections.abc import Iterator

from clickrank.io.context import Chunk, ReadContext, Subject, as_json
from clickrank.io.fields import CHANGED, GRADE, LINE
from clickrank.io.records import Record, read_records, tabulate


def read_metarank(context: ReadContext) -> Iterator[Chunk]:
    return tabulate(_rows(context), context.chunk_rows)


def _rows(context: ReadContext) -> Iterator[tuple[Subject, Record]]:
    for line, event in read_records(context):
        try:
            yield from _convert(event, line)
        except (KeyError, TypeError, AttributeError) as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else "it is malformed"
            context.reject(line, f"not a Metarank event: {detail}", as_json(event))


def _convert(event: Record, line: int) -> list[tuple[Subject, Record]]:
    kind = event["event"].strip().lower()
    if kind in ("item", "metadata"):
        change = {"item_id": event["item"], CHANGED: event.get("timestamp"), LINE: line}
        return [("items", _fields(event) | change)]
    if kind == "user":
        change = {"user_id": event["user"], CHANGED: event.get("timestamp"), LINE: line}
        return [("users", _fields(event) | change)]
    shared = {
        "user_id": event.get("user"),
        "session_id": event.get("session"),
        "timestamp": event["timestamp"],
        LINE: line,
    }
    if kind == "interaction":  # its fields describe the outcome, so they would leak the label
        action = {"search_id": event.get("ranking"), "item_id": event["item"]}
        return [("events", shared | action | {"event": event["type"]})]
    if kind != "ranking":
        raise TypeError(kind)
    shared = _fields(event) | shared | {"search_id": event["id"], "event": None}
    return [
        ("events", _fields(item) | shared | _impression(item, position))
        for position, item in enumerate(event["items"], 1)
    ]


def _impression(item: Record, position: int) -> Record:
    return {"item_id": item["id"], "position": position, GRADE: item.get("label") or 0}


def _fields(record: Record) -> Record:
    return {field["name"]: field["value"] for field in record.get("fields") or ()}
