"""User Behavior Insights: query records and event records, in the same files or apart."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from clickrank.io.context import Chunk, ReadContext
from clickrank.io.fields import GRADE, LINE
from clickrank.io.formats.json_lines import Record, Rows, converted, flatten, read_records, tabulate

Pages = OrderedDict[Any, dict[Any, int]]
"""For each recent query, the position of each of its hits so far."""
_RECENT_QUERIES = 50_000
_INDEX_NAME = re.compile(r"^[\w.-]+\t(?=\{)")  # some dumps put it before each record


def read_ubi(context: ReadContext) -> Iterator[Chunk]:
    pages = Pages()
    by_query = "search_id" in context.expected  # a config may group by session instead

    def convert(record: Record, line: int) -> Rows | str:
        if "action_name" in record:
            return _event(record, line, by_query)
        return _query(record, line, pages)

    records = (
        (line, record.get("_source", record))
        for line, record in read_records(context, _INDEX_NAME)
        if list(record) not in (["index"], ["create"])  # the bulk API's line before each record
    )
    rows = converted(records, convert, "a UBI query or event", context)
    return tabulate(rows, context.chunk_rows)


def _query(record: Record, line: int, pages: Pages) -> Rows | str:
    if "user_query" in record and record.get("query_id") in (None, ""):
        return "queries without a query_id"
    attributes = flatten(record.get("query_attributes") or {})
    shared = _shared(record, attributes, line)
    hits = record.get("query_response_hit_ids") or record.get("query_response_object_ids") or []
    if not isinstance(hits, list):
        raise TypeError(hits)
    is_first_page = record["query_id"] not in pages
    positions = pages.setdefault(record["query_id"], {})
    if len(pages) > _RECENT_QUERIES:
        pages.popitem(last=False)
    before = _offset(record, attributes)
    if before is None:
        before = max(positions.values(), default=0)
    search = attributes | {name: value for name, value in shared.items() if name != "timestamp"}
    rows: Rows = [("searches", search)] if is_first_page else []
    for rank, hit in enumerate(hits, before + 1):
        impression = {"item_id": hit, "position": positions.setdefault(hit, rank)}
        rows.append(("events", shared | impression | {"event": None, GRADE: 0}))
    return rows or "later pages without hits"


def _offset(record: Record, attributes: Record) -> int | None:
    """How many hits precede the page, if it says so. UBI leaves the names to the application."""
    request = record.get("query")  # OpenSearch's plugin logs the request here, as JSON text
    with suppress(ValueError):
        request = from_json(request) if isinstance(request, str) else request
    entries = [*(request.items() if isinstance(request, dict) else ()), *attributes.items()]
    stated = {name: int(value) for name, value in entries if str(value).isdecimal()}
    for name in ("from", "offset", "start"):
        if name in stated:
            return stated[name]
    sizes = [stated[name] for name in ("size", "page_size", "per_page", "rows") if name in stated]
    page = stated.get("page", 0)
    return (page - 1) * sizes[0] if page > 1 and sizes else None


def _event(record: Record, line: int, by_query: bool) -> Rows | str:
    details = record.get("event_attributes") or {}
    item = (details.get("object") or {}).get("object_id")
    if item is None:
        return "events about no item"
    if by_query and record.get("query_id") in (None, ""):
        return "events outside a search"
    ordinal = (details.get("position") or {}).get("ordinal")
    position = ordinal.get("index") if isinstance(ordinal, dict) else ordinal
    action = {"item_id": item, "event": record["action_name"], "position": position}
    return [("events", _shared(record, details, line) | action)]


def _shared(record: Record, attributes: Record, line: int) -> Record:
    """A query has no place for the user or the session but its attributes."""
    return {
        "search_id": record.get("query_id"),
        "user_query": record.get("user_query"),
        "user_id": record.get("user_id") or attributes.get("user_id") or record.get("client_id"),
        "session_id": record.get("session_id") or attributes.get("session_id"),
        "timestamp": record.get("timestamp"),
        LINE: line,
    }
