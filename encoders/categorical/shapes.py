"""Several categories as one, and one list as several categories."""

import re
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from encoders.base.encoder import Encoder, Output, require_columns
from encoders.base.options import at_least, with_options
from encoders.columns.arrays import is_list, list_lengths, to_floats, to_text
from encoders.columns.batch import Batch
from encoders.columns.hashing import MISSING_KEY
from encoders.columns.levels import Levels


class CrossEncoder(Encoder):
    """Several categories as one, for another encoder. A list gives one category per member.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import CrossEncoder
    >>> X = pd.DataFrame({"colour": ["red", "blue"], "kind": ["shoes", "tent"]})
    >>> CrossEncoder().fit_transform(X)["colour_x_kind"].tolist()
    ['red × shoes', 'blue × tent']
    """

    row_wise = True
    category_outputs = 1

    def encode(self, batch: Batch) -> Output:
        crossed = reduce(Levels.cross, (_escaped(batch.levels([c])) for c in self.columns_))
        names = crossed.names(np.arange(len(crossed.keys)))
        return [crossed.as_column(pa.array(names, pa.string()))]

    def output_names(self) -> list[str]:
        return ["_x_".join(self.columns_)]


def _escaped(levels: Levels) -> Levels:
    """The levels, with names escaped so that none reads as `(missing)` or as a cross."""
    plain = zip(levels.keys, levels.names(np.arange(len(levels.keys))), strict=True)
    names = [n if key == MISSING_KEY else re.sub(r"[\\×]|^\(", r"\\\g<0>", n) for key, n in plain]
    return replace(levels, names=lambda selected: [names[code] for code in selected])


@with_options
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

    slots: int = at_least(1, default=3)
    numbers: bool = False

    @property
    def category_outputs(self) -> int:
        return 0 if self.numbers else self.slots

    def check(self) -> None:
        require_columns(self.columns_, 1, 1, "one column of lists")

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
