import numpy as np
import pytest

from clickrank.experiments.shuffles import swap_neighbours


@pytest.mark.parametrize("size", [0, 1, 2, 5, 6])
def test_an_item_moves_to_each_neighbour_a_quarter_of_the_time(size):
    random, order = np.random.default_rng(0), np.arange(size)
    shown = np.array([swap_neighbours(order, random) for _ in range(4_000)])
    assert (np.sort(shown) == order).all() and (order == np.arange(size)).all()
    assert (np.abs(shown - order) <= 1).all()
    assert (shown > order).mean(axis=0)[:-1] == pytest.approx(0.25, abs=0.03)
    assert (shown < order).mean(axis=0)[1:] == pytest.approx(0.25, abs=0.03)
