"""The cells of a request: its own columns, and the catalogs' gathered by row number."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickrank.data.catalog import filled
from clickrank.data.cells import BatchCells, Members
from clickrank.serving.compiled.catalog import PackedCatalog
from clickrank.serving.compiled.column import Column
from clickrank.serving.compiled.members import joined, take
from encoders.columns.batch import Batch
from encoders.columns.documents import texts_of
from encoders.columns.hashing import MISSING_KEY, combine
from encoders.columns.terms import Text


class Relisted(NamedTuple):
    """Per row, what has become of its item since the catalog was made."""

    is_void: np.ndarray
    """The catalog's row no longer holds."""
    is_listed: np.ndarray
    """The item is known, even if the catalog lacks it."""


class RequestCells:
    """Implements `Cells`. Each id is hashed once, and looked up in its catalog once.

    A rare reading, such as the levels of a number, goes through a `Batch`.
    """

    def __init__(
        self,
        columns: dict[str, Column],
        groups: np.ndarray,
        given_times: np.ndarray | None,
        catalogs: Mapping[str, PackedCatalog],
        relisted: Relisted | None = None,
    ):
        self.columns = columns
        self.n_rows = len(groups)
        self.groups = groups
        self.times = np.full(self.n_rows, time.time())
        if given_times is not None:
            self.times = np.where(np.isfinite(given_times), given_times, self.times)
        self._given_times = given_times
        self._catalogs = catalogs
        self._members: dict[str, Members] = {}
        self.catalog_rows: dict[str, np.ndarray] = {}
        """Under "items" and "users", each row's row in that catalog, or -1."""
        for subject, catalog in catalogs.items():
            keys = self._row_keys(catalog.key)
            self.catalog_rows[subject] = catalog.rows(keys, self.times)
        self._relisted = relisted
        if relisted and "items" in catalogs:
            self.catalog_rows["items"] = np.where(relisted.is_void, -1, self.catalog_rows["items"])

    def is_unlisted(self, subject: str) -> np.ndarray:
        """Per row, whether that catalog lacks its id."""
        is_absent = self.catalog_rows[subject] < 0
        if self._relisted and subject == "items":
            return is_absent & ~self._relisted.is_listed
        return is_absent

    @property
    def queries(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows query after query, and where each query starts among them and the last ends."""
        if not np.count_nonzero(self.groups):
            return np.arange(self.n_rows), np.array([0, self.n_rows])
        return self.groups.argsort(kind="stable"), np.append(0, np.bincount(self.groups).cumsum())

    def numbers(self, name: str) -> np.ndarray:
        own, listed = self._sources(name)
        if len(listed) > 1 or (own and own.kind != "number"):
            return self._plain([name]).numbers(name)
        if not listed:
            return own.numbers() if own else np.full(self.n_rows, np.nan)
        catalog, rows = listed[0]
        numbers = catalog.numbers(name)[rows]
        if own and own.nulls is not None:
            return np.where(own.nulls, numbers, own.numbers())
        return numbers

    def members(self, name: str) -> Members:
        if name not in self._members:
            self._members[name] = self._read_members(name)
        return self._members[name]

    def ids(self, names: Sequence[str]) -> np.ndarray:
        columns = []
        for name in sorted(names):
            own, listed = self._sources(name)
            if listed or (own and own.kind != "category"):
                return self._plain(names).ids(names)
            columns.append(own)
        present = [column for column in columns if column]
        if not present or len(present) < len(names):
            return np.zeros(self.n_rows, np.uint64)
        keys = reduce(combine, [column.keys for column in present])
        for column in present:
            if column.nulls is not None:
                keys = np.where(column.nulls, np.uint64(0), keys)
        return keys

    def strings(self, name: str) -> tuple[list[str], np.ndarray]:
        """Some texts, and each row's place among them. A missing value is an empty text."""
        own, listed = self._sources(name)
        if not own and len(listed) == 1:
            catalog, rows = listed[0]
            return catalog.strings(name, rows)
        if listed or not own or own.kind != "category":
            return texts_of(self.batch([name]).columns[name])
        places = np.arange(self.n_rows) if own.places is None else own.places
        return [text or "" for text in own.values], places

    def texts(self, name: str) -> list[Text]:
        """Each row's text, analysed for matching."""
        own, listed = self._sources(name)
        if len(listed) > 1 or (own and own.kind != "category") or not (own or listed):
            return self.batch([name]).terms(name).per_row()
        texts = own.texts() if own else []
        for catalog, rows in listed:
            if not own or own.nulls is None:
                return catalog.texts(name, rows)
            gaps = np.flatnonzero(own.nulls)
            for row, text in zip(gaps.tolist(), catalog.texts(name, rows[gaps]), strict=True):
                texts[row] = text
        return texts

    def batch(self, names: Iterable[str]) -> Batch:
        """Those of the columns that the request or a catalog has, in Arrow."""
        columns: dict[str, pa.Array] = {}
        for name in names:
            own, listed = self._sources(name)
            if own:
                columns[name] = own.to_arrow()
            for catalog, rows in listed:
                columns[name] = filled(columns.get(name), catalog.plain.take(name, rows))
        return Batch(columns, self.n_rows, self.groups, self._given_times)

    def take(self, rows: np.ndarray) -> "RequestCells":
        """Some rows, in their order, among which is the first of each query."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        times = None if self._given_times is None else self._given_times[rows]
        relisted = Relisted(*(own[rows] for own in self._relisted)) if self._relisted else None
        return RequestCells(columns, self.groups[rows], times, self._catalogs, relisted)

    def _sources(self, name: str) -> tuple[Column | None, list[tuple[PackedCatalog, np.ndarray]]]:
        """The request's own column, and the catalogs that fill its gaps, with their rows."""
        own = self.columns.get(name)
        listed = []
        for subject, rows in self.catalog_rows.items():
            catalog = self._catalogs[subject]
            if name in catalog.attributes and (not own or own.nulls is not None):
                listed.append((catalog, rows))
        return own, listed

    def _read_members(self, name: str) -> Members:
        own, listed = self._sources(name)
        if len(listed) > 1 or (own and own.kind not in ("category", "list")):
            return self._plain([name]).members(name)
        if not listed:
            return own.members() if own else Members.single(np.full(self.n_rows, MISSING_KEY))
        catalog, rows = listed[0]
        members = take(catalog.members(name), rows)
        if own and own.nulls is not None:
            chosen = np.arange(self.n_rows) + self.n_rows * own.nulls
            return take(joined([own.members(), members]), chosen)
        return members

    def _row_keys(self, name: str) -> np.ndarray:
        own, listed = self._sources(name)
        if own and own.kind == "category" and not listed:
            return own.keys
        return self.batch([name]).row_keys([name])

    def _plain(self, names: Sequence[str]) -> BatchCells:
        return BatchCells(self.batch(names))
