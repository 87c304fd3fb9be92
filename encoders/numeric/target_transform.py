"""A skewed outcome, such as revenue or dwell time, as a target or as grades."""

import numpy as np

from encoders.base.encoder import Encoder, Output, State, require_at_least, require_choice
from encoders.base.intervals import inner_edges
from encoders.columns.batch import Batch


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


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

    def __init__(self, method: str = "quantile", grades: int | None = 4):
        self.method = method
        self.grades = grades

    def check(self) -> None:
        require_choice("method", self.method, ("quantile", "uniform", "log"))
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
