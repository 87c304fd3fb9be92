"""A data set as the rivals see it, and the feature tables that they get of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.handmade import TargetEncoding

MAX_MEMBERS = 20
"""A list's commonest members become indicators."""


class Table(NamedTuple):
    """Whole lists, one after another."""

    features: Any
    """A frame, or a sparse matrix."""
    grades: np.ndarray
    queries: np.ndarray
    positions: np.ndarray | None = None
    offsets: np.ndarray | None = None
    """What position adds to a row's score, where clickrank has estimated it."""


class Tables(NamedTuple):
    training: Table
    validation: Table
    everything: Table
    """For the refit."""
    features_of: Callable[[pd.DataFrame], Any]
    """Of new rows, for the refitted model."""


@dataclass
class Problem:
    """Rows have `search_id`, `grade`, and perhaps `position`. A list's rows are adjacent."""

    rows: pd.DataFrame
    is_validation: pd.Series
    catalog: pd.DataFrame
    """Its first column is the item's id."""
    context: list[str]
    """The columns of the rows that are features."""
    item_is_feature: bool = True
    encoded: Sequence[Sequence[str]] = ()
    """The columns and crosses to target-encode."""
    texts: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.item = self.catalog.columns[0]
        items = self.catalog.drop_duplicates(self.item, keep="last").set_index(self.item)
        self.lists = [n for n in items if items[n].map(lambda v: isinstance(v, list)).any()]
        for name in self.lists:
            members = items[name].explode()
            common = members[members.isin(members.value_counts().index[:MAX_MEMBERS])]
            flags = pd.get_dummies(common, dtype=np.float32).groupby(level=0).max()
            flags.columns = [f"{name}_{number}" for number in range(flags.shape[1])]
            codes = pd.Series(pd.factorize(members)[0], members.index).groupby(level=0).agg(list)
            items = items.assign(**{name: codes.map(np.array)}).join(flags)
        self.items = items

    @cached_property
    def tables(self) -> Tables:
        training, of_new_rows = self._fit(self.rows[~self.is_validation])
        check = self.rows[self.is_validation]
        return Tables(training, _mixed_lists(of_new_rows(check), check), *self._fit(self.rows))

    def _fit(self, rows: pd.DataFrame) -> tuple[Table, Callable[[pd.DataFrame], pd.DataFrame]]:
        joined = self._joined(rows)
        names = [self.item] * self.item_is_feature + self.context
        names += [name for name in self.items if name not in self.lists]
        categories = joined[names].select_dtypes(exclude="number").columns.difference(self.texts)
        types = {n: pd.CategoricalDtype([*joined[n].dropna().unique(), "?"]) for n in categories}
        encodings = {
            f"mean grade by {' and '.join(columns)}": TargetEncoding(joined, columns)
            for columns in self.encoded
        }

        def plain(frame: pd.DataFrame) -> pd.DataFrame:
            known = {n: frame[n].where(frame[n].isin(t.categories), "?") for n, t in types.items()}
            return frame[names].assign(**known).astype(types)

        def of_new_rows(new: pd.DataFrame) -> pd.DataFrame:
            frame = self._joined(new)
            return plain(frame).assign(**{n: found.of(frame) for n, found in encodings.items()})

        features = plain(joined).assign(**{n: found.out_of_fold for n, found in encodings.items()})
        return _mixed_lists(features, rows), of_new_rows

    def _joined(self, rows: pd.DataFrame) -> pd.DataFrame:
        joined, unknown = rows.join(self.items, on=self.item), np.array([-1])
        for name in self.lists:
            joined[name] = joined[name].map(lambda v: v if isinstance(v, np.ndarray) else unknown)
        return joined


def has_mixed_grades(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("search_id")["grade"].transform("nunique") > 1


def last_searches(rows: pd.DataFrame) -> pd.Series:
    """The last 15%, which is the share that clickrank validates on."""
    searches = pd.factorize(rows["search_id"])[0]
    return pd.Series(searches >= 0.85 * searches.max(), rows.index)


def _mixed_lists(features: pd.DataFrame, rows: pd.DataFrame) -> Table:
    rows = rows[mixed := has_mixed_grades(rows)]
    positions = rows["position"].to_numpy(np.int32) if "position" in rows else None
    queries = pd.factorize(rows["search_id"])[0]
    return Table(features[mixed], rows["grade"].to_numpy(), queries, positions)
