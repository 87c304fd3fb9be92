"""User Behavior Insights: query records and event records, in the same files or apart."""

from collections.abc import Iterator

from clickrank.io.context import Chunk, ReadContext, Subject, as_json
from clickrank.io.fields import GRADE, LINE
from clickrank.io.records import Record, flatten, read_records, tabulate


def read_ubi(context: ReadContext) -> Iterator[Chunk]:
    return tabulate(_rows(context), context.chunk_rows)


def _rows(context: ReadContext) -> Iterator[tuple[Subject, Record]]:
    for line, record in read_records(context):
        if list(record) in (["index"], ["create"]):  # the bulk API's line before each record
            continue
        try:
            record = record.get("_source", record)
            rows = _event(record, line) if "action_name" in record else _query(record, line)
        except (KeyError, TypeError, AttributeError) as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else "it is malformed"
            context.reject(line, f"not a UBI query or event: {detail}", as_json(record))
            continue
        if not rows:
            context.counts["events about no item skipped"] += 1
        yield from rows


def _query(record: Record, line: int) -> list[tuple[Subject, Record]]:
    search = flatten(record.get("query_attributes") or {}) | {
        "search_id": record["query_id"],
        "user_query": record.get("user_query"),
        LINE: line,
    }
    hits = record.get("query_response_hit_ids") or record.get("query_response_object_ids") or []
    if not isinstance(hits, list):
        raise TypeError(hits)
    shown = _shared(record, line) | {"event": None, GRADE: 0}
    impressions: list[tuple[Subject, Record]] = [
        ("events", shown | {"item_id": hit, "position": rank}) for rank, hit in enumerate(hits, 1)
    ]
    return [("searches", search), *impressions]


def _event(record: Record, line: int) -> list[tuple[Subject, Record]]:
    details = record.get("event_attributes") or {}
    item = (details.get("object") or {}).get("object_id")
    if item is None:
        return []
    ordinal = (details.get("position") or {}).get("ordinal")
    position = ordinal.get("index") if isinstance(ordinal, dict) else ordinal
    action = {"item_id": item, "event": record["action_name"], "position": position}
    return [("events", _shared(record, line) | action)]


def _shared(record: Record, line: int) -> Record:
    return {
        "search_id": record.get("query_id"),
        "user_query": record.get("user_query"),
        "user_id": record.get("user_id") or record.get("client_id"),
        "session_id": record.get("session_id"),
        "timestamp": record.get("timestamp"),
        LINE: line,
    }
