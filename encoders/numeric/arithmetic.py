"""Simple functions of one or several numbers."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from encoders.base.encoder import Encoder, Output, require_choice, require_columns
from encoders.columns.batch import Batch

OF_EACH = {"square": np.square, "root": np.sqrt, "log": np.log, "log1p": np.log1p}
OF_ALL = {"sum": np.add, "product": np.multiply}
OF_TWO: dict[str, dict[str, Callable[..., np.ndarray]]] = {
    "difference": {"difference": np.subtract},
    "ratio": {"ratio": np.divide},
    "polar": {"radius": np.hypot, "angle": lambda x, y: np.arctan2(y, x)},
}


class ArithmeticEncoder(Encoder):
    """A simple function of one or several numbers.

    A result that is not finite, such as the log of 0, is missing.

    Parameters
    ----------
    operation : str, default="log1p"
        "log1p", "log", "square" or "root" of each column; "sum" or "product" of all columns; or
        "difference", "ratio" or "polar" (radius and angle) of two.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import ArithmeticEncoder
    >>> X = pd.DataFrame({"price": [10, 6], "weight": [4, 0]})
    >>> ArithmeticEncoder("ratio").fit_transform(X).tolist()
    [[2.5], [nan]]
    """

    row_wise = True

    def __init__(self, operation: str = "log1p"):
        self.operation = operation

    def check(self) -> None:
        require_choice("operation", self.operation, [*OF_EACH, *OF_ALL, *OF_TWO])
        if self.operation in OF_TWO:
            require_columns(self.columns_, 2, 2, f"two columns for {self.operation!r}")

    def encode(self, batch: Batch) -> Output:
        columns = list(map(batch.numbers, self.columns_))
        with np.errstate(all="ignore"):
            if self.operation in OF_EACH:
                results = list(map(OF_EACH[self.operation], columns))
            elif self.operation in OF_ALL:
                results = [reduce(OF_ALL[self.operation], columns)]
            else:
                results = [function(*columns) for function in OF_TWO[self.operation].values()]
        return [np.where(np.isfinite(values), values, np.nan) for values in results]

    def output_names(self) -> list[str]:
        if self.operation in OF_EACH:
            return [f"{column}_{self.operation}" for column in self.columns_]
        suffixes = OF_TWO.get(self.operation, [self.operation])
        return ["_".join([*self.columns_, suffix]) for suffix in suffixes]
