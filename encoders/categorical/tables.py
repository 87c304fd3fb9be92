"""Values looked up by level: a number's statistics, or the columns of an outside table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.spatial import KDTree

from encoders.base.encoder import AdditiveEncoder, Encoder, Output, State, require_columns
from encoders.base.options import one_of, some_of, with_options
from encoders.columns.arrays import to_arrow, to_text
from encoders.columns.batch import Batch
from encoders.columns.sums import look_up, timeline

STATISTICS = ("mean", "median", "std", "min", "max")
EARTH_RADIUS_KM = 6371.0088


@with_options
class GroupStatisticsEncoder(AdditiveEncoder):
    """Statistics of the last column, grouped by the other columns.

    An unseen group is missing. For a list, its members' statistics are averaged.

    Parameters
    ----------
    statistics : sequence of {"mean", "median", "std", "min", "max"}, default=("mean",)
        Each gives one output.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import GroupStatisticsEncoder
    >>> X = pd.DataFrame({"brand": ["a", "a", "b"], "price": [10, 20, 7]})
    >>> GroupStatisticsEncoder(["mean", "max"]).fit_transform(X).tolist()
    [[15.0, 20.0], [15.0, 20.0], [7.0, 7.0]]
    """

    row_wise = True

    statistics: Sequence[str] = some_of(STATISTICS, default=("mean",))

    def check(self) -> None:
        require_columns(self.columns_, 2, np.inf, "the group's columns and then a number")

    def learn(self, batch: Batch) -> State:
        """Counts per (group, value), so that medians merge. The values are stored as "times"."""
        levels = batch.levels(self.columns_[:-1])
        values = levels.spread(batch.numbers(self.columns_[-1]))
        return timeline(levels.keys[levels.codes], values, count=np.ones(len(values)))

    def finish(self, statistics: State) -> State:
        values, count = statistics["times"], statistics["count"]
        keys, group = np.unique(statistics["keys"], return_inverse=True)
        size = np.bincount(group, count)
        mean = np.bincount(group, count * values) / size
        squares = np.bincount(group, count * (values - mean[group]) ** 2)

        def value_at(rank: np.ndarray | int) -> np.ndarray:
            return values[count.cumsum().searchsorted(size.cumsum() - size + rank, side="right")]

        computed = {
            "mean": mean,
            "median": (value_at((size - 1) // 2) + value_at(size // 2)) / 2,
            "std": np.sqrt(squares / np.where(size > 1, size - 1, np.nan)),
            "min": value_at(0),
            "max": value_at(size - 1),
        }
        return {"keys": keys, "values": np.column_stack([computed[n] for n in self.statistics])}

    def encode(self, batch: Batch) -> Output:
        levels = batch.levels(self.columns_[:-1])
        table = look_up(self.state_["keys"], self.state_["values"], levels.keys, np.nan)
        return [levels.gather_known(values[levels.codes]) for values in table.T]

    def output_names(self) -> list[str]:
        *group, number = self.columns_
        return [f"{number}_{name}_by_{'_x_'.join(group)}" for name in self.statistics]


@with_options
class LookupEncoder(Encoder):
    """Columns of the matching row of an outside table. A row with no match is missing.

    Parameters
    ----------
    path : str
        A CSV or Parquet file. What is needed of it is saved with the encoder.
    numbers : sequence of str, default=()
        The table's columns to return as numbers.
    categories : sequence of str, default=()
        The table's columns to return as categories. They come first.
    on : sequence of str or None, default=None
        The table's key columns, if they are named differently from the input's.
    match : {"key", "nearest", "nearest_on_earth"}, default="key"
        Match equal keys, the nearest point, or the nearest (latitude, longitude) in degrees. The
        last two also return the distance, which on earth is in km.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import LookupEncoder
    >>> import tempfile
    >>> X = pd.DataFrame({"zip": ["01067", "99999"]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = f"{folder}/zips.csv"
    ...     pd.DataFrame({"zip": ["01067"], "income": [31]}).to_csv(path)
    ...     LookupEncoder(path, numbers=["income"]).fit_transform(X).tolist()
    [[31.0], [nan]]
    """

    row_wise = True

    path: str = ""
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    on: Sequence[str] | None = None
    match: str = one_of(("key", "nearest", "nearest_on_earth"), default="key")

    @property
    def category_outputs(self) -> int:
        return len(self.categories)

    def check(self) -> None:
        if any(isinstance(names, str) for names in (self.numbers, self.categories, self.on)):
            raise ValueError("numbers, categories and on must be lists of column names.")
        if not self.path or not (self.numbers or self.categories or self.match != "key"):
            raise ValueError("Set path, and name some of its columns as numbers or categories.")
        size = 2 if self.match == "nearest_on_earth" else len(self.on or self.columns_)
        require_columns(self.columns_, size, size, f"{size} key column(s)")

    def learn(self, batch: Batch) -> State:
        keys, table = list(self.on or self.columns_), self._read()
        state: State = {
            "categories": [to_text(table.columns[name]).to_pylist() for name in self.categories],
            "numbers": [table.numbers(name) for name in self.numbers],
        }
        if self.match != "key":
            state["points"] = self._points(table, keys)
            if np.isnan(state["points"]).any() or not table.n_rows:
                raise ValueError(f"{self.path} must have coordinates in every row.")
            return state
        levels = table.levels(keys)
        state["keys"], state["rows"] = np.unique(levels.row_keys(), return_index=True)
        if len(state["keys"]) < table.n_rows:
            repeated = levels.names(np.flatnonzero(np.bincount(levels.codes) > 1)[:1])[0]
            raise ValueError(f"{self.path} has the key {repeated!r} more than once.")
        return state

    def encode(self, batch: Batch) -> Output:
        state, (tree, categories) = self.state_, self.derived(self._index)
        if tree is None:
            keys = batch.levels(self.columns_).row_keys()
            rows, distances = look_up(state["keys"], state["rows"], keys, -1), []
        else:
            points = self._points(batch, self.columns_)
            known = ~np.isnan(points).any(axis=1)
            distance, rows = tree.query(np.nan_to_num(points))
            if self.match == "nearest_on_earth":
                distance = 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(distance / 2, 1))
            rows, distances = np.where(known, rows, -1), [np.where(known, distance, np.nan)]
        numbers = (np.append(values, np.nan)[rows] for values in state["numbers"])
        matched = pa.array(rows, mask=rows < 0)
        return [*(values.take(matched) for values in categories), *numbers, *distances]

    def output_names(self) -> list[str]:
        names = [*self.categories, *self.numbers, *(["distance"] if self.match != "key" else [])]
        return ["_".join([*self.columns_, name]) for name in names]

    def _read(self) -> Batch:
        if str(self.path).endswith((".parquet", ".pq")):
            frame = pd.read_parquet(self.path)
        else:  # as text, so that 007 and NA stay what they are
            frame = pd.read_csv(self.path, dtype=str, keep_default_na=False, na_values=[""])
        names = [*(self.on or self.columns_), *self.categories, *self.numbers]
        for name in set(names) - set(frame):
            raise ValueError(f"{self.path} has no column {name!r}, only {list(frame)[:20]}.")
        return Batch({name: to_arrow(frame[name]) for name in names}, len(frame))

    def _points(self, batch: Batch, names: Sequence[str]) -> np.ndarray:
        points = np.column_stack([batch.numbers(name) for name in names])
        if self.match == "nearest":
            return points
        lat, lon = np.radians(points).T
        radius = np.cos(lat)
        return np.column_stack([radius * np.cos(lon), radius * np.sin(lon), np.sin(lat)])

    def _index(self) -> tuple[KDTree | None, list[pa.Array]]:
        tree = None if self.match == "key" else KDTree(self.state_["points"])
        return tree, [pa.array(values, pa.string()) for values in self.state_["categories"]]
