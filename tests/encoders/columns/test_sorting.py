import numpy as np
import pytest

from encoders.columns.levels import ascending_order


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [
        (0, 2**64, np.uint64),
        (2**63, 2**63 + 900, np.uint64),
        (-(2**63), 2**63, np.int64),
        (-50, -1, np.int64),
        (0, 1, np.int64),
        (0, 200, np.uint8),
        (0, 2**20, np.int32),
    ],
)
def test_the_order_is_that_of_a_stable_sort(low, high, kind):
    random = np.random.default_rng(0)
    keys = random.choice(random.integers(low, high, 6_000, kind), 9_000)
    np.testing.assert_array_equal(ascending_order(keys), keys.argsort(kind="stable"))


@pytest.mark.parametrize("odd", [0.0, -0.0, np.nan, np.inf, -np.inf, 1e300])
def test_times_with_odd_values_are_sorted_too(odd):
    random = np.random.default_rng(0)
    times = 1.7e9 + random.integers(5_000, size=9_000) / 7
    times[::100] = odd
    np.testing.assert_array_equal(ascending_order(times), times.argsort(kind="stable"))
