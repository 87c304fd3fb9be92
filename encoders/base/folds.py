"""Fold numbers that keep each group whole."""

import numpy as np

from encoders.columns.hashing import scramble
from encoders.columns.levels import Levels

_SHUFFLED_ROWS_PER_FOLD = 20_011


def assign_folds(n_rows: int, groups: Levels | None, n_folds: int, seed: int) -> np.ndarray:
    """Balanced folds. With groups they depend on the group ids alone, not on row order."""
    if groups is not None:
        ranks = scramble(groups.keys, seed).argsort().argsort()
        return (ranks % n_folds).astype(np.int16)[groups.codes]
    # One shuffled block, repeated, is as balanced as a full shuffle and far cheaper.
    block = np.random.default_rng(seed).permutation(min(n_rows, _SHUFFLED_ROWS_PER_FOLD * n_folds))
    return np.resize((block % n_folds).astype(np.int16), n_rows)
