"""The rows of a log that belong to users who were erased."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from clickrank.config import Columns
from clickrank.io.fields import ARRIVAL
from clickrank.io.values.conversion import convert
from clickrank.io.values.schema import Schema
from clickrank.traffic.erasures import ErasedUser, latest_by_key
from clickrank.util.names import match_names
from encoders.columns.arrays import to_arrow, to_floats, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.tally import look_up

ERASED = "rows of erased users"


@dataclass
class ErasedRows:
    """A row is theirs if it has their id and came before the erasure.

    So is a row without a user that names one of their searches.
    """

    users: Sequence[ErasedUser]
    columns: Columns
    schema: Schema
    searches: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    def find_searches(self, tables: Iterable[pa.Table]) -> None:
        for table in tables if self.users else ():
            ids, has_id = self._keys(table, self.columns.search)
            self.searches = np.union1d(self.searches, ids[has_id & self._by_id(table, {})])

    def mask(self, table: pa.Table, renamed: Mapping[str, str] = {}) -> np.ndarray:
        """`renamed` is as in `[activity]`."""
        if not self.users:
            return np.zeros(len(table), bool)
        ids, has_id = self._keys(table, self.columns.search)
        _, has_user = self._keys(table, [self._named("user", table, renamed)])
        return self._by_id(table, renamed) | (has_id & ~has_user & np.isin(ids, self.searches))

    def _by_id(self, table: pa.Table, renamed: Mapping[str, str]) -> np.ndarray:
        user = self._named("user", table, renamed)
        found = np.zeros(len(table), bool)
        for column in {each.column for each in self.users}:
            until = latest_by_key(each for each in self.users if each.column == column)
            erased = np.array(sorted(until), np.uint64)
            name = user if column in (None, self.columns.user) else str(column)
            keys, has_key = self._keys(table, [name])
            ends = look_up(erased, np.array([until[key] for key in sorted(until)]), keys, -np.inf)
            rows = np.flatnonzero(has_key & (ends > -np.inf))
            found[rows] |= ~(self._times(table.take(rows), renamed) > ends[rows])
        return found

    def _times(self, table: pa.Table, renamed: Mapping[str, str]) -> np.ndarray:
        """NaN where there is none."""
        if ARRIVAL in table.column_names:
            return to_floats(to_arrow(table[ARRIVAL]))
        name = self._named("time", table, renamed)
        if name not in table.column_names or self.columns.time not in self.schema.kinds:
            return np.full(len(table), np.nan)
        return to_seconds(self.schema.column(str(self.columns.time), to_arrow(table[name]), name))

    def _named(self, role: str, table: pa.Table, renamed: Mapping[str, str]) -> str:
        name = renamed.get(role, "")
        return name if name in table.column_names else getattr(self.columns, role) or ""

    def _keys(self, table: pa.Table, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's key of these ids, and whether it has them all."""
        names = match_names(names, table.column_names)
        if not names or not set(names) <= set(table.column_names):
            return np.zeros(len(table), np.uint64), np.zeros(len(table), bool)
        dialect = self.schema.dialect
        ids = {name: convert(to_arrow(table[name]), "category", dialect, None) for name in names}
        present = [values.is_valid().to_numpy(zero_copy_only=False) for values in ids.values()]
        return Batch(ids, len(table)).row_keys(names), np.all(present, axis=0)
