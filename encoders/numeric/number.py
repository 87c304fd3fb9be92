"""Numbers as they are."""

from encoders.base.encoder import Encoder, Output
from encoders.columns.batch import Batch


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
