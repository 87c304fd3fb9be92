"""A request's query and items as cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clickrank.io.formats.json_lines import flatten
from clickrank.service.catalog.overlay import Changed, relisted, with_changes
from clickrank.service.limits import check_query_value
from clickrank.service.search import Search
from clickrank.serving.audit import Audit
from clickrank.serving.compiled.cells import RequestCells
from clickrank.serving.compiled.column import Column
from clickrank.serving.ranker import Ranker
from clickrank.traffic.records import SEARCH_ID
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names

_ORIGIN = "The request"


def query_for(ranker: Ranker, search: Search, search_id: str | None = None) -> dict[str, Any]:
    """With a time, and without an id that the model's log did not have."""
    bundle = ranker.bundle
    query = flatten(search.query)  # as training does with the log
    if SEARCH_ID in query and SEARCH_ID not in bundle.schema.kinds:
        query = {name: value for name, value in query.items() if name != SEARCH_ID}
    time = bundle.columns.time or ""
    if time in ranker.reader.accepted:
        query = dict(zip(match_names(list(query), [time]), query.values(), strict=True))
        if query.get(time) is None:
            query[time] = search.time
    if search_id and len(names := bundle.columns.search) == 1:
        query = dict(zip(match_names(list(query), names), query.values(), strict=True))
        query[names[0]] = search_id
    return query


def read_request(
    ranker: Ranker,
    query: Mapping[str, Any],
    ids: list[Any],
    own_values: Mapping[str, list[Any]],
    audit: Audit,
    changed: Changed | None = None,
    keys: np.ndarray | None = None,
) -> RequestCells:
    """`own_values` has the items' own fields as columns, with None where an item has none.

    An item's own value comes before the query's, and both come before the catalog's
    and its changes. `keys` are those of the ids, where they are at hand.
    """
    logged = ranker.reader.logged
    shared = dict(zip(match_names(list(query), logged), query.values(), strict=True))
    own = _under_logged_names(own_values, logged)
    item = ranker.bundle.columns.item
    shared.pop(item, None)
    if changed:
        names = [name for name in ranker.reader.accepted if shared.get(name) is None]
        own = with_changes(own, changed, names, len(ids))
    own[item] = ids
    given = shared | own
    audit.add_unknown_fields([name for name in given if name not in logged], logged)
    try:
        ranker.reader.require(given, _ORIGIN)
    except ClickrankError as error:
        raise ClickrankError(" ".join([str(error), *audit.mistakes])) from None
    shared |= {name: None for name in ranker.reader.optional if name not in given}
    reader = ranker.compiled.reader
    groups = np.zeros(len(ids), np.intp)
    columns: dict[str, Column] = {}
    for name in ranker.reader.accepted:
        if name in shared:
            values, places = _with_query_value(shared[name], own.get(name), len(ids))
            columns[name] = reader.column(name, values, _ORIGIN, audit, places)
            check_query_value(name, columns[name].values[0])
        elif name in own:
            columns[name] = reader.column(name, own[name], _ORIGIN, audit)
    if keys is not None:
        columns[item].use_keys(keys)
    return reader.cells(columns, groups, audit, relisted(changed or {}, len(ids)))


def _with_query_value(
    value: Any, own: list[Any] | None, n_items: int
) -> tuple[list[Any], np.ndarray]:
    """The query's value followed by the items' own, and which of them each item has."""
    places = np.zeros(n_items, np.intp)
    if own is None:
        return [value], places
    rows = [row for row, own_value in enumerate(own) if own_value is not None]
    places[rows] = np.arange(1, len(rows) + 1)
    return [value, *(own[row] for row in rows)], places


def _under_logged_names(
    own_values: Mapping[str, list[Any]], logged: Sequence[str]
) -> dict[str, list[Any]]:
    """Items may spell a field differently. If one has two spellings, the second stays unknown."""
    columns = {name: values for name, values in own_values.items() if name in logged}
    for spelling, values in own_values.items():
        if spelling in logged:
            continue
        (name,) = match_names([spelling], logged)
        if name not in columns:
            columns[name] = values
            continue
        pairs = list(zip(columns[name], values, strict=True))
        columns[name] = [second if first is None else first for first, second in pairs]
        if any(first is not None and second is not None for first, second in pairs):
            columns[spelling] = values
    return columns
