"""One column of a request, converted to its kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.data.cells import Members
from clickrank.io.values.conversion import TYPES, Kind
from clickrank.serving.compiled.members import as_sets, take
from clickrank.util.keys import text_keys
from encoders.columns.arrays import to_seconds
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
        is_null = _nulls(values)
        if is_null is not None:
            is_null = self._per_row(is_null)
        self.nulls = is_null if is_null is not None and np.count_nonzero(is_null) else None
        """Per row, whether it has no value. None if all have one."""

    @classmethod
    def of_keys(cls, keys: np.ndarray) -> "Column":
        """Of ids whose texts are not known."""
        column = cls("category", ["?"] * len(keys))
        column.use_keys(keys)
        return column

    def use_keys(self, keys: np.ndarray) -> None:
        self._keys = keys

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
