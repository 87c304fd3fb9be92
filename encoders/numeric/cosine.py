"""The angle between two embeddings."""

import numpy as np

from encoders.base.encoder import Encoder, Output, require_columns
from encoders.base.space import vectors
from encoders.columns.batch import Batch


class CosineEncoder(Encoder):
    """The cosine similarity of two vector columns; missing if either vector is missing or zero.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import CosineEncoder
    >>> X = pd.DataFrame({"query": [[1, 0], [1, 0]], "item": [[3, 4], [0, 2]]})
    >>> CosineEncoder().fit_transform(X).tolist()
    [[0.6], [0.0]]
    """

    row_wise = True

    def check(self) -> None:
        require_columns(self.columns_, 2, 2, "two columns of vectors")

    def encode(self, batch: Batch) -> Output:
        first, second = self.columns_
        left = vectors(batch.columns[first], first)
        if not left.size:
            return [np.full(batch.n_rows, np.nan)]
        right = vectors(batch.columns[second], second, left.shape[1])
        lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        return [(left * right).sum(axis=1) / np.where(lengths > 0, lengths, np.nan)]

    def output_names(self) -> list[str]:
        return ["_".join([*self.columns_, "cosine"])]
