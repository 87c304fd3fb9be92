"""Several categories as one."""

import re
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from encoders.base.encoder import Encoder, Output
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

    @property
    def category_outputs(self) -> int:
        return 1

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
