"""Missing numbers filled in."""

from collections.abc import Sequence

import numpy as np

from encoders.base.encoder import Encoder, Output, State
from encoders.columns.batch import Batch


class ImputeEncoder(Encoder):
    """The number, or the training mean if it is missing, and a flag that says it was missing.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import ImputeEncoder
    >>> ImputeEncoder().fit_transform(pd.DataFrame({"rating": [2, None, 4]})).tolist()
    [[2.0, 0.0], [3.0, 1.0], [4.0, 0.0]]
    """

    row_wise = mergeable = True

    def learn(self, batch: Batch) -> State:
        columns = map(batch.numbers, self.columns_)
        return np.array([[np.nansum(v), np.count_nonzero(~np.isnan(v))] for v in columns])

    def merge(self, statistics: Sequence[State]) -> State:
        return np.sum(statistics, axis=0)

    def finish(self, statistics: State) -> State:
        return statistics[:, 0] / np.maximum(statistics[:, 1], 1)

    def encode(self, batch: Batch) -> Output:
        outputs = []
        for values, mean in zip(map(batch.numbers, self.columns_), self.state_, strict=True):
            outputs += [np.where(np.isnan(values), mean, values), np.isnan(values).astype(float)]
        return outputs

    def output_names(self) -> list[str]:
        return [f"{c}_{suffix}" for c in self.columns_ for suffix in ("imputed", "was_missing")]
