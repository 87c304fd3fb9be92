"""Google Analytics 4, as it is exported to BigQuery."""

from clickrank.events import actions as kinds
from clickrank.events.actions import (
    Action,
    Record,
    flat,
    inner,
    microseconds,
    number,
    objects,
    parsed,
    product,
    text,
)

_KINDS = {
    "search": kinds.SEARCH,
    "view_search_results": kinds.SEARCH,
    "view_item_list": kinds.IMPRESSION,
    "select_item": kinds.CLICK,
    "view_item": kinds.VIEW,
    "add_to_cart": kinds.CART,
    "purchase": kinds.PURCHASE,
}
_DESCRIBING = "item_brand", "item_category", "item_name"


def recognises(record: Record) -> bool:
    has_own_column = "event_params" in record or "user_pseudo_id" in record
    is_nested = "event_params" in record or "items" in record
    return "event_name" in record and "event_timestamp" in record and has_own_column and is_nested


def read(record: Record) -> Action | None:
    if not (kind := _KINDS.get(record["event_name"])):
        return None
    params = {own["key"]: _value(own.get("value")) for own in objects(record.get("event_params"))}
    items = objects(record.get("items"))
    first = items[0] if items else {}
    device = text(record.get("user_pseudo_id"))
    # A session's id is the second of its start, which many users share.
    session = text(params.get("ga_session_id"))
    batch, place = (
        int(number(text(record.get(name), params.get(name))) or 0) % 10**6
        for name in ("batch_ordering_id", "batch_event_index")
    )
    order = text(inner(record, "ecommerce", "transaction_id"), params.get("transaction_id"))
    return Action(
        kind,
        microseconds(record["event_timestamp"]),
        flat(
            product(own, text(own.get("item_id")), own.get("item_list_index"), *_DESCRIBING)
            for own in items
        ),
        device=device,
        user=text(record.get("user_id")),
        session=f"{device}.{session}" if device and session else None,
        page=text(params.get("page_location")),
        term=text(params.get("search_term")),
        list_name=text(
            *(own.get(f"item_list_{n}") for n in ("name", "id") for own in (first, params))
        ),
        search_id=text(params.get("search_id")),
        sequence=batch * 10**6 + place,
        order=order if kind == kinds.PURCHASE else None,
    )


def _value(value: Record | None) -> str | None:
    """One of its four fields has it."""
    value = parsed(value)
    return text(*value.values()) if isinstance(value, dict) else text(value)
