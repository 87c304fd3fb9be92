"""Training on an array without missing values, which XGBoost holds in less memory.

Each gap is filled with a value below all others. Afterwards the trees are told to send missing
values where that one went, so scoring knows nothing of it.
"""

from collections.abc import Sequence

import numpy as np
import xgboost
from scipy import sparse

from clickrank.features.block import as_array
from clickrank.features.table import ExampleSource, parts_of
from clickrank.io.fields import TRAIN
from clickrank.model.trees import as_booster, as_model, trees_of

FILLER = np.float32(-1e30)
MIN_ROWS = 500_000
_MIN_DENSITY = 0.2


def should_fill(source: ExampleSource) -> bool:
    """A small table keeps its missing values, since a split may then send them either way."""
    if sum(source.sizes(TRAIN)) < MIN_ROWS:
        return False
    sample = source.examples(parts_of(source, TRAIN)[0], TRAIN).matrix
    return bool(sample.nnz >= _MIN_DENSITY * np.prod(sample.shape))


def as_filled(dense: Sequence[np.ndarray], indicators: sparse.csr_matrix) -> np.ndarray:
    array = as_array(dense, indicators)
    return np.fmax(array, FILLER, out=array)


def with_missing_directions(booster: xgboost.Booster) -> xgboost.Booster:
    """Scores rows with gaps as `booster` scores them filled."""
    model = as_model(booster)
    for tree in trees_of(model):
        tree["default_left"] = [int(np.float32(edge) > FILLER) for edge in tree["split_conditions"]]
    return as_booster(model)
