"""Exports of Shopify and WooCommerce, which give a product's or an order's values only once."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Columns, Dialect
from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE
from clickrank.io.values.conversion import convert
from clickrank.util.names import canonical, match_names
from encoders.columns.arrays import is_text, to_arrow, to_floats

_HANDLES = ("handle", "url_handle")
_OF_SHOPIFY_VARIANT = re.compile(
    r"variant_.*|option\d_value|sku|barcodes?|(compare_at_)?price.*|cost_per_item|inventory_.*"
    r"|unit_price_.*|weight_.*|google_shopping_/_.*mpn.*"
)
_SHOPIFY_STOCK = ("variant_inventory_qty", "inventory_quantity")
_OF_WOO_VARIANT = re.compile(r"id|sku|gtin.*|parent|.*price.*|stock|attribute_\d+_.*|position")


def with_products_values(
    tables: Iterator[pa.Table], columns: Columns, context: ReadContext
) -> Iterator[pa.Table]:
    """Each variant's blank cells get its product's values. Any other catalog stays as it is."""
    if (first := next(tables, None)) is None:
        return
    names = {canonical(name): name for name in first.column_names}
    handle = next(filter(None, map(names.get, _HANDLES)), None)
    is_of_woo = {"id", "type", "sku", "parent"} <= names.keys()
    is_of_shopify = handle and ("title" in names or any(map(_OF_SHOPIFY_VARIANT.fullmatch, names)))
    if not (is_of_woo or is_of_shopify) or columns.changed:
        yield from chain([first], tables)
        return
    table = pa.concat_tables([first, *tables], promote_options="permissive")
    key = names.get(canonical(columns.item_key or columns.item))
    if not handle:
        yield _inherited(table, _parents(table, names), _OF_WOO_VARIANT)
        return
    products = _first_rows(table[handle])
    table = _inherited(table, products, _OF_SHOPIFY_VARIANT)
    is_further = products != np.arange(len(table))
    if key == handle:
        table = _with_whole_stock(table, products)
    elif key:  # a line without a variant only adds a picture
        is_further &= _is_blank(table[key])
    else:
        is_further[:] = False
    context.counts["further lines of a product, which is read as one"] += int(is_further.sum())
    yield table.filter(~is_further)


def with_orders_times(tables: Iterator[pa.Table], columns: Columns) -> Iterator[pa.Table]:
    """A line without a time gets that of its order's first line."""
    last = None
    for table in tables:
        order, time = match_names([columns.order or "", columns.time or ""], table.column_names)
        if not {order, time} <= set(table.column_names) or not len(table):
            yield table
            continue
        pairs = table.select([order, time])
        if last and last.schema == pairs.schema:  # an order may span two tables
            pairs = pa.concat_tables([last, pairs])
        if (is_blank := _is_blank(pairs[time])).any():
            rows = np.where(is_blank, _first_rows(pairs[order]), np.arange(len(pairs)))
            pairs = pairs.take(rows)
            place = table.column_names.index(time)
            table = table.set_column(place, time, pairs[time][-len(table) :])
        last = pairs[-1:]
        yield table


def _inherited(table: pa.Table, sources: np.ndarray, of_variant: re.Pattern[str]) -> pa.Table:
    own = np.arange(len(table))
    for place, name in enumerate(table.column_names):
        if name != LINE and not of_variant.fullmatch(canonical(name)):
            rows = np.where(_is_blank(table[name]), sources, own)
            table = table.set_column(place, name, table[name].take(rows))
    return table


def _with_whole_stock(table: pa.Table, products: np.ndarray) -> pa.Table:
    """A product is sold out only once all its variants are."""
    for place, name in enumerate(table.column_names):
        if canonical(name) in _SHOPIFY_STOCK:
            stock = to_floats(convert(to_arrow(table[name]), "number", Dialect(), None))
            sums = np.bincount(products, np.nan_to_num(stock).clip(0), len(table))
            is_known = np.bincount(products, ~np.isnan(stock), len(table)) > 0
            table = table.set_column(place, name, pa.array(sums, mask=~is_known))
    return table


def _parents(table: pa.Table, names: dict[str, str]) -> np.ndarray:
    """For each row its parent's, which is named by its SKU or as `id:20`. Or else its own."""
    ids, skus, parents = (_texts(table[names[n]]).to_pylist() for n in ("id", "sku", "parent"))
    rows = {f"id:{id}": row for row, id in enumerate(ids)}
    rows |= {sku: row for row, sku in enumerate(skus) if sku}
    return np.array([rows.get(parent, row) for row, parent in enumerate(parents)], int)


def _first_rows(keys: pa.ChunkedArray) -> np.ndarray:
    """For each row the first with its key. A row without one stands alone."""
    texts = _texts(keys)
    firsts = pc.index_in(texts, texts).to_numpy()
    return np.where(_is_blank(keys), np.arange(len(texts)), firsts)


def _texts(values: pa.ChunkedArray) -> pa.Array:
    return convert(to_arrow(values), "category", Dialect(), None)


def _is_blank(values: pa.ChunkedArray) -> np.ndarray:
    cleaned = _texts(values) if is_text(values.type) else to_arrow(values)
    return cleaned.is_null().to_numpy(zero_copy_only=False)
