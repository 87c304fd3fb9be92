"""The cells of a request: its own columns, and the catalogs' gathered by row number."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.catalog.catalog import Catalog, Items, filled
from clickrank.catalog.cells import BatchCells, times_or_now
from clickrank.catalog.members import Members
from clickrank.io.values.conversion import TYPES, Kind
from clickrank.ranking.compiled.members import as_sets, take
from clickrank.util.keys import text_keys
from encoders.columns.arrays import to_seconds
from encoders.columns.batch import Batch
from encoders.columns.documents import texts_of
from encoders.columns.hashing import MISSING_KEY, combine
from encoders.columns.terms import Text, analysed


class Column:
    """The values are an Arrow array of the kind's type, or what `scalars.converted` gives.

    `places` says which value each row has, so that a query's is converted and hashed only once.
    Without it, each row has its own.
    """

    def __init__(self, kind: Kind, values: Any, places: np.ndarray | None = None):
        self.kind = kind
        self.places = places
        self._given = values
        self._values = None if isinstance(values, pa.Array) else values
        self._keys: np.ndarray | None = None
        self.nulls: np.ndarray | None = None
        """Per row, whether it has no value. None if all have one."""
        is_null = _nulls(values)
        if is_null is not None and np.count_nonzero(is_null := self._per_row(is_null)):
            self.nulls = is_null

    @classmethod
    def of_keys(cls, keys: np.ndarray) -> "Column":
        """Of ids whose texts are not known."""
        column = cls("category", ["?"] * len(keys))
        column.use_keys(keys)
        return column

    def use_keys(self, keys: np.ndarray) -> None:
        self._keys = keys

    @property
    def is_shared(self) -> bool:
        """Whether all rows have the one value."""
        return len(self._given) == 1

    @property
    def values(self) -> Any:
        """Numbers and seconds as an array with NaN, and other kinds as a list with None."""
        if self._values is None:
            self._values = _from_arrow(self._given, self.kind)
        return self._values

    @property
    def keys(self) -> np.ndarray:
        """Of a category."""
        if self._keys is None:
            self._keys = self._per_row(text_keys(self.values))
        return self._keys

    def numbers(self) -> np.ndarray:
        """Of a number, or the seconds of a time."""
        return self._per_row(np.where(np.isinf(self.values), np.nan, self.values))

    def members(self) -> Members:
        """Of a category or a list."""
        if self.kind == "category":
            return Members.single(self.keys)
        lists = [members or [None] for members in self.values]
        keys = text_keys([member for members in lists for member in members])
        sets = as_sets([len(members) for members in lists], keys)
        return sets if self.places is None else take(sets, self.places)

    def texts(self) -> list[Text]:
        """Of a category."""
        texts = [analysed(text or "") for text in self.values]
        return texts if self.places is None else [texts[place] for place in self.places.tolist()]

    def at(self, rows: np.ndarray) -> Sequence[Any]:
        places = rows if self.places is None else self.places[rows]
        return [self.values[place] for place in places.tolist()]

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.kind, self._given, rows if self.places is None else self.places[rows])

    def filled(self, other: "Column") -> "Column":
        """With the other's values where it has none."""
        if self.nulls is None:
            return self
        if self.nulls.all():
            return other
        return Column(self.kind, filled(self.to_arrow(), other.to_arrow()))

    def to_arrow(self) -> pa.Array:
        values = self._given
        if not isinstance(values, pa.Array) and self.kind == "time":
            microseconds = pa.array(np.round(values * 1e6), from_pandas=True)
            values = microseconds.cast(pa.int64(), safe=False).cast(TYPES["time"])
        elif not isinstance(values, pa.Array):
            values = pa.array(values, TYPES[self.kind], from_pandas=True)
        if self.places is None:
            return values
        if self.kind == "category" and not values.null_count:  # a long text is not copied per row
            return pa.DictionaryArray.from_arrays(self.places.astype(np.int32), values, safe=False)
        return values.take(self.places)

    def _per_row(self, values: np.ndarray) -> np.ndarray:
        return values if self.places is None else values[self.places]


def _nulls(values: Any) -> np.ndarray | None:
    if isinstance(values, pa.Array):
        return values.is_null().to_numpy(zero_copy_only=False)
    if isinstance(values, np.ndarray):
        return np.isnan(values)
    return None if all(values) else np.array([value is None for value in values])


def _from_arrow(values: pa.Array, kind: Kind) -> Any:
    if kind == "number":
        return values.to_numpy(zero_copy_only=False)
    return to_seconds(values) if kind == "time" else values.to_pylist()


class RequestCells:
    """Implements `Cells`. Each id is hashed once, and looked up in its catalog once.

    A rare reading, such as the levels of a number, goes through a `Batch`.
    """

    def __init__(
        self,
        columns: dict[str, Column],
        groups: np.ndarray,
        given_times: np.ndarray | None,
        catalogs: Mapping[str, Catalog],
    ):
        self.columns = columns
        self.n_rows = len(groups)
        self.groups = groups
        self.times = times_or_now(given_times, self.n_rows)
        self._given_times = given_times
        self._catalogs = catalogs
        self._members: dict[str, Members] = {}
        self.listed: dict[str, Items] = {}
        """Under "items" and "users", the rows' ids in that catalog."""
        for subject, catalog in catalogs.items():
            self.listed[subject] = catalog.at(self._row_keys(catalog.key), self.times)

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
            if own:
                columns.append(own)
        if not columns or len(columns) < len(names):
            return np.zeros(self.n_rows, np.uint64)
        keys = reduce(combine, [column.keys for column in columns])
        for column in columns:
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
                columns[name] = filled(columns.get(name), catalog.take(name, rows))
        return Batch(columns, self.n_rows, self.groups, self._given_times)

    def take(self, rows: np.ndarray) -> "RequestCells":
        """Some rows, in their order. Their queries are numbered anew."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        times = None if self._given_times is None else self._given_times[rows]
        return RequestCells(columns, pd.factorize(self.groups[rows])[0], times, self._catalogs)

    def _sources(self, name: str) -> tuple[Column | None, list[tuple[Catalog, np.ndarray]]]:
        """The request's own column, and the catalogs that fill its gaps, with their rows."""
        own = self.columns.get(name)
        if own and own.nulls is None:
            return own, []
        return own, [
            (catalog, rows) for catalog, rows, _ in self.listed.values() if name in catalog
        ]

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
            return take(Members.joined([own.members(), members]), chosen)
        return members

    def _row_keys(self, name: str) -> np.ndarray:
        own, listed = self._sources(name)
        if own and own.kind == "category" and not listed:
            return own.keys
        return self.batch([name]).row_keys([name])

    def _plain(self, names: Sequence[str]) -> BatchCells:
        return BatchCells(self.batch(names))
