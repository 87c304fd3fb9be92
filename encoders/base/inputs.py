"""From the arguments of scikit-learn's `fit` and `transform` to a batch."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.hashing import scramble
from encoders.columns.levels import Levels, levels_of

_MANY_ROWS = 100_000


def as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, list):  # numpy would turn the 7.0 beside a string into "7.0"
        X = np.array(X, dtype=object)
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False))


def as_labels(y: Any) -> np.ndarray:
    labels = column_or_1d(y, dtype=np.float64)
    if not np.isfinite(labels).all():
        raise ValueError("y contains NaN or infinity. Drop those rows first.")
    return labels


def as_batch(
    frame: pd.DataFrame,
    names: list[str],
    *,
    groups: Any,
    times: Any,
    y: np.ndarray | None = None,
    n_folds: int | None = None,
    seed: int = 0,
) -> Batch:
    check_consistent_length(frame, y, groups, times)
    columns = {name: to_arrow(frame.iloc[:, index]) for index, name in enumerate(names)}
    batch = Batch(
        columns, len(frame), y=y, threads=pa.cpu_count() if len(frame) >= _MANY_ROWS else 1
    )
    queries = None if groups is None else levels_of(to_arrow(groups))
    if queries is not None:
        batch.groups = queries.codes
    if times is not None:
        batch.times = to_seconds(to_arrow(times))
        if queries is not None:
            batch.times = pd.Series(batch.times).groupby(queries.codes).transform("min").to_numpy()
    if n_folds is not None:
        batch.folds = assign_folds(len(frame), queries, n_folds, seed)
    return batch


_SHUFFLED_ROWS_PER_FOLD = 20_011


def assign_folds(n_rows: int, groups: Levels | None, n_folds: int, seed: int) -> np.ndarray:
    """Balanced folds. With groups they depend on the group ids alone, not on row order."""
    if groups is not None:
        ranks = scramble(groups.keys, seed).argsort().argsort()
        return (ranks % n_folds).astype(np.int16)[groups.codes]
    # One shuffled block, repeated, is as balanced as a full shuffle and far cheaper.
    block = np.random.default_rng(seed).permutation(min(n_rows, _SHUFFLED_ROWS_PER_FOLD * n_folds))
    return np.resize((block % n_folds).astype(np.int16), n_rows)
