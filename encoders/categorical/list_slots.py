"""An ordered list as one column per position."""

import numpy as np
import pyarrow as pa

from encoders.base.encoder import Encoder, Output, require_at_least, require_columns
from encoders.columns.arrays import is_list, list_lengths, to_floats, to_text
from encoders.columns.batch import Batch


class ListSlotsEncoder(Encoder):
    """The first members of an ordered list, one output each. Slots beyond its end are missing.

    Parameters
    ----------
    slots : int, default=3
        How many members to keep.
    numbers : bool, default=False
        Return the members as numbers instead of categories.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import ListSlotsEncoder
    >>> X = pd.DataFrame({"sizes": [[38, 40, 42], [36]]})
    >>> ListSlotsEncoder(slots=2, numbers=True).fit_transform(X).tolist()
    [[38.0, 40.0], [36.0, nan]]
    """

    row_wise = True

    def __init__(self, slots: int = 3, numbers: bool = False):
        self.slots = slots
        self.numbers = numbers

    @property
    def category_outputs(self) -> int:
        return 0 if self.numbers else self.slots

    def check(self) -> None:
        require_columns(self.columns_, 1, 1, "one column of lists")
        require_at_least("slots", self.slots, 1)

    def encode(self, batch: Batch) -> Output:
        members, sizes = batch.columns[self.columns_[0]], np.ones(batch.n_rows, np.int64)
        if is_list(members.type):
            members, sizes = members.flatten(), list_lengths(members)
        starts, convert = np.cumsum(sizes) - sizes, to_floats if self.numbers else to_text
        return [
            convert(members.take(pa.array(starts + slot, mask=sizes <= slot)))
            for slot in range(self.slots)
        ]

    def output_names(self) -> list[str]:
        return [f"{self.columns_[0]}_slot{slot + 1}" for slot in range(self.slots)]
