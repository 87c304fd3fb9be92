"""The rows that an encoder is fitted on or encodes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from encoders.columns.arrays import to_floats
from encoders.columns.documents import Documents, documents_of
from encoders.columns.hashing import combine
from encoders.columns.levels import Levels, levels_of
from encoders.columns.terms import Terms, terms_of

T = TypeVar("T")


@dataclass
class Batch:
    """Whole queries. Encoders share one batch, so each column is converted only once."""

    columns: dict[str, pa.Array]
    n_rows: int
    groups: np.ndarray | None = None
    """Each row's query, numbered from 0."""
    times: np.ndarray | None = None
    """Seconds since 1970, equal for all rows of a query."""
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    """Each row's examination propensity: the relative chance that its position was looked at."""
    folds: np.ndarray | None = None
    """Set on the rows that the encoder was fitted on, and only on those."""
    seed: int = 0
    """Differs between batches of one data set, so that their noise is independent."""
    outcome_times: np.ndarray | None = None
    """When each row's label became known, if that is later than `times`."""
    cache_folder: Path | None = None
    """Where encoders may keep slow results between runs. At scoring there is none."""
    threads: int = 1
    """How many columns an encoder may work on at once. A flow runs batches in parallel instead."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def training(self) -> bool:
        return self.folds is not None

    def take(self, rows: np.ndarray) -> "Batch":
        """Some rows to encode, without labels. Their queries are numbered anew."""
        columns = {name: values.take(rows) for name, values in self.columns.items()}
        groups = np.unique(self.queries()[rows], return_inverse=True)[1]
        return Batch(columns, len(rows), groups, None if self.times is None else self.times[rows])

    def once(self, key: Hashable, make: Callable[["Batch"], T]) -> T:
        """`make(self)`, computed once per key and shared by all encoders of this batch."""
        if key not in self._cache:
            self._cache[key] = make(self)
        return self._cache[key]

    def levels(self, names: Sequence[str]) -> Levels:
        """The levels of one column, or of the cross of several."""
        *others, last = names
        if others:
            return self.once(("levels", *names), lambda b: b.levels(others).cross(b.levels([last])))
        return self._converted("levels", last, levels_of)

    def row_keys(self, names: Sequence[str]) -> np.ndarray:
        """A stable 64-bit key of each row's values. The order within a list doesn't matter."""
        return reduce(combine, (self.levels([name]).row_keys() for name in sorted(names)))

    def copy(self) -> "Batch":
        """One to which columns can be added, without converting the present ones again."""
        other = replace(self, columns=dict(self.columns))
        other._cache = dict(self._cache)
        return other

    def add_numbers(self, columns: Mapping[str, np.ndarray]) -> None:
        """New columns in single precision, which `numbers` need not convert back from Arrow."""
        single = np.array(list(columns.values()), np.float32)
        joined, size = pa.array(single.ravel()), self.n_rows
        numbers = np.where(np.isinf(single), np.nan, single).astype(np.float64)
        for place, name in enumerate(columns):
            self.columns[name] = column = joined.slice(place * size, size)
            self._cache["numbers", name] = column, numbers[place]

    def numbers(self, name: str) -> np.ndarray:
        try:
            return self._converted("numbers", name, to_floats)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"Column {name!r} must hold numbers: {error}") from None

    def documents(self, name: str) -> Documents:
        return self._converted("documents", name, documents_of)

    def terms(self, name: str) -> Terms:
        return self._converted("terms", name, terms_of)

    def labels(self) -> np.ndarray:
        if self.y is None:
            raise ValueError("This encoder requires y to be passed, but the target y is None.")
        return self.y

    def queries(self) -> np.ndarray:
        if self.groups is None:
            raise ValueError("This encoder needs each row's query: pass groups=.")
        return self.groups

    def attention(self) -> np.ndarray:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def divide_by_attention(self, values: np.ndarray) -> np.ndarray:
        """Inverse propensity weighting: a click at a rarely examined position counts for more."""
        return values if self.weights is None else values / self.weights

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Values minus the weighted mean of their query."""
        groups = self.queries()
        weighted = values if self.weights is None else values * self.weights
        totals, weight_sums = np.bincount(groups, weighted), np.bincount(groups, self.weights)
        return values - totals[groups] / weight_sums[groups]

    def _converted(self, form: str, name: str, convert: Callable[[pa.Array], Any]) -> Any:
        """Cached for as long as the column is not replaced, as when a catalog fills its gaps."""
        source = self.columns[name]
        cached, result = self._cache.get((form, name), (None, None))
        if cached is not source:
            result = convert(source)
            self._cache[form, name] = source, result
        return result
