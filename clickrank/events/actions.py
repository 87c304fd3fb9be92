"""One analytics event, in the form that all three vendors' are read into."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic_core import from_json

from clickrank.io.values.conversion import as_id

KINDS = IDENTIFY, SEARCH, IMPRESSION, CLICK, VIEW, CART, PURCHASE = (
    "identify",
    "search",
    "impression",
    "click",
    "view",
    "add_to_cart",
    "purchase",
)
"""In the order that they have when their times tie."""
_MOST_ITEMS = {CLICK: 1, VIEW: 1, CART: 3}
"""Some tags send the whole page with each event. But a cart may well get a small set at once."""
_NOT_SET = "(not set)"
Record = dict[str, Any]


class Product(NamedTuple):
    id: str
    position: int | None = None
    price: float | None = None
    quantity: float | None = None
    brand: str | None = None
    category: str | None = None
    title: str | None = None


class Action(NamedTuple):
    kind: str
    time: int
    """In microseconds."""
    products: list[Product] = []  # noqa: RUF012
    device: str | None = None
    """The id in the browser's cookie."""
    user: str | None = None
    session: str | None = None
    page: str | None = None
    term: str | None = None
    list_name: str | None = None
    search_id: str | None = None
    """That of an answer of the service, where the shop passes it on."""
    event_id: str | None = None
    sequence: int = 0
    """Orders the events of one time, where the vendor says how."""
    order: str | None = None
    """A purchase's id, which a reloaded page sends again."""
    currency: str | None = None

    @property
    def visitor(self) -> str | None:
        return self.device or self.user or self.session

    @property
    def is_crowded(self) -> bool:
        """Whether it names so many items that it does not say which was chosen."""
        most = _MOST_ITEMS.get(self.kind)
        return bool(most and len({product.id for product in self.products}) > most)


def text(*values: Any) -> str | None:
    """The first that has one."""
    return next((own for own in map(as_id, values) if own and own != _NOT_SET), None)


def number(value: Any) -> float | None:
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def product(item: Mapping[str, Any], id: str | None, position: Any, *names: str) -> list[Product]:
    """`names` are the keys of its brand, category and title. Without an id, the title is that."""
    place = number(position)
    whole = int(place) if place is not None and 0 <= place < 1e6 else None
    amounts = number(item.get("price")), number(item.get("quantity"))
    brand, category, title = (text(item.get(name)) for name in names)
    id = id or title
    return [Product(id, whole, *amounts, brand, category, title)] if id else []


def microseconds(*values: Any) -> int:
    """Of the first that has a value. A time without a zone is UTC, as the vendors write it."""
    value = next((own for own in values if own not in (None, "")), None)
    if (count := number(value)) is not None and 0 < count < 1e19:
        # Seconds to nanoseconds, by whichever gives a time after 1973.
        scale = next(own for own in (10**9, 10**6, 10**3, 1, 0) if count >= own * 10**8)
        return int(value if type(value) is int else count) * 10**6 // max(scale, 1)
    if isinstance(value, str):
        value = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
    if not isinstance(value, datetime):
        raise KeyError("a time")
    return round((value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp() * 1e6)


def parsed(value: Any) -> Any:
    """CSV files and databases hold lists and objects as JSON."""
    return from_json(value) if isinstance(value, str) and value[:1] in ("[", "{") else value


def objects(value: Any) -> list[Record]:
    value = parsed(value) or []
    return list(map(parsed, value if isinstance(value, list) else [value]))


def nested(record: Record) -> Record:
    """A table's row with its columns `outer.inner` as objects again, and lower-case names."""
    found: Record = {}
    for name, value in record.items():
        *outer, inner = name.split(".")
        if value is not None and outer:
            place = found
            for key in [outer[0].lower(), *outer[1:]]:
                place = place.setdefault(key, {})
            place[inner] = value
        elif value is not None:
            found[name.lower()] = value
    return found


def inner(record: Any, *path: str) -> Any:
    """None where the path ends early."""
    for key in path:
        record = parsed(record)
        record = record.get(key) if isinstance(record, dict) else None
    return record


def flat(lists: Iterable[list[Product]]) -> list[Product]:
    return [each for own in lists for each in own]
