"""Metarank's events: rankings, interactions, and changes to items and users."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from clickrank.io.context import Chunk, ReadContext, Subject
from clickrank.io.fields import CHANGED, GRADE, LINE
from clickrank.io.formats.json_lines import Record, Rows, converted, read_records, tabulate
from clickrank.util.names import canonical

_OWN_COLUMNS = {"search_id", "item_id", "user_id", "session_id", "timestamp", "position", "event"}


def read_metarank(context: ReadContext) -> Iterator[Chunk]:
    convert = partial(_convert, context=context)
    rows = converted(read_records(context), convert, "a Metarank event", context)
    return tabulate(rows, context.chunk_rows)


def scoped_names(
    ranking: Iterable[str], events: Iterable[str], items: Collection[str], users: Iterable[str]
) -> dict[Subject, dict[str, str]]:
    """New names for the item and user fields that would merge with another scope's.

    It takes the columns of all files, so that a field has one name throughout the log.
    """
    of_rankings, of_others = set(map(canonical, ranking)), set(map(canonical, [*events, *items]))
    return {
        "items": {name: f"item.{name}" for name in items if canonical(name) in of_rankings},
        "users": {name: f"user.{name}" for name in users if canonical(name) in of_others},
    }


def _convert(event: Record, line: int, context: ReadContext) -> Rows | str:
    kind = event["event"].strip().lower()
    if kind in ("item", "metadata"):
        change = {"item_id": event["item"], CHANGED: event.get("timestamp"), LINE: line}
        return [("items", _fields(event, "item") | change)]
    if kind == "user":
        change = {"user_id": event["user"], CHANGED: event.get("timestamp"), LINE: line}
        return [("users", _fields(event, "user") | change)]
    shared = {
        "user_id": event.get("user"),
        "session_id": event.get("session"),
        "timestamp": event["timestamp"],
        LINE: line,
    }
    if kind == "interaction":  # its fields describe the outcome, so they would leak the label
        action = {"item_id": event["item"], "event": event["type"]}
        by_ranking = "search_id" in context.expected  # a config may group by session instead
        if by_ranking and event.get("ranking") in (None, ""):
            return "interactions outside a ranking"
        return [("events", shared | action | {"search_id": event.get("ranking")})]
    if kind != "ranking":
        raise TypeError(kind)
    fields = _fields(event, "ranking")
    context.ranking_fields.update(fields)
    shared = fields | shared | {"search_id": event["id"], "event": None}
    rows: Rows = [
        ("events", _fields(item, "item", fields) | shared | _impression(item, position))
        for position, item in enumerate(event["items"], 1)
    ]
    return rows or "rankings of no items"


def _impression(item: Record, position: int) -> Record:
    return {"item_id": item["id"], "position": position, GRADE: item.get("label") or 0}


def _fields(record: Record, scope: str, taken: Collection[str] = ()) -> Record:
    """The fields by name, or as `scope.name` if the name is taken."""
    fields = {field["name"]: field["value"] for field in record.get("fields") or ()}
    if "relevancy" in record:
        fields.setdefault("relevancy", record["relevancy"])
    return {
        f"{scope}.{name}" if name in taken or name in _OWN_COLUMNS else name: value
        for name, value in fields.items()
    }
