import numpy as np
import pytest
import xgboost

from clickrank.config import Train
from clickrank.model.trainer import Schedule, best_rounds, boost


def test_a_lucky_first_round_is_not_the_best():
    curve = 0.6 + 0.02 * np.sin(np.arange(200) / 200 * np.pi)
    curve[0] = 0.7
    assert abs(best_rounds(curve, 30) - 100) <= 2


@pytest.mark.parametrize(
    ("settings", "kept", "trained"),
    [({}, 150, 200), ({"params": {"learning_rate": 0.3}}, 30, 80), ({"rounds": 40}, 40, 40)],
)
def test_a_flat_curve_keeps_the_least_number_of_trees(settings, kept, trained):
    rows = xgboost.DMatrix(np.ones((2, 1)), label=[0, 1], group=[2])
    booster, curve = boost(Schedule.of(Train(**settings), is_large=False), rows, rows)
    assert (booster.num_boosted_rounds(), len(curve)) == (kept, trained)
