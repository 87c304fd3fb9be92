"""Numbers as they are."""

from encoders.core.batch import Batch
from encoders.core.encoder import Encoder, Output


class NumberEncoder(Encoder):
    """Passes numbers through. Infinite values become missing."""

    row_wise = True

    def encode(self, batch: Batch) -> Output:
        return [batch.numbers(column) for column in self.columns_]

    def output_names(self) -> list[str]:
        return self.columns_
