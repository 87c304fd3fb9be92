import numpy as np
import pytest
import xgboost

from clickrank.model.forest import Forest, is_sum_of_leaves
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


def scores(booster, rows):
    """From a matrix whose slots are in the reverse order of the booster's features."""
    return Forest(booster, range(7, -1, -1)).score(np.ascontiguousarray(rows.T[::-1]))


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 1},
        {"max_depth": 4, "base_score": 0.3},
        {"max_depth": 4, "gamma": 6},  # uneven trees, and some without a split
        {"max_depth": 3, "num_parallel_tree": 3, "subsample": 0.5},
        {"max_depth": 12, "objective": "rank:pairwise"},
        {"max_depth": 0, "max_leaves": 40, "grow_policy": "lossguide"},
        {"tree_method": "exact", "gamma": 1},  # pruning leaves unreachable nodes behind
        {"gamma": 1e9},
    ],
    ids=str,
)
def test_the_kernel_gives_the_very_scores_of_xgboost(params):
    booster = trained(**params)
    assert is_sum_of_leaves(as_model(booster))
    for n_rows in (1, 2, 7, 8, 9, 100, 1_001):
        rows = rows_at_thresholds(booster, n_rows)
        np.testing.assert_array_equal(scores(booster, rows), booster.inplace_predict(rows))


@pytest.mark.filterwarnings("ignore:.*dart")
@pytest.mark.parametrize(
    "params", [{"objective": "binary:logistic"}, {"booster": "dart", "rate_drop": 0.3}], ids=str
)
def test_other_models_are_left_to_xgboost(params):
    booster = trained(**params)
    rows = rows_at_thresholds(booster, 50)
    assert not is_sum_of_leaves(as_model(booster))
    np.testing.assert_array_equal(scores(booster, rows), booster.inplace_predict(rows))


def test_categorical_splits_are_left_to_xgboost():
    rows = np.random.default_rng(0).integers(9, size=(500, 8)).astype(np.float32)
    labels = np.isin(rows[:, 0], [1, 4, 6])
    data = xgboost.DMatrix(rows, labels, group=[20] * 25, feature_types=["c"] * 8)
    booster = xgboost.train({"objective": "rank:ndcg", "nthread": 1}, data, 5)
    np.testing.assert_array_equal(scores(booster, rows), booster.inplace_predict(rows))
