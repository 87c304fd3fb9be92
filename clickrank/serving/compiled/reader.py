"""A request's or a small frame's values as cells, without Arrow wherever they are usual."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.io.values.scalars import converted
from clickrank.model.bundle import Bundle
from clickrank.serving.audit import MIN_USERS, Audit
from clickrank.serving.candidates import FRAME, CandidateReader, first_times
from clickrank.serving.compiled.catalog import PackedCatalog
from clickrank.serving.compiled.cells import Relisted, RequestCells
from clickrank.serving.compiled.column import Column


class CellReader:
    """Gives the values, queries, times, warnings and errors that `CandidateReader` does."""

    def __init__(self, bundle: Bundle, plain: CandidateReader):
        self.catalogs = {name: PackedCatalog(found) for name, found in bundle.catalogs.items()}
        self._subjects = {found.key: name for name, found in bundle.catalogs.items()}
        self._schema = bundle.schema
        self._roles = bundle.columns
        self._plain = plain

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

    def cells(
        self,
        columns: dict[str, Column],
        groups: np.ndarray,
        audit: Audit | None,
        relisted: Relisted | None = None,
    ) -> RequestCells:
        times = None
        if time := columns.get(self._roles.time or ""):
            times = first_times(groups, time.numbers())
        if (name := self._roles.engine_rank or "") in self._plain.accepted:
            rank = columns.get(name)
            if not rank or (rank.nulls is not None and rank.nulls.all()):
                columns[name] = Column("number", np.arange(len(groups), dtype=float))
        cells = RequestCells(columns, groups, times, self.catalogs, relisted)
        if audit:
            self._count_ids(cells, audit)
        return cells

    def read(self, frame: pd.DataFrame, audit: Audit | None = None) -> RequestCells:
        """The frame has at least one row."""
        given = self._plain.accepted_columns(frame, FRAME)
        columns = {name: self.column(name, values, FRAME, audit) for name, values in given.items()}
        return self.cells(columns, self._groups(columns, len(frame)), audit)

    def blank(self) -> RequestCells:
        """One row of missing values."""
        names = [*self._plain.required, *self._plain.optional]
        columns = {name: self.column(name, [None], FRAME, None) for name in names}
        return self.cells(columns, np.zeros(1, np.intp), None)

    def _count_ids(self, cells: RequestCells, audit: Audit) -> None:
        """As `Audit.add_ids`, from the keys and catalog rows in hand."""
        for name in audit.ids.columns:
            if not (ids := cells.columns.get(name)):
                continue
            rows = np.arange(cells.n_rows) if ids.nulls is None else np.flatnonzero(~ids.nulls)
            n_present = len(rows)
            if name in self._subjects:
                rows = rows[cells.is_unlisted(self._subjects[name])[rows]]
            if len(rows):
                rows = rows[~audit.ids.was_fitted(name, cells.ids([name])[rows])]
            examples = list(dict.fromkeys(ids.at(rows)))[:MIN_USERS]
            audit.count_ids(name, n_present, len(rows), examples)

    def _groups(self, columns: Mapping[str, Column], n_rows: int) -> np.ndarray:
        roles = self._roles
        names = [*roles.search, *roles.query, roles.user, roles.session]
        context = {name: columns[name] for name in names if name and name in columns}
        if all(_is_one_text(column) for column in context.values()):
            return np.zeros(n_rows, np.intp)
        arrays = {name: column.to_arrow() for name, column in context.items()}
        return pd.factorize(self._plain.query_keys(arrays, n_rows))[0]


def _is_one_text(column: Column) -> bool:
    return column.kind == "category" and len(set(column.values)) == 1


def _as_list(series: pd.Series | pa.Array) -> list[Any] | None:
    """None for a dtype whose values are not those of JSON."""
    if isinstance(series, pa.Array):
        return None
    dtype = series.dtype
    if isinstance(dtype, pd.StringDtype):
        return series.array.to_numpy(object, na_value=None).tolist()
    if isinstance(dtype, np.dtype) and dtype.kind in "biufO":
        return series.tolist()
    return None
