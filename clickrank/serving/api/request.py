"""A request's query and items as a batch."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.serving.api.limits import check_query_value
from clickrank.serving.audit import Audit
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names
from encoders.core.arrays import is_text
from encoders.core.batch import Batch

_ORIGIN, _QUERY = "The request", -1


def read_request(
    ranker: Ranker, query: Mapping[str, Any], items: Sequence[Mapping[str, Any]], audit: Audit
) -> Batch:
    """An item's own value comes before the query's, which is converted only once."""
    reader, roles = ranker.reader, ranker.bundle.columns
    logged = list(dict.fromkeys([*ranker.bundle.schema.kinds, *roles.named, *roles.ignore]))
    fields = _fields(query, items, logged)
    fields[roles.item] = {row: item["id"] for row, item in enumerate(items)}
    audit.add_unknown_fields([name for name in fields if name not in logged], logged)
    try:
        reader.require(fields, _ORIGIN)
    except ClickrankError as error:
        raise ClickrankError(" ".join([str(error), *audit.mistakes])) from None
    columns = {}
    for name in filter(fields.__contains__, reader.accepted):
        cells = {_QUERY: None} | fields[name]
        values = reader.column(name, list(cells.values()), _ORIGIN, audit)
        check_query_value(name, values[:1])
        places = np.zeros(len(items), np.int32)
        places[list(cells)[1:]] = np.arange(1, len(cells))
        shared = len(cells) == 1 and is_text(values.type) and not values.null_count
        columns[name] = (
            pa.DictionaryArray.from_arrays(places, values) if shared else values.take(places)
        )
    batch = reader.batch(columns, np.zeros(len(items)))
    audit.add_ids(batch)
    return batch


def _fields(
    query: Mapping[str, Any], items: Sequence[Mapping[str, Any]], logged: list[str]
) -> dict[str, dict[int, Any]]:
    """Under the log's name for each field, its values by the item's row."""
    respelled = cache(lambda names: match_names(names, logged))
    own = ({name: value for name, value in item.items() if name != "id"} for item in items)
    fields: dict[str, dict[int, Any]] = {}
    for row, given in [(_QUERY, query), *enumerate(own)]:
        for name, value in zip(respelled(tuple(given)), given.values(), strict=True):
            fields.setdefault(name, {})[row] = value
    return fields
