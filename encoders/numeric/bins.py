"""Numbers cut into bins, and a skewed outcome into grades. A bin holds its lower edge."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from encoders.base.encoder import Encoder, Output, State
from encoders.base.options import at_least, one_of, require_at_least, with_options
from encoders.columns.batch import Batch


def inner_edges(values: np.ndarray, bins: int, strategy: str) -> np.ndarray:
    """The cuts between bins. Repeated values can give fewer than `bins - 1`."""
    values = values[~np.isnan(values)]
    if not len(values):
        return np.zeros(0)
    if strategy == "uniform":
        edges = np.linspace(values.min(), values.max(), bins + 1)[1:-1]
    else:
        edges = np.quantile(values, np.arange(1, bins) / bins)
    return np.unique(edges[edges > values.min()])


def bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each value's bin, from 0. Missing values get an extra bin after the last."""
    return np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values, side="right"))


def bin_names(edges: np.ndarray) -> list[str]:
    """
    >>> bin_names(np.array([1.5, 10]))
    ['1: -inf to 1.5', '2: 1.5 to 10', '3: 10 to inf']
    """
    bounds = [-np.inf, *edges, np.inf]
    return [f"{n}: {bounds[n - 1]:g} to {bounds[n]:g}" for n in range(1, len(bounds))]


@with_options
class BinsEncoder(Encoder):
    """Numbers cut into bins. Values beyond the training range go to the end bins.

    Parameters
    ----------
    bins : int, default=10
        The number of bins. There may be fewer if values repeat.
    strategy : {"quantile", "uniform"}, default="quantile"
        Bins of equal row count, or of equal width.
    edges : sequence of float or None, default=None
        Ascending cuts between bins, in place of `bins` and `strategy`. A bin includes its lower
        edge.
    output : {"category", "index", "mean", "median"}, default="category"
        The bin as a category for another encoder, its index from 0, or the mean or median of its
        training values.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import BinsEncoder
    >>> X = pd.DataFrame({"price": [5, 10, 80]})
    >>> BinsEncoder(edges=[10, 50]).fit_transform(X)["price_bin"].tolist()
    ['1: -inf to 10', '2: 10 to 50', '3: 50 to inf']
    """

    row_wise = True

    bins: int = at_least(2, default=10)
    strategy: str = one_of(("quantile", "uniform"), default="quantile")
    edges: Sequence[float] | None = None
    output: str = one_of(("category", "index", "mean", "median"), default="category")

    @property
    def category_outputs(self) -> int:
        return len(self.columns_) if self.output == "category" else 0

    def check(self) -> None:
        if self.edges is not None and not (np.diff(np.array(self.edges, float)) > 0).all():
            raise ValueError(f"edges must rise; got {self.edges!r}.")

    def learn(self, batch: Batch) -> State:
        return [self._learn_column(np.sort(batch.numbers(column))) for column in self.columns_]

    def encode(self, batch: Batch) -> Output:
        outputs = []
        for column, table in zip(self.columns_, self.state_, strict=True):
            numbers = bin_numbers(batch.numbers(column), table["edges"])
            names = pa.array([*bin_names(table["edges"]), None], pa.string())
            outputs.append((names if self.category_outputs else table["values"]).take(numbers))
        return outputs

    def output_names(self) -> list[str]:
        return [f"{column}_bin" for column in self.columns_]

    def _learn_column(self, values: np.ndarray) -> State:
        given = None if self.edges is None else np.array(self.edges, float)
        edges = inner_edges(values, self.bins, self.strategy) if given is None else given
        per_bin = np.arange(len(edges) + 1.0)
        if self.output in ("mean", "median"):
            filled = pd.Series(values).groupby(bin_numbers(values, edges)).agg(self.output)
            per_bin = filled.reindex(per_bin).interpolate(limit_direction="both").to_numpy()
        return {"edges": edges, "values": np.append(per_bin, np.nan)}


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


@with_options
class TargetTransform(Encoder):
    """A skewed outcome as grades or as its logarithm. The lowest outcome gets grade 0.

    Parameters
    ----------
    method : {"quantile", "uniform", "log"}, default="quantile"
        Grades of equal row count, of equal width, or of equal width in ln(1 + outcome).
    grades : int or None, default=4
        The highest grade. None, with method "log", returns the logarithm itself.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import TargetTransform
    >>> revenue = pd.Series([0, 0, 0, 5, 9, 40, 900], name="revenue")
    >>> TargetTransform(grades=2).fit_transform(revenue).ravel().tolist()
    [0.0, 0.0, 0.0, 1.0, 1.0, 2.0, 2.0]
    """

    row_wise = True

    method: str = one_of(("quantile", "uniform", "log"), default="quantile")
    grades: int | None = 4

    def check(self) -> None:
        if self.grades is not None or self.method != "log":
            require_at_least("grades", self.grades, 1)

    def learn(self, batch: Batch) -> State:
        return [self._edges(self._values(batch, column)) for column in self.columns_]

    def encode(self, batch: Batch) -> Output:
        columns = [self._values(batch, column) for column in self.columns_]
        if self.grades is None:
            return list(columns)
        return [
            np.where(np.isnan(values), np.nan, edges.searchsorted(values, side="right"))
            for values, edges in zip(columns, self.state_, strict=True)
        ]

    def output_names(self) -> list[str]:
        return [f"{column}_{'grade' if self.grades else 'log'}" for column in self.columns_]

    def _values(self, batch: Batch, column: str) -> np.ndarray:
        return signed_log(batch.numbers(column)) if self.method == "log" else batch.numbers(column)

    def _edges(self, values: np.ndarray) -> np.ndarray:
        """The lowest outcome, usually 0 and most rows, is left out of the quantiles."""
        lowest = np.fmin.reduce(values, initial=np.inf)
        strategy = "quantile" if self.method == "quantile" else "uniform"
        above = inner_edges(values[values > lowest], self.grades or 1, strategy)
        return np.array([np.nextafter(lowest, np.inf), *above])
