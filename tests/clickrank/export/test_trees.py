import numpy as np
import pytest
import xgboost

from clickrank import ClickrankError
from clickrank.export.trees import Split, forest_of


def fitted(objective, **params):
    random = np.random.default_rng(0)
    x = (random.normal(size=(600, 3)).round(1) * [1, 1e-8, 1e20]).astype(np.float32)
    y = (x[:, 0] > 0) ^ (x[:, 1] > 3e-9) ^ (x[:, 2] > -4e19)
    x[random.random(x.shape) < 0.2] = np.nan
    rows = xgboost.DMatrix(x, y, qid=np.arange(600) // 10)
    return x, xgboost.train({"objective": objective, "nthread": 1} | params, rows, 20)


def leaf(node, codes):
    while isinstance(node, Split):
        node = node.low if codes[node.coding] < node.cut else node.high
    return node


@pytest.mark.parametrize(
    ("objective", "params"),
    [("rank:ndcg", {}), ("reg:squarederror", {"base_score": -7.5, "num_parallel_tree": 2})],
)
def test_codes_reach_the_same_leaves_at_and_beside_thresholds(objective, params):
    x, booster = fitted(objective, **params)
    x = np.concatenate([x[:200], np.nextafter(x[:200], -np.inf), np.nextafter(x[:200], np.inf)])
    forest = forest_of(booster, "abc")
    assert {coding.descending for coding in forest.codings} == {False, True}
    codes = np.array([c.codes(x[:, "abc".index(c.feature)]) for c in forest.codings]).T
    scores = np.array([sum(leaf(tree, row) for tree in forest.trees) for row in codes])
    assert codes.min() == 0 and scores.min() > 0
    np.testing.assert_allclose(scores - forest.shift, booster.inplace_predict(x), atol=1e-5)


def test_an_objective_that_transforms_the_sum_is_refused():
    with pytest.raises(ClickrankError, match="binary:logistic"):
        forest_of(fitted("binary:logistic")[1], "abc")
