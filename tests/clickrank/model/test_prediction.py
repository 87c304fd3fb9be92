import numpy as np
import pytest
import xgboost
from scipy import sparse

from clickrank.model.prediction import MAX_DEPTH, BitForest, Predictor
from clickrank.model.trees import as_model, trees_of


def trained(**params):
    random = np.random.default_rng(0)
    X = random.normal(size=(2_000, 8)).round(1).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=len(X)) > 0.5
    X[random.random(X.shape) < 0.2] = np.nan
    params = {"objective": "rank:ndcg", "nthread": 1, "min_child_weight": 0.1} | params
    return xgboost.train(params, xgboost.DMatrix(X, y, group=[20] * 100), 40)


def rows_at_thresholds(booster, n_rows):
    """Values at, just below and just above the trees' thresholds, and missing and infinite ones."""
    found = np.float32(
        [v for tree in trees_of(as_model(booster)) for v in tree["split_conditions"]]
    )
    near = [found, np.nextafter(found, -np.inf), np.nextafter(found, np.inf)]
    odd = np.resize(np.float32([np.nan, np.nan, np.nan, 0, np.inf, -np.inf]), len(found))
    return np.random.default_rng(1).choice(np.concatenate([*near, odd]), (n_rows, 8))


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 1},
        {"max_depth": 4, "base_score": 0.3},
        {"max_depth": 4, "gamma": 6},  # uneven trees, and some without a split
        {"max_depth": 3, "num_parallel_tree": 3, "subsample": 0.5},
        {"max_depth": MAX_DEPTH, "objective": "rank:pairwise"},
    ],
    ids=str,
)
def test_the_bit_forest_gives_the_very_scores_of_xgboost(params):
    booster = trained(**params)
    forest = BitForest.of(as_model(booster))
    for n_rows in (1, 2, 7, 8, 9, 100, 1_001):
        rows = rows_at_thresholds(booster, n_rows)
        np.testing.assert_array_equal(forest(rows), booster.inplace_predict(rows))


@pytest.mark.parametrize(
    "params",
    [{"max_depth": MAX_DEPTH + 1}, {"objective": "binary:logistic"}, {"gamma": 1e9}],
    ids=str,
)
def test_other_models_are_left_to_xgboost(params):
    booster = trained(**params)
    rows = rows_at_thresholds(booster, 50)
    assert BitForest.of(as_model(booster)) is None
    np.testing.assert_array_equal(Predictor(booster)(rows), booster.inplace_predict(rows))


def test_a_row_scores_alike_in_any_company_and_form():
    booster = trained(max_depth=4)
    rows, predict = rows_at_thresholds(booster, 60_000), Predictor(booster)
    is_there = ~np.isnan(rows[:30])
    as_sparse = sparse.csr_matrix((rows[:30][is_there], np.nonzero(is_there)), (30, 8))
    np.testing.assert_array_equal(predict(rows[:30]), predict(rows)[:30])
    np.testing.assert_array_equal(predict(rows[:30]), predict(as_sparse))
