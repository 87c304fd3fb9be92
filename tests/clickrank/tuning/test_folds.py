import numpy as np
import pytest

from clickrank.data.splitting import Queries
from clickrank.tuning.folds import N_FOLDS, _cut


@pytest.mark.parametrize(("by", "n_users"), [("time", 1), ("last_per_user", 10)])
@pytest.mark.parametrize("fold", range(N_FOLDS))
def test_a_fold_trains_only_on_earlier_queries(by, n_users, fold):
    keys, times = np.arange(100, dtype=np.uint64), np.random.default_rng(0).random(100)
    users = keys % np.uint64(n_users)
    training, validation = _cut(Queries(keys, times, users), by, 0, fold)
    for own in (users == user for user in range(n_users)):
        assert times[own & training].max() < times[own & validation].min()
