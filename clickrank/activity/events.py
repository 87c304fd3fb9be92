"""Events and searches as plain arrays, with ids as 64-bit keys."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.util.groups import is_run_start
from encoders.columns.hashing import combine

NO_KEY = np.uint64(0)
SHOWN, CLICKED, VISITED = range(3)
"""The kinds of event: an impression, a graded event such as a click or a sale, and any other."""
OFFERED, CLAIMED, IMPLIED = range(3, 6)
"""Kinds of the service's traffic, which end as impressions or as nothing: an item that was
returned with `"impressions": "reported"`, an impression that an event reports, and one that a click
implies."""
VISITORS = ("session", "user")
VALUE = "value:"
"""Starts the name of an item attribute's column."""


class Arrays(dict[str, np.ndarray]):
    """Named columns of one length."""

    @property
    def size(self) -> int:
        return len(next(iter(self.values())))

    def take(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return type(self)({name: values[rows] for name, values in self.items()})

    @classmethod
    def joined(cls, parts: Iterable["Arrays"]) -> Self:
        """With the first part's columns."""
        first, *others = parts
        if not (others := [part for part in others if part.size]):
            return cls(first)
        return cls({n: np.concatenate([first[n], *(part[n] for part in others)]) for n in first})

    def to_table(self) -> pa.Table:
        return pa.table(dict(self))

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls({name: table[name].to_numpy() for name in table.column_names})


class Events(Arrays):
    """`time` in seconds; the keys `item`, `user`, `session`, `search`, `query` and `name`; `kind`;
    `looks`, the attention that an impression had; and a `value:` column per logged attribute.
    """

    def ids(self) -> np.ndarray:
        """Two rows with the same time, item, name and visitor are one event."""
        visitor = self["user"]
        for other in ("session", "search"):
            visitor = np.where(visitor == NO_KEY, self[other], visitor)
        micros = np.round(self["time"] * 1e6).astype(np.int64).view(np.uint64)
        return combine(combine(micros + self["name"], visitor), self["item"])

    def distinct(self) -> "Events":
        """Each event once, in the same order. Which copy stays does not depend on that order."""
        ids = self.ids()
        ascending = np.sort(ids)
        repeated = ascending[~is_run_start(ascending)]
        if not len(repeated):
            return self
        tied = np.flatnonzero(pd.Index(ids).isin(repeated))
        others = [values for name, values in self.items() if name not in ("time", "item", "name")]
        tied = tied[np.lexsort([*(_missing_last(values[tied]) for values in others), ids[tied]])]
        is_kept = np.ones(self.size, bool)
        is_kept[tied] = is_run_start(ids[tied])
        return self.take(is_kept)


def _missing_last(values: np.ndarray) -> np.ndarray:
    """Sorts NO_KEY last, as NaN is."""
    return ~values if values.dtype == np.uint64 else values
