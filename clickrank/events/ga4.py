"""Google Analytics 4, as it is exported to BigQuery or sent by the Measurement Protocol."""

from clickrank.events import actions as kinds
from clickrank.events.actions import (
    Action,
    Product,
    Record,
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
TIME = "timestamp_micros"
_DESCRIBING = "item_brand", "item_category", "item_name"


def recognises(record: Record) -> bool:
    has_own_column = "event_params" in record or "user_pseudo_id" in record
    is_nested = "event_params" in record or "items" in record
    is_exported = "event_name" in record and "event_timestamp" in record
    return (is_exported and has_own_column and is_nested) or is_of_protocol(record)


def is_of_protocol(record: Record) -> bool:
    """Whether it is a call of the Measurement Protocol, which holds several events."""
    return "events" in record and ("client_id" in record or "app_instance_id" in record)


def read(record: Record) -> list[Action]:
    if not is_of_protocol(record):
        params = {
            own["key"]: _value(own.get("value")) for own in objects(record.get("event_params"))
        }
        return _actions(record, params)
    return [
        action
        for place, event in enumerate(objects(record["events"]))
        for action in _actions(*_as_exported(record, event, place))
    ]


def _as_exported(call: Record, event: Record, place: int) -> tuple[Record, Record]:
    params = event.get("params") or {}
    record = {
        "event_name": event["name"],
        "event_timestamp": event.get(TIME) or params.get(TIME) or call.get(TIME),
        "user_pseudo_id": call.get("client_id") or call.get("app_instance_id"),
        "user_id": call.get("user_id"),
        "items": params.get("items"),
        "batch_event_index": place,
    }
    return record, {"ga_session_id": params.get("session_id")} | params


def _actions(record: Record, params: Record) -> list[Action]:
    """One event may show several lists."""
    if not (kind := _KINDS.get(record["event_name"])):
        return []
    device = text(record.get("user_pseudo_id"))
    # A session's id is the second of its start, which many users share.
    session = text(params.get("ga_session_id"))
    batch, place = (
        int(number(text(record.get(name), params.get(name))) or 0) % 10**6
        for name in ("batch_ordering_id", "batch_event_index")
    )
    order = text(inner(record, "ecommerce", "transaction_id"), params.get("transaction_id"))
    action = Action(
        kind,
        microseconds(record["event_timestamp"]),
        device=device,
        user=text(record.get("user_id")),
        session=f"{device}.{session}" if device and session else None,
        page=text(params.get("page_location")),
        term=text(params.get("search_term")),
        search_id=text(params.get("search_id")),
        sequence=batch * 10**6 + place,
        order=order if kind == kinds.PURCHASE else None,
        currency=text(params.get("currency")),
    )
    lists: dict[str | None, list[Product]] = {}
    name = None
    for item in objects(record.get("items")):
        # A tag may name the list on its first item only.
        if not lists or kind == kinds.IMPRESSION:
            name = _list_name(item) or name or _list_name(params)
        position = text(item.get("item_list_index"), item.get("index"))
        found = product(item, text(item.get("item_id")), position, *_DESCRIBING)
        lists.setdefault(name, []).extend(found)
    return [action._replace(products=own, list_name=name) for name, own in lists.items()] or [
        action
    ]


def _list_name(fields: Record) -> str | None:
    return text(fields.get("item_list_name"), fields.get("item_list_id"))


def _value(value: Record | None) -> str | None:
    """One of its four fields has it."""
    value = parsed(value)
    return text(*value.values()) if isinstance(value, dict) else text(value)
