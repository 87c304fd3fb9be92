"""The rows of a log that belong to users who were erased."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Columns
from clickrank.events.visitors import USUAL_NAMES
from clickrank.io.fields import ARRIVAL
from clickrank.io.values.conversion import convert
from clickrank.io.values.schema import Schema
from clickrank.traffic.erasures import ErasedUser, latest_by_key
from clickrank.util.names import match_names
from encoders.columns.arrays import to_arrow, to_floats, to_seconds
from encoders.columns.batch import Batch

ERASED = "rows of erased users"
IDS = ["user", "session", "search"]


class Traces:
    """`Eraser` for columns. Rows have the keys `IDS`, with 0 for none, and a `time`, or NaN."""

    def __init__(self, until: Mapping[int, float], sessions: Mapping[int, float] = {}):
        self._users = _by_key(until)
        self.sessions = _by_key(sessions)
        self._searches = np.zeros(0, np.uint64)

    def relevant(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The few that `learn` needs."""
        rows = rows[rows["user"].isin(self._users.index) | (rows["user"] == 0)]
        return rows.sort_values("time", na_position="first").drop_duplicates(IDS)

    def learn(self, rows: pd.DataFrame) -> None:
        """Finds their sessions and searches."""
        rows = rows.assign(end=_ends(self._users, rows["user"]))
        named = rows[_is_before(rows, rows["end"])]
        claimed = named[(named["session"] == 0) & (named["search"] != 0)]
        others = rows[rows["user"] == 0]
        others = others.assign(end=_ends(claimed.groupby("search")["end"].max(), others["search"]))
        logins = pd.concat([named, others[_is_before(others, others["end"])]])
        ends = logins[logins["session"] != 0].set_index("session")["end"]
        self.sessions = pd.concat([self.sessions, ends]).groupby(level=0).max()
        searches = rows["search"][self.mask(rows)].to_numpy()
        self._searches = np.unique(searches[searches != 0])

    def mask(self, rows: pd.DataFrame) -> np.ndarray:
        is_linked = _is_before(rows, _ends(self.sessions, rows["session"]))
        is_linked |= rows["search"].isin(self._searches).to_numpy()
        is_named = _is_before(rows, _ends(self._users, rows["user"]))
        return is_named | (is_linked & (rows["user"].to_numpy() == 0))


def _by_key(until: Mapping[int, float]) -> pd.Series:
    return pd.Series(list(until.values()), np.array(list(until), np.uint64), float)


def _ends(by_key: pd.Series, keys: pd.Series) -> np.ndarray:
    return by_key.reindex(keys.to_numpy(), fill_value=-np.inf).to_numpy()


def _is_before(rows: pd.DataFrame, ends: np.ndarray | pd.Series) -> np.ndarray:
    return np.asarray((ends > -np.inf) & ~(rows["time"].to_numpy() > ends)).copy()


class ErasedRows:
    def __init__(self, users: Sequence[ErasedUser], columns: Columns, schema: Schema):
        self.columns = columns
        self.schema = schema
        self._traces = {
            column: Traces(latest_by_key(user for user in users if user.column == column))
            for column in {user.column for user in users}
        }

    def find_searches(self, tables: Iterable[pa.Table]) -> None:
        """And their sessions."""
        parts = defaultdict[str | None, list[pd.DataFrame]](list)
        for table in tables if self._traces else ():
            for column, traces in self._traces.items():
                parts[column].append(traces.relevant(self._owners(table, column, {})))
        for column, rows in parts.items():
            self._traces[column].learn(pd.concat(rows))

    def mask(self, table: pa.Table, renamed: Mapping[str, str] = {}) -> np.ndarray:
        """`renamed` is as in `[activity]`."""
        is_theirs = np.zeros(len(table), bool)
        for column, traces in self._traces.items():
            is_theirs |= traces.mask(self._owners(table, column, renamed))
        return is_theirs

    def _owners(
        self, table: pa.Table, column: str | None, renamed: Mapping[str, str]
    ) -> pd.DataFrame:
        def of_role(role: str) -> np.ndarray:
            keys = self._keys(table, [self._named(role, table, renamed)])
            return np.where(keys != 0, keys, self._keys(table, [USUAL_NAMES[role]]))

        is_user_column = column in (None, self.columns.user, USUAL_NAMES["user"])
        return pd.DataFrame(
            {
                "user": of_role("user") if is_user_column else self._keys(table, [str(column)]),
                "session": of_role("session"),
                "search": self._keys(table, self.columns.search),
                "time": self._times(table, renamed),
            }
        )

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

    def _keys(self, table: pa.Table, names: Sequence[str]) -> np.ndarray:
        """Each row's key of these ids, or 0 unless it has them all."""
        names = match_names(names, table.column_names)
        if not names or not set(names) <= set(table.column_names):
            return np.zeros(len(table), np.uint64)
        dialect = self.schema.dialect
        ids = {name: convert(to_arrow(table[name]), "category", dialect, None) for name in names}
        present = [values.is_valid().to_numpy(zero_copy_only=False) for values in ids.values()]
        return Batch(ids, len(table)).row_keys(names) * np.all(present, axis=0)
