"""A product feed for Google's Merchant Center, as RSS or Atom."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

import pyarrow as pa

from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE
from clickrank.io.formats.json_lines import Record, tabulate
from clickrank.util.errors import ClickrankError

_PRICE = re.compile(r"([\d.,]+) ?[A-Z]{3}")


def read_feed(context: ReadContext) -> Iterator[pa.Table]:
    """A row's line is the item's number in the feed."""
    records = (("items", item | {LINE: n}) for n, item in enumerate(_items(context), 1))
    return (chunk.table for chunk in tabulate(records, context.chunk_rows))


def _items(context: ReadContext) -> Iterator[Record]:
    name, n_items = context.source.name, 0
    try:
        with context.source.open() as file:
            for _, element in ElementTree.iterparse(file):
                if _name(element) in ("item", "entry"):
                    yield _fields(element)
                    element.clear()
                    n_items += 1
    except ElementTree.ParseError as error:
        raise ClickrankError(f"{name} is not whole XML: {error}. Export it again.") from None
    if not n_items:
        raise ClickrankError(f"{name} is XML or HTML, and has no <item> or <entry> of a feed.")


def _fields(item: ElementTree.Element) -> Record:
    """Of a field that repeats, the first. Google's own come before those of RSS and Atom."""
    fields: Record = {}
    for field in sorted(item, key=lambda field: "base.google.com" not in field.tag):
        if text := (field.text or field.get("href") or "").strip():
            price = _name(field).endswith("price") and _PRICE.fullmatch(text)
            fields.setdefault(_name(field), price[1] if price else text)
    return fields


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
