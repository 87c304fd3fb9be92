import numpy as np
import pytest

from clickrank.data.splitting import Queries
from clickrank.tuning.folds import N_FOLDS, _cut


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
