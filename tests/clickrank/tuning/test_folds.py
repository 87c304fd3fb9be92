import numpy as np
import pytest

from clickrank.data.splits import Queries
from clickrank.evaluation.metrics import NDCG, VALUE
from clickrank.tuning.proposals import Variant
from clickrank.tuning.validation import (
    CONFIRMATION,
    N_FOLDS,
    CrossValidation,
    _cut,
    validation_folds,
)
from tests.clickrank.service import shops
from tests.helpers import graded_rows, pipeline, project


@pytest.mark.parametrize(("by", "n_users"), [("time", 1), ("last_per_user", 10)])
@pytest.mark.parametrize("fold", range(N_FOLDS - 1))
def test_a_fold_trains_only_on_earlier_queries(by, n_users, fold):
    keys, times = np.arange(100, dtype=np.uint64), np.random.default_rng(0).random(100)
    users = keys % np.uint64(n_users)
    training, validation = _cut(Queries(keys, times, users), by, 0, fold)
    for own in (users == user for user in range(n_users)):
        assert times[own & training].max() < times[own & validation].min()


@pytest.mark.parametrize("by", ["time", "last_per_user", "hash", "user"])
def test_no_search_fold_holds_a_query_of_the_confirmation(by):
    keys, times = np.arange(400, dtype=np.uint64), np.random.default_rng(0).random(400)
    queries = Queries(keys, times, keys % np.uint64(40))
    (training, reserved), *others = (_cut(queries, by, 0, fold) for fold in range(N_FOLDS))
    assert reserved.any() and (training == ~reserved).all()
    assert not (np.any(others, axis=(0, 1)) & reserved).any()


def test_rated_queries_train_in_every_fold_and_never_validate(tmp_path):
    rated = shops.SHOP.searches(300, day=5).groupby(["keywords", "product_id"])["relevance"].min()
    rated.rename_axis(["query", "docid"]).rename("rating").to_csv(tmp_path / "rated.csv")
    sizes = []
    for weight in (0, 1):
        config = shops.write(tmp_path, judgments={"files": "rated.csv", "weight": weight})
        with pipeline(config) as stages:
            folds = validation_folds(stages.dataset(), stages.config.split)
        sizes.append([(fold.training.n_rows, fold.validation.n_rows) for fold in folds])
    more_training, more_validation = np.subtract(*sizes[::-1]).T
    assert len(set(more_training)) == 1 and 0 < more_training[0] < len(rated)
    assert not more_validation.any()


def test_with_an_objective_a_variant_is_judged_by_value(tmp_path):
    """Clicks have nothing to do with the price, so an order by value costs many of them."""
    rows = graded_rows(2_000)
    rows["price"] = 10.0 ** (rows["item"].str[1:].astype(int) % 4)
    config = project(tmp_path, rows, objective={"value": "price", "weight": 1})
    with pipeline(config) as stages:
        found = CrossValidation(stages).scores(Variant.of(stages.config), CONFIRMATION, 0)
        tested = stages.run().evaluated.metrics
    assert tested[VALUE] > tested[NDCG] + 0.06
    assert np.nanmean(found) == pytest.approx(tested[VALUE], abs=0.03)
