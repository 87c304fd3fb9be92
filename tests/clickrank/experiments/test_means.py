import numpy as np
import pytest
from scipy import stats

from clickrank.experiments.intervals import compare_means


def orders(random, size, rate):
    return (random.random(size) < rate) * 20 * (1 + random.pareto(1.1, size))


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_equal_arms_with_heavy_tails_rarely_get_a_verdict_however_often_they_are_read(share):
    random = np.random.default_rng(0)
    n_false = 0
    for _ in range(100):
        values, arms = orders(random, 20_000, 0.05), (random.random(20_000) < share).astype(int)
        readings = (compare_means(values[:n], arms[:n]) for n in range(1_000, 20_001, 1_000))
        n_false += any(found.winner is not None for found in readings)
    assert n_false <= 5


def test_one_huge_order_does_not_decide_and_a_real_lift_does():
    random = np.random.default_rng(0)
    arms = np.arange(40_000) % 2
    values = orders(random, len(arms), 0.05 + 0.03 * arms)
    values[0] = 1e9
    found = compare_means(values, arms)
    assert (found.winner, found.means[0] > found.means[1]) == (1, True)
    capped = values.clip(max=found.cap)
    fixed = stats.ttest_ind(
        capped[arms == 1], capped[arms == 0], equal_var=False
    ).confidence_interval()
    assert 1.4 < (found.high - found.low) / (fixed.high - fixed.low) < 1.8


def test_the_traffic_that_a_verdict_needs_is_foretold():
    values = np.tile([1.0, 1, 0, 1, *[0] * 16, 1, 1, 1, 1, *[0] * 16, 1, 1, *[0] * 18], 10)
    arms = np.arange(len(values)) % 2
    found = compare_means(values, arms)
    factor = found.growth_needed(found.difference)
    assert found.winner is None
    for copies, winner in ((int(factor * 0.85), None), (int(factor * 1.15) + 1, 1)):
        assert compare_means(np.tile(values, copies), np.tile(arms, copies)).winner == winner


def test_nothing_is_no_verdict():
    for size in (0, 1, 50):
        assert compare_means(np.zeros(size), np.arange(size) % 2).winner is None
