"""Numbers as they are, with their gaps filled, or through a simple function."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from encoders.base.encoder import AdditiveEncoder, Encoder, Output, State, require_columns
from encoders.base.options import one_of, with_options
from encoders.columns.batch import Batch

OF_EACH = {"square": np.square, "root": np.sqrt, "log": np.log, "log1p": np.log1p}
OF_ALL = {"sum": np.add, "product": np.multiply}
OF_TWO: dict[str, dict[str, Callable[..., np.ndarray]]] = {
    "difference": {"difference": np.subtract},
    "ratio": {"ratio": np.divide},
    "polar": {"radius": np.hypot, "angle": lambda x, y: np.arctan2(y, x)},
}


class NumberEncoder(Encoder):
    """Passes numbers through. Infinite values become missing.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import NumberEncoder
    >>> NumberEncoder().fit_transform(pd.DataFrame({"price": [9.5, float("inf")]})).tolist()
    [[9.5], [nan]]
    """

    row_wise = True

    def encode(self, batch: Batch) -> Output:
        return [batch.numbers(column) for column in self.columns_]

    def output_names(self) -> list[str]:
        return self.columns_


class ImputeEncoder(AdditiveEncoder):
    """The number, or the training mean if it is missing, and a flag that says it was missing.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import ImputeEncoder
    >>> ImputeEncoder().fit_transform(pd.DataFrame({"rating": [2, None, 4]})).tolist()
    [[2.0, 0.0], [3.0, 1.0], [4.0, 0.0]]
    """

    row_wise = True

    def learn(self, batch: Batch) -> State:
        columns = map(batch.numbers, self.columns_)
        return np.array([[np.nansum(v), np.count_nonzero(~np.isnan(v))] for v in columns])

    def finish(self, statistics: State) -> State:
        return statistics[:, 0] / np.maximum(statistics[:, 1], 1)

    def encode(self, batch: Batch) -> Output:
        outputs = []
        for values, mean in zip(map(batch.numbers, self.columns_), self.state_, strict=True):
            outputs += [np.where(np.isnan(values), mean, values), np.isnan(values).astype(float)]
        return outputs

    def output_names(self) -> list[str]:
        return [f"{c}_{suffix}" for c in self.columns_ for suffix in ("imputed", "was_missing")]


@with_options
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

    operation: str = one_of([*OF_EACH, *OF_ALL, *OF_TWO], default="log1p")

    def check(self) -> None:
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
