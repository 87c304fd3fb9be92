import numpy as np

from clickrank.model.boosting import MIN_ROUNDS, best_rounds


def test_a_lucky_first_round_is_not_the_best():
    curve = 0.6 + 0.02 * np.sin(np.arange(200) / 200 * np.pi)
    curve[0] = 0.7
    assert abs(best_rounds(curve) - 100) <= 2


def test_noise_alone_keeps_some_trees():
    random = np.random.default_rng(0)
    assert min(best_rounds(random.normal(size=80)) for _ in range(50)) >= MIN_ROUNDS
