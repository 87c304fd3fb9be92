"""A join to an outside table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.spatial import KDTree

from encoders.base.encoder import Encoder, Output, State, require_choice, require_columns
from encoders.columns.arrays import to_arrow, to_text
from encoders.columns.batch import Batch
from encoders.columns.tally import look_up

EARTH_RADIUS_KM = 6371.0088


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

    def __init__(
        self,
        path: str = "",
        numbers: Sequence[str] = (),
        categories: Sequence[str] = (),
        on: Sequence[str] | None = None,
        match: str = "key",
    ):
        self.path = path
        self.numbers = numbers
        self.categories = categories
        self.on = on
        self.match = match

    @property
    def category_outputs(self) -> int:
        return len(self.categories)

    def check(self) -> None:
        require_choice("match", self.match, ("key", "nearest", "nearest_on_earth"))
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
        found = pa.array(rows, mask=rows < 0)
        return [*(values.take(found) for values in categories), *numbers, *distances]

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
