"""Segment's e-commerce events: as calls, or as rows of its warehouse's tables."""

import re

from clickrank.events import actions as kinds
from clickrank.events.actions import (
    Action,
    Record,
    flat,
    inner,
    microseconds,
    objects,
    parsed,
    product,
    text,
)
from clickrank.util.names import canonical

_KINDS = {
    "products_searched": kinds.SEARCH,
    "product_list_viewed": kinds.IMPRESSION,
    "product_category_viewed": kinds.IMPRESSION,
    "product_list_filtered": kinds.IMPRESSION,
    "product_clicked": kinds.CLICK,
    "product_viewed": kinds.VIEW,
    "product_added": kinds.CART,
    "order_completed": kinds.PURCHASE,
}
_CALLS = ("track", "identify", "page", "screen", "group", "alias")
_IDS = "product_id", "productId", "id"
"""In a warehouse's row, `id` is the message's."""
_DESCRIBING = "brand", "category", "name"


def recognises(record: Record) -> bool:
    has_own_key = not {"anonymousid", "messageid", "userid"}.isdisjoint(record)
    is_call = record.get("type") in _CALLS or ("event" in record and "properties" in record)
    return (is_call and has_own_key) or ("event_text" in record and "received_at" in record)


def read(record: Record) -> list[Action]:
    is_identify = record.get("type") == "identify"
    kind = kinds.IDENTIFY if is_identify else _kind_of(str(record.get("event")))
    if not kind:
        return []
    own = parsed(record.get("properties", record))
    is_of_list = kind in (kinds.IMPRESSION, kinds.PURCHASE)
    device = text(record.get("anonymousid"), record.get("anonymous_id"))
    session = text(
        inner(record, "context", "sessionId"),
        record.get("context_session_id"),
        own.get("session_id"),
    )
    times = ("timestamp", "originaltimestamp", "original_timestamp", "receivedat", "received_at")
    action = Action(
        kind,
        microseconds(*map(record.get, times)),
        flat(
            product(
                item,
                text(*map(item.get, _IDS[:-1] if item is record else _IDS), item.get("sku")),
                item.get("position"),
                *_DESCRIBING,
            )
            for item in (objects(own.get("products")) if is_of_list else [own])
        ),
        device=device,
        user=text(record.get("userid"), record.get("user_id")),
        # Segment has no sessions, and no caller could know the id of one that we cut at pauses.
        session=session or device,
        page=text(inner(record, "context", "page", "url"), record.get("context_page_url")),
        term=text(own.get("query")),
        list_name=text(
            own.get("list_id"), own.get("category") if kind == kinds.IMPRESSION else None
        ),
        search_id=text(own.get("search_id")),
        event_id=text(record.get("messageid"), record.get("id")),
        order=text(own.get("order_id"), own.get("orderId")) if kind == kinds.PURCHASE else None,
        currency=text(own.get("currency")),
    )
    return [action]


def _kind_of(name: str) -> str | None:
    """The first version of the spec has the verb first, as in `Completed Order`."""
    verb, _, subject = (name := canonical(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).partition("_")
    return _KINDS.get(name) or _KINDS.get(f"{subject}_{verb}")
