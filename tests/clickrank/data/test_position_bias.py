import numpy as np
import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.data.attention import find_attention
from clickrank.evaluation.metrics import ndcg
from clickrank.simulation.shop import Shop
from tests.helpers import edit, output, pipeline


def true_ndcg(shop, config):
    with pipeline(config) as stages:
        ranker = Ranker.load(stages.publish().path)
    rows = shop.searches(600, day=9)
    scores = ranker.score(rows.drop(columns=["position", "grade"]))
    return np.nanmean(
        ndcg(pd.factorize(rows["search_id"])[0], rows["relevance"].to_numpy(), scores)
    )


@pytest.mark.parametrize(
    ("old_ranker", "gain"), [("margin", 0.06), ("shuffled", 0), ("strong", -0.04)]
)
def test_the_correction_against_true_relevance(tmp_path, old_ranker, gain):
    """Copying a strong old ranker is best, and correcting costs 0.03 without the engine's rank."""
    shop = Shop(items=240, list_length=12, old_ranker=old_ranker)
    config = edit(shop.write(tmp_path, searches=4_000, days=1), train={"refit": False})
    uncorrected = true_ndcg(shop, edit(config, position={"correct": False}))
    corrected = true_ndcg(shop, edit(config, position={"correct": True}))
    assert corrected >= uncorrected + gain
    assert corrected > 0.92
    with_rank = true_ndcg(shop, edit(config, columns={"engine_rank": "position"}))
    assert with_rank > max(corrected, uncorrected) - 0.01


def test_a_given_curve_is_used(shop, train):
    result = train(edit(shop, position={"attention": [0.8, 0.4, 0.2]}))
    offsets = np.unique(output(result, "target_encode")["__offset"])
    np.testing.assert_allclose(np.exp(offsets - offsets.max()), [0.25, 0.5, 1], rtol=1e-6)


@pytest.mark.parametrize("first", [0, 1])
def test_the_curve_is_recovered_though_good_items_come_first(first):
    random = np.random.default_rng(0)
    item = np.argsort(np.arange(10) + random.normal(0, 2, (20_000, 10)), axis=1).ravel()
    rank = np.tile(np.arange(1.0, 11), 20_000)
    clicked = random.random(len(item)) < 0.9 * 0.75**item / rank
    curve = find_attention(rank - 1 + first, clicked, [item], [])
    assert curve.source == "estimated"
    np.testing.assert_allclose(curve.values, 1 / np.arange(1, 11), rtol=0.15)


def test_items_that_never_move_cannot_identify_the_curve():
    rank = np.tile(np.arange(1.0, 11), 2_000)
    clicked = np.random.default_rng(0).random(len(rank)) < 0.5 / rank
    assert find_attention(rank, clicked, [rank.astype(int)], []).source == "assumed"
