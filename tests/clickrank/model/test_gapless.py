import numpy as np
import xgboost
from scipy import sparse

from clickrank.features.block import as_array, as_matrix
from clickrank.model import trainer


def test_rows_with_gaps_score_as_they_did_when_filled():
    random, n_rows = np.random.default_rng(0), 2_000
    dense = list(random.normal(size=(4, n_rows)).astype(np.float32))
    dense[0][random.random(n_rows) < 0.3] = np.nan
    dense[1][random.random(n_rows) < 0.3] = 0
    indicators = sparse.csr_matrix((random.random((n_rows, 5)) < 0.2).astype(np.float32))
    labels = np.isnan(dense[0]) + dense[1] + dense[2] + indicators @ np.arange(5)
    filled = trainer.as_filled(dense, indicators)
    booster = xgboost.train({"max_depth": 5}, xgboost.QuantileDMatrix(filled, labels), 30)

    for form in (as_matrix, as_array):
        scores = trainer.with_missing_directions(booster).inplace_predict(form(dense, indicators))
        np.testing.assert_array_equal(scores, booster.inplace_predict(filled))
    assert np.corrcoef(scores, labels)[0, 1] > 0.99
