import numpy as np
import pytest
from scipy import stats

from clickrank.tuning.search import ERROR_RATE, Gain


def differences(random, queries, gain):
    """Like two models' NDCG: equal on most queries, and far apart on the rest."""
    return gain + (random.random(queries) < 0.4) * (random.random(queries) - random.random(queries))


@pytest.mark.parametrize("queries", [12, 300])
def test_the_error_rate_is_as_stated(queries):
    random = np.random.default_rng(0)
    samples = np.array([differences(random, queries, 0) for _ in range(1_000)])
    passed = [Gain.of(sample).is_significant for sample in samples]
    reference = stats.ttest_1samp(samples, 0, axis=1, alternative="greater").pvalue
    assert passed == list(reference < ERROR_RATE)
    assert np.mean(passed) < 0.04


def test_gains_too_small_alone_pass_together():
    noise = differences(np.random.default_rng(0), 5_000, 0)
    assert [Gain.of(noise - noise.mean() + n * 0.003).is_significant for n in (1, 3)] == [0, 1]


def test_a_sure_but_tiny_gain_is_not_worth_a_change():
    assert not Gain.of(np.full(100, 0.0005)).is_significant
