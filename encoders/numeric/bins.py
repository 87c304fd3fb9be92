"""Numbers cut into bins."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from encoders.base.encoder import Encoder, Output, State, require_at_least, require_choice
from encoders.base.intervals import bin_names, bin_numbers, inner_edges
from encoders.columns.batch import Batch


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

    def __init__(
        self,
        bins: int = 10,
        strategy: str = "quantile",
        edges: Sequence[float] | None = None,
        output: str = "category",
    ):
        self.bins = bins
        self.strategy = strategy
        self.edges = edges
        self.output = output

    @property
    def category_outputs(self) -> int:
        return len(self.columns_) if self.output == "category" else 0

    def check(self) -> None:
        require_at_least("bins", self.bins, 2)
        require_choice("strategy", self.strategy, ("quantile", "uniform"))
        require_choice("output", self.output, ("category", "index", "mean", "median"))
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
