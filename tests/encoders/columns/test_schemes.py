import numpy as np
import pyarrow as pa
import pytest

from encoders.columns.batch import Batch
from encoders.supervised.base import KFold, LeaveOneOut, Ordered


@pytest.mark.parametrize(
    ("scheme", "sees"),
    [(KFold(4), np.not_equal), (LeaveOneOut(4), np.not_equal), (Ordered(), np.greater)],
)
def test_a_row_gets_the_weighted_sums_of_the_queries_that_it_may_see(scheme, sees):
    random, query = np.random.default_rng(0), np.repeat(np.arange(4), 10)
    level, (y, weights) = random.choice(list("abc"), 40), random.random((2, 40))
    batch = Batch({"level": pa.array(level)}, 40)
    batch.groups, batch.folds, batch.times, batch.weights = query, query, 1.0 * query, weights
    levels = batch.levels(["level"])
    sums = scheme.sums(levels, y, batch)
    visible = sees.outer(query, query)
    alike = visible & (level[:, None] == level)
    expected = [alike @ weights, alike @ (weights * y), visible @ weights, visible @ (weights * y)]
    for number, wanted in enumerate(expected):

        def one_sum(*four, number=number):
            return np.broadcast_arrays(*four)[number]

        found = scheme.held_out(sums["levels"], sums["all"], levels, y, batch, one_sum)
        np.testing.assert_allclose(found, wanted, atol=1e-12)
