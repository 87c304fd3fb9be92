"""Encoders that count each level: indicators, an integer, rare levels pooled, and its frequency."""

import numpy as np
import pyarrow as pa

from encoders.base.encoder import Output, State, distinct_names
from encoders.base.options import at_least, with_options
from encoders.base.per_level import (
    CategoricalEncoder,
    count_levels,
    indices_in,
    sparse_rows,
    vocabulary,
)
from encoders.columns.batch import Batch
from encoders.columns.hashing import MISSING_KEY
from encoders.columns.levels import Levels
from encoders.columns.sums import look_up, tally

POOL = "(rare)"


@with_options
class OneHotEncoder(CategoricalEncoder):
    """A sparse indicator per level, or per member of a list. Unseen levels are all zero.

    Parameters
    ----------
    max_levels : int or None, default=None
        Keep at most this many levels, the most common ones.
    min_count : int, default=1
        Keep only levels that occur in at least this many training rows.
    cross : bool, default=False
        Encode the combination of all columns as one category, instead of each column.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import OneHotEncoder
    >>> X, encoder = pd.DataFrame({"categories": [[3483, 4639], [4639]]}), OneHotEncoder()
    >>> encoder.fit_transform(X).toarray().tolist()
    [[1.0, 1.0], [0.0, 1.0]]
    >>> list(encoder.get_feature_names_out())
    ['categories_3483', 'categories_4639']
    """

    row_wise = sparse_output = True

    max_levels: int | None = at_least(1, default=None)
    min_count: int = at_least(1, default=1)
    cross: bool = False

    def finish_key(self, statistics: State) -> State:
        return vocabulary(statistics, self.max_levels, self.min_count)

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        indices = indices_in(table, levels.keys)[levels.codes]
        return sparse_rows(indices, levels.offsets, len(table["names"]))

    def key_names(self, table: State, key: str) -> list[str]:
        return [f"{key}_{name}" for name in table["names"]]


@with_options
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

    cross: bool = False

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        if levels.sizes is not None:
            raise ValueError("A list has no single level. Use list_slots first, or one_hot.")
        return count_levels(levels)

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        indices = indices_in(table, levels.keys)
        return [levels.gather_known(np.where(indices < 0, np.nan, indices)[levels.codes])]

    def key_names(self, table: State, key: str) -> list[str]:
        return [f"{key}_ordinal"]


@with_options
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

    min_count: int = at_least(1, default=10)
    max_levels: int | None = at_least(1, default=None)

    @property
    def category_outputs(self) -> int:
        return len(self.columns_)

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


@with_options
class FrequencyEncoder(CategoricalEncoder):
    """The level's share of training rows; for a list, the mean over its members. Unseen is 0.

    Parameters
    ----------
    cross : bool, default=False
        Encode the combination of all columns as one category, instead of each column.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import FrequencyEncoder
    >>> encoder = FrequencyEncoder().fit(pd.DataFrame({"brand": ["a", "a", "a", "b"]}))
    >>> encoder.transform(pd.DataFrame({"brand": ["a", "unseen"]})).tolist()
    [[0.75], [0.0]]
    """

    row_wise = True

    cross: bool = False

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        counts = np.bincount(levels.codes, minlength=len(levels.keys))
        return {"tally": tally(levels.keys, counts), "rows": batch.n_rows}

    def finish_key(self, statistics: State) -> State:
        counts = statistics["tally"]
        return {"keys": counts["keys"], "shares": counts["count"] / statistics["rows"]}

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        shares = look_up(table["keys"], table["shares"], levels.keys, 0)
        return [levels.gather(shares[levels.codes])]

    def key_names(self, table: State, key: str) -> list[str]:
        return [f"{key}_frequency"]
