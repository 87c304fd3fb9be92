"""Snowplow's e-commerce events: enriched, or as rows of its warehouse's flat table."""

import re
from collections import defaultdict
from functools import lru_cache

from clickrank.events import actions as kinds
from clickrank.events.actions import (
    Action,
    Record,
    flat,
    microseconds,
    objects,
    parsed,
    product,
    text,
)

N_FIELDS = 131
_FIELDS = {
    3: "collector_tstamp",
    6: "event_id",
    12: "user_id",
    15: "domain_userid",
    29: "page_url",
    52: "contexts",
    58: "unstruct_event",
    123: "domain_sessionid",
    124: "derived_tstamp",
}
"""Of a line of enriched TSV, those that are read."""
_KINDS = {
    "list_view": kinds.IMPRESSION,
    "list_click": kinds.CLICK,
    "product_view": kinds.VIEW,
    "add_to_cart": kinds.CART,
    "transaction": kinds.PURCHASE,
}
_SINGLES = "ecommerce_action", "ecommerce_transaction", "site_search", "web_page", "client_session"
_NAMES = *_SINGLES, "ecommerce_product"
_NOBODY = "00000000-0000-0000-0000-000000000000"
_DESCRIBING = "brand", "category", "name"


def recognises(record: Record) -> bool:
    has_time = "collector_tstamp" in record or "derived_tstamp" in record
    return has_time and any(
        name.startswith(("unstruct_event", "contexts", "domain_")) for name in record
    )


def from_line(line: str) -> Record | None:
    """None unless it is an enriched event."""
    fields = line.rstrip("\r\n").split("\t")
    if len(fields) != N_FIELDS or fields[3] == _FIELDS[3]:
        return None
    return {name: fields[place] for place, name in _FIELDS.items() if fields[place]}


def read(record: Record) -> list[Action]:
    found = _entities(record)
    event, transaction, search, page, app = (next(iter(found[name]), {}) for name in _SINGLES)
    if not (kind := kinds.SEARCH if search else _KINDS.get(event.get("type", ""))):
        return []
    terms = parsed(search.get("terms")) or []
    action = Action(
        kind,
        microseconds(record.get("derived_tstamp"), record.get("collector_tstamp")),
        flat(
            product(own, text(own.get("id")), own.get("position"), *_DESCRIBING)
            for own in found["ecommerce_product"]
        ),
        device=_id(record.get("domain_userid"), app.get("userId"), app.get("user_id")),
        user=_id(record.get("user_id")),
        session=_id(record.get("domain_sessionid"), app.get("sessionId"), app.get("session_id")),
        page=text(page.get("id"), record.get("page_url")),
        term=text(" ".join(map(str, terms)) if isinstance(terms, list) else terms),
        list_name=text(event.get("name")),
        event_id=text(record.get("event_id")),
        order=text(transaction.get("transaction_id")) if kind == kinds.PURCHASE else None,
        currency=text(*(own.get("currency") for own in [transaction, *found["ecommerce_product"]])),
    )
    return [action]


def _id(*values: object) -> str | None:
    """With anonymous tracking, every visitor has an id of zeros."""
    return text(*(value for value in values if value != _NOBODY))


def _entities(record: Record) -> dict[str, list[Record]]:
    """The event's own data and its contexts, by the end of their schema's name."""
    found = defaultdict[str, list[Record]](list)
    for column, value in record.items():
        if column in ("contexts", "unstruct_event"):  # each has a schema, around its parts
            for part in objects((parsed(value) or {}).get("data")):
                found[_short_name(part["schema"])].append(part["data"])
        elif column.startswith(("contexts_", "unstruct_event_")) and (name := _short_name(column)):
            found[name] += objects(value)
    return found


@lru_cache(maxsize=1_024)
def _short_name(schema: str) -> str:
    """A column's name ends in the schema's version, of which a table may have several."""
    plain = re.sub(r"(_jsonschema)?(_\d+)+$", "", re.sub(r"\W", "_", schema))
    return next((name for name in _NAMES if plain.endswith(name)), "")
