"""A request's or a small frame's values as cells, without Arrow wherever they are usual."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic_core import PydanticSerializationError, to_json

from clickrank.events.event import SEARCH_ID
from clickrank.io.values.scalars import converted
from clickrank.model.bundle import Bundle
from clickrank.ranking.audit import MIN_USERS, Audit
from clickrank.ranking.compiled.cells import Column, RequestCells
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.reader import FRAME, NO_RANK, CandidateReader, first_times
from clickrank.traffic.limits import check_query_value
from clickrank.util.errors import ClickrankError
from clickrank.util.keys import text_keys
from clickrank.util.names import match_names

_REQUEST = "The request"


class CellReader:
    """Gives the values, queries, times, warnings and errors that `CandidateReader` does."""

    def __init__(self, bundle: Bundle, plain: CandidateReader):
        self.catalogs = bundle.catalogs
        for catalog in (*bundle.catalogs.values(), plain.items):
            catalog.build_index()
        self._subjects = {catalog.key: name for name, catalog in bundle.catalogs.items()}
        self._compared = list(bundle.activity.spec.attributes) if bundle.activity else []
        self._schema = bundle.schema
        self._roles = bundle.columns
        self._plain = plain
        self._logged = frozenset(plain.logged)
        self._required = frozenset(plain.required)
        # Callers repeat a few shapes.
        self._logged_names = lru_cache(256)(partial(match_names, known=plain.logged))

    def column(
        self,
        name: str,
        values: list[Any] | pd.Series,
        origin: str,
        audit: Audit | None,
        places: np.ndarray | None = None,
    ) -> Column:
        """`places` is as for `Column`."""
        usual = values if isinstance(values, list) else _as_list(values)
        typed = None if usual is None else converted(usual, name, self._schema)
        if typed is None:
            typed = self._plain.column(name, values, origin, audit)
        return Column(self._schema.kinds[name], typed, places)

    def request(
        self, query: Query, candidates: Candidates, audit: Audit, search_id: str | None = None
    ) -> RequestCells:
        """An item's own value comes before the query's. `search_id` takes the place of its id."""
        plain, size = self._plain, len(candidates.ids)
        shared = self._query_values(query, search_id)
        of_items = _under_logged_names(candidates.values, plain.logged)
        of_items[self._roles.item] = candidates.ids
        if candidates.added:
            of_items |= self._of_added(candidates, of_items, shared)
        given = list(shared | of_items)
        if unknown := [name for name in given if name not in self._logged]:
            audit.add_unknown_fields(unknown, plain.logged)
        self._require(given, candidates, audit)
        shared |= {name: None for name in plain.optional if name not in given}
        columns: dict[str, Column] = {}
        for name in plain.accepted:
            if name in shared:
                values, places = _with_query_value(shared[name], of_items.get(name), size)
                columns[name] = self.column(name, values, _REQUEST, audit, places)
                check_query_value(name, columns[name].values[0])  # a text may have become a list
            elif name in of_items:
                columns[name] = self.column(name, of_items[name], _REQUEST, audit)
        columns[self._roles.item].use_keys(candidates.keys)
        # One call hashes the query's texts, since a call costs more than a hundred texts do.
        texts = [
            column for column in columns.values() if column.is_shared and column.kind == "category"
        ]
        keys = text_keys([column.values[0] for column in texts]) if texts else ()
        for column, key in zip(texts, keys, strict=True):
            column.use_keys(key.repeat(size))
        return self._cells(columns, np.zeros(size, np.intp), audit)

    def _of_added(
        self, candidates: Candidates, of_items: dict[str, list[Any]], shared: dict[str, Any]
    ) -> dict[str, list[Any]]:
        """Added items have no engine rank. Where all are added, no item brought its own columns."""
        roles, n_sent = self._roles, candidates.n_sent
        columns: dict[str, list[Any]] = {}
        if not n_sent:
            absent = self._required.difference(shared, of_items, roles.query, [roles.user])
            columns = {name: [None] * len(candidates.ids) for name in absent}
        if (rank := roles.engine_rank or "") in self._plain.accepted:
            own = of_items.get(rank, [])[:n_sent]
            own = own if own.count(None) < len(own) else list(range(n_sent))
            columns[rank] = own + [NO_RANK] * len(candidates.added)
        return columns

    def touched(self, keys: np.ndarray, time: float) -> RequestCells | None:
        """Of the items that a visitor has touched. None if none of them has changed."""
        catalogs = {name: catalog for name, catalog in self.catalogs.items() if name == "items"}
        columns = {self._roles.item: Column.of_keys(keys)}
        cells = RequestCells(
            columns, np.zeros(len(keys), np.intp), np.full(len(keys), time), catalogs
        )
        return cells if self._fill_changes(cells, self._compared) else None

    def read(self, frame: pd.DataFrame, audit: Audit | None = None) -> RequestCells:
        """The frame has at least one row."""
        given = self._plain.accepted_columns(frame, FRAME)
        columns = {name: self.column(name, values, FRAME, audit) for name, values in given.items()}
        return self._cells(columns, self._groups(columns, len(frame)), audit)

    def blank(self) -> RequestCells:
        """One row of missing values."""
        names = [*self._plain.required, *self._plain.optional]
        columns = {name: self.column(name, [None], FRAME, None) for name in names}
        return self._cells(columns, np.zeros(1, np.intp), None)

    def _cells(
        self, columns: dict[str, Column], groups: np.ndarray, audit: Audit | None
    ) -> RequestCells:
        times = None
        if time := columns.get(self._roles.time or ""):
            times = time.numbers() if time.is_shared else first_times(groups, time.numbers())
        if (name := self._roles.engine_rank or "") in self._plain.accepted:
            rank = columns.get(name)
            if not rank or (rank.nulls is not None and rank.nulls.all()):
                columns[name] = Column("number", np.arange(len(groups), dtype=float))
        cells = RequestCells(columns, groups, times, self.catalogs)
        self._fill_changes(cells, self._plain.accepted)
        if audit:
            self._count_ids(cells, audit)
        return cells

    def _fill_changes(self, cells: RequestCells, names: Iterable[str]) -> bool:
        """As `Catalog.fill_changes`. Returns whether any of the items has changed."""
        catalog = self._plain.items
        if not catalog.has_changes:
            return False
        items = cells.listed.get("items") or catalog.at(cells.ids([self._roles.item]), np.inf)
        for name, values in items.changed_columns(names).items():
            changed = self.column(name, values, "A change", None)
            given = cells.columns.get(name)
            cells.columns[name] = given.filled(changed) if given else changed
        return bool(items.changed)

    def _query_values(self, query: Query, search_id: str | None) -> dict[str, Any]:
        """Under the log's names, with a time, and without an id that the log did not have."""
        roles = self._roles
        names = self._logged_names(tuple(query.flat))
        values = dict(zip(names, query.flat.values(), strict=True))
        values.pop(roles.item, None)
        if SEARCH_ID not in self._schema.kinds:
            values.pop(SEARCH_ID, None)
        if (time := roles.time or "") in self._plain.accepted and values.get(time) is None:
            values[time] = query.arrival
        if search_id and len(roles.search) == 1:
            values[roles.search[0]] = search_id
        return values

    def _require(self, given: list[str], candidates: Candidates, audit: Audit) -> None:
        """A change to an item may stand in for a column too."""
        if self._required.issubset(given):
            return
        changed = self._plain.items.at(candidates.keys, np.inf).changed_columns(
            self._plain.required
        )
        try:
            self._plain.require([*given, *changed], _REQUEST)
        except ClickrankError as error:
            raise ClickrankError(" ".join(map(str, [error, *audit.mistakes]))) from None

    def _count_ids(self, cells: RequestCells, audit: Audit) -> None:
        """As `Audit.add_ids`, from the keys and catalog rows in hand."""
        for name in audit.ids.columns:
            if not (ids := cells.columns.get(name)):
                continue
            is_unknown = np.ones(cells.n_rows, bool) if ids.nulls is None else ~ids.nulls
            n_present = np.count_nonzero(is_unknown)
            if name in self._subjects:
                is_unknown &= cells.listed[self._subjects[name]].is_absent
            rows = is_unknown.nonzero()[0]
            if len(rows):
                rows = rows[~audit.ids.was_fitted(name, cells.ids([name])[rows])]
            examples = list(dict.fromkeys(ids.at(rows)))[:MIN_USERS] if len(rows) else []
            audit.count_ids(name, int(n_present), len(rows), examples)

    def _groups(self, columns: Mapping[str, Column], n_rows: int) -> np.ndarray:
        roles = self._roles
        names = [*roles.search, *roles.query, roles.user, roles.session]
        context = {name: columns[name] for name in names if name and name in columns}
        if all(_is_one_text(column) for column in context.values()):
            return np.zeros(n_rows, np.intp)
        arrays = {name: column.to_arrow() for name, column in context.items()}
        return pd.factorize(self._plain.query_keys(arrays, n_rows))[0]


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


def _is_one_text(column: Column) -> bool:
    return column.kind == "category" and len(set(column.values)) == 1


def _as_list(series: pd.Series | pa.Array) -> list[Any] | None:
    """None unless the values are those of JSON, as a request's are."""
    if isinstance(series, pa.Array):
        return None
    dtype = series.dtype
    if isinstance(dtype, pd.StringDtype):
        return series.array.to_numpy(object, na_value=None).tolist()
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufO":
        return None
    values = series.tolist()
    try:
        to_json(values)
    except PydanticSerializationError:
        return None
    return values
