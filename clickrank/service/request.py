"""A request's query and items as a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.service.limits import check_query_value
from clickrank.serving.audit import Audit
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names
from encoders.columns.arrays import is_text
from encoders.columns.batch import Batch

_ORIGIN, _QUERY = "The request", -1


def read_request(
    ranker: Ranker, query: Mapping[str, Any], items: Sequence[Mapping[str, Any]], audit: Audit
) -> Batch:
    """An item's own value comes before the query's, which is converted only once."""
    reader, roles = ranker.reader, ranker.bundle.columns
    logged = list(dict.fromkeys([*ranker.bundle.schema.kinds, *roles.named, *roles.ignore]))
    fields = _fields(query, items, logged)
    fields[roles.item] = dict(enumerate([item["id"] for item in items]))
    audit.add_unknown_fields([name for name in fields if name not in logged], logged)
    try:
        reader.require(fields, _ORIGIN)
    except ClickrankError as error:
        raise ClickrankError(" ".join([str(error), *audit.mistakes])) from None
    columns = {}
    for name in filter(fields.__contains__, reader.accepted):
        cells = fields[name]
        values = reader.column(name, list(cells.values()), _ORIGIN, audit)
        if _QUERY in cells:
            check_query_value(name, values[:1])
        columns[name] = _per_item(values, list(cells), len(items))
    batch = reader.batch(columns, np.zeros(len(items)))
    audit.add_ids(batch)
    return batch


def _per_item(values: pa.Array, rows: list[int], n_items: int) -> pa.Array:
    """`rows` says whose each value is. An item without one has the query's, which comes first."""
    if rows == [_QUERY] and is_text(values.type) and not values.null_count:
        return pa.DictionaryArray.from_arrays(np.zeros(n_items, np.int32), values, safe=False)
    shared = _QUERY in rows[:1]
    if len(rows) == n_items and not shared:
        return values
    places = np.full(n_items, 0 if shared else -1)
    places[rows[shared:]] = np.arange(shared, len(rows))
    return values.take(pa.array(places, mask=places < 0))


def _fields(
    query: Mapping[str, Any], items: Sequence[Mapping[str, Any]], logged: list[str]
) -> dict[str, dict[int, Any]]:
    """Under the log's name for each field, its values by the item's row."""
    fields = {
        name: {_QUERY: value}
        for name, value in zip(match_names(list(query), logged), query.values(), strict=True)
    }
    spellings: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for row, item in enumerate(items):
        if (names := tuple(item)) not in spellings:
            own = [name for name in names if name != "id"]
            spellings[names] = list(zip(own, match_names(own, logged), strict=True))
        for given, name in spellings[names]:
            fields.setdefault(name, {})[row] = item[given]
    return fields
