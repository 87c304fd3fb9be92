"""A file's actions as Parquet, until those of all files are linked."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

import pyarrow as pa

from clickrank.events.actions import Action, Product
from clickrank.events.vendors import read_actions
from clickrank.io.context import Chunk, ReadContext
from clickrank.io.fields import LINE

VISITOR = "visitor"
_NUMBERS = {"time": pa.int64(), "sequence": pa.int64(), "position": pa.int64()}
_NUMBERS |= dict.fromkeys(["price", "quantity"], pa.float64())
_PRODUCT = pa.struct([(name, _NUMBERS.get(name, pa.string())) for name in Product._fields])
_TYPES = _NUMBERS | {"products": pa.list_(_PRODUCT)}
_ACTIONS_AT_ONCE = 20_000


def action_chunks(context: ReadContext, vendor: str) -> Iterator[Chunk]:
    actions = read_actions(context, vendor)
    while chunk := list(islice(actions, _ACTIONS_AT_ONCE)):
        lines, found = zip(*chunk, strict=True)
        columns = zip(Action._fields, zip(*found, strict=True), strict=True)
        table = {name: pa.array(own, _TYPES.get(name, pa.string())) for name, own in columns}
        table[VISITOR] = pa.array([action.visitor for action in found], pa.string())
        yield Chunk("actions", pa.table(table | {LINE: lines}))


def actions_in(table: pa.Table) -> Iterator[Action]:
    for batch in table.select(Action._fields).to_batches(5_000):
        for row in batch.to_pylist():
            yield Action(**row | {"products": [Product(**own) for own in row["products"]]})


def is_replaced(name: str, names: Collection[str]) -> bool:
    """Whether it is one of GA4's intraday tables, and the table of that whole day is there too."""
    day = re.search(r"events_intraday_(\d{8})", name)
    return day is not None and any(f"events_{day[1]}" in other for other in names)
