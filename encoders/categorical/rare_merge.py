"""Infrequent levels pooled into one."""

import numpy as np
import pyarrow as pa

from encoders.base.encoder import Output, State, distinct_names, require_at_least
from encoders.base.per_level import CategoricalEncoder
from encoders.base.vocabulary import count_levels, indices_in, vocabulary
from encoders.columns.batch import Batch
from encoders.columns.hashing import MISSING_KEY
from encoders.columns.levels import Levels

POOL = "(rare)"


class RareMergeEncoder(CategoricalEncoder):
    """A category for another encoder, in which rare and unseen levels are `(rare)`.

    Parameters
    ----------
    min_count : int, default=10
        Keep only levels that occur in at least this many training rows.
    max_levels : int or None, default=None
        Keep at most this many levels, the most common ones.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import RareMergeEncoder
    >>> X = pd.DataFrame({"city": ["Rome", "Rome", "Bath"]})
    >>> RareMergeEncoder(min_count=2).fit_transform(X)["city_merged"].tolist()
    ['Rome', 'Rome', '(rare)']
    """

    row_wise = True
    cross = False

    def __init__(self, min_count: int = 10, max_levels: int | None = None):
        self.min_count = min_count
        self.max_levels = max_levels

    @property
    def category_outputs(self) -> int:
        return len(self.columns_)

    def check(self) -> None:
        require_at_least("min_count", self.min_count, 1)
        if self.max_levels is not None:
            require_at_least("max_levels", self.max_levels, 1)

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        return count_levels(levels)

    def finish_key(self, statistics: State) -> State:
        kept = vocabulary(statistics, self.max_levels, self.min_count)
        return kept | {"pool": distinct_names([POOL], kept["names"])[0]}

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        names = np.array(levels.names(np.arange(len(levels.keys))), dtype=object)
        names[levels.keys == MISSING_KEY] = None
        names[indices_in(table, levels.keys) < 0] = table["pool"]
        return [levels.as_column(pa.array(names, pa.string()))]

    def key_names(self, table: State, key: str) -> list[str]:
        return [f"{key}_merged"]
