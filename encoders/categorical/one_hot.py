"""Sparse indicators."""

from encoders.base.encoder import Output, State, require_at_least
from encoders.base.per_level import CategoricalEncoder
from encoders.base.vocabulary import count_levels, indices_in, sparse_rows, vocabulary
from encoders.columns.batch import Batch
from encoders.columns.levels import Levels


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

    def __init__(self, max_levels: int | None = None, min_count: int = 1, cross: bool = False):
        self.max_levels = max_levels
        self.min_count = min_count
        self.cross = cross

    def check(self) -> None:
        require_at_least("min_count", self.min_count, 1)
        if self.max_levels is not None:
            require_at_least("max_levels", self.max_levels, 1)

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        return count_levels(levels)

    def finish_key(self, statistics: State) -> State:
        return vocabulary(statistics, self.max_levels, self.min_count)

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        indices = indices_in(table, levels.keys)[levels.codes]
        return sparse_rows(indices, levels.offsets, len(table["names"]))

    def key_names(self, table: State, key: str) -> list[str]:
        return [f"{key}_{name}" for name in table["names"]]
