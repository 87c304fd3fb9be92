"""An integer per level."""

import numpy as np

from encoders.base.encoder import Output, State
from encoders.base.per_level import CategoricalEncoder
from encoders.base.vocabulary import count_levels, indices_in, vocabulary
from encoders.columns.batch import Batch
from encoders.columns.levels import Levels


class OrdinalEncoder(CategoricalEncoder):
    """Numbers the levels from 0, in the order of their names. An unseen level is missing.

    Parameters
    ----------
    cross : bool, default=False
        Encode the combination of all columns as one category, instead of each column.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import OrdinalEncoder
    >>> OrdinalEncoder().fit_transform(pd.DataFrame({"energy_class": ["C", "A", "B"]})).tolist()
    [[2.0], [0.0], [1.0]]
    """

    row_wise = True

    def __init__(self, cross: bool = False):
        self.cross = cross

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        if levels.sizes is not None:
            raise ValueError("A list has no single level. Use list_slots first, or one_hot.")
        return count_levels(levels)

    def finish_key(self, statistics: State) -> State:
        return vocabulary(statistics)

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        indices = indices_in(table, levels.keys)
        return [levels.gather_known(np.where(indices < 0, np.nan, indices)[levels.codes])]

    def key_names(self, table: State, key: str) -> list[str]:
        return [f"{key}_ordinal"]
