import pytest
from pydantic import ValidationError

from clickrank.config import Activity
from clickrank.model.params import check_params
from clickrank.tuning.proposals import Variant, setting_changes


@pytest.mark.parametrize(
    "params",
    [{}, {"objective": "reg:squarederror"}, {"max_depth": 1, "reg_lambda": 3}, {"max_depth": 0}],
)
def test_each_change_is_one_that_a_config_may_have(params):
    start = Variant((), params, 500, ("1h",))
    changes = dict(setting_changes(start, is_large=False))
    for variant in changes.values():
        assert variant != start
        check_params(variant.params)
    assert changes["half_life(10min)"].half_lives == ("10min", "1h")
    assert changes["half_life(1d)"].half_lives == ("1h", "1d")


@pytest.mark.parametrize("half_lives", [[], ["0s"], ["soon"]])
def test_a_half_life_is_a_positive_duration(half_lives):
    with pytest.raises(ValidationError, match="half_lives"):
        Activity(half_lives=half_lives)
