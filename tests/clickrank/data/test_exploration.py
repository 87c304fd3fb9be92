import numpy as np
import pytest

from clickrank.config import Position
from clickrank.data import position_bias
from clickrank.data.attention import Attention, with_exploration
from clickrank.data.position_bias import UNIDENTIFIED, attention_of, looks_shuffled
from clickrank.experiments.shuffles import swap_neighbours
from tests.clickrank.io.served import served, simulated
from tests.helpers import edit, pipeline

POSITIONS = np.arange(1, 9)


def diagnosis(config):
    with pipeline(config) as stages:
        data = stages.label().dataset(stages.split())
        return *attention_of(data, Position()), looks_shuffled(data, ["keyword", "stars"])


def error(attention, exponent):
    return np.abs(np.log(attention.at(POSITIONS) * POSITIONS**exponent)).mean()


def test_exploration_recovers_the_curve_under_a_good_fixed_ranker(tmp_path):
    """Visitors see every position alike, so the whole fall in clicks is the ranker's merit."""
    fixed, explored = (
        diagnosis(served(tmp_path / str(share), simulated(3_000, share, exponent=0)))
        for share in (0, 0.7)
    )
    assert (fixed[0].source, fixed[1]) == ("assumed", [UNIDENTIFIED])
    assert (explored[0].source, *explored[1:]) == ("explored", [], False)
    assert error(explored[0], 0) < 0.15 < 0.3 < error(fixed[0], 0)


@pytest.mark.parametrize("source", ["estimated", "assumed"])
def test_many_answers_of_any_length_overrule_a_wrong_curve(source):
    random, sizes = np.random.default_rng(0), np.resize([3, 5, 9], 30_000)
    orders = [swap_neighbours(np.arange(1, size + 1), random) for size in sizes]
    ranks, size = np.tile(np.concatenate(orders), 10), np.tile(np.repeat(sizes, sizes), 10)
    positions = np.tile(np.concatenate([np.sort(order) for order in orders]), 10)
    truth = np.array([1, 0.9, 0.85, 0.5, 0.45, 0.4, 0.4, 0.3, 0.3])  # a fold after the third
    clicked = random.random(len(ranks)) < truth[positions - 1] * 0.9**ranks * size / 9
    wrong = Attention(ranks=[1, 30], values=[1, 0.02], first_position=1, source=source)
    kept = ranks < size
    found = with_exploration(wrong, ranks[kept], positions[kept], clicked[kept])
    assert found.at(POSITIONS) == pytest.approx(truth[:8], rel=0.12)


def test_a_few_explored_answers_are_not_used(tmp_path):
    assert diagnosis(served(tmp_path, simulated(500, 0.02)))[0].source == "assumed"


def test_the_size_of_parts_changes_nothing(tmp_path, monkeypatch):
    for limit in ("_SAMPLE_ROWS", "_EXPLORED_ROWS", "_SHUFFLE_ROWS"):
        monkeypatch.setattr(position_bias, limit, 3_000)
    config = served(tmp_path, simulated(800, 0.8))
    whole = diagnosis(config)
    assert whole[0].source == "explored"
    assert diagnosis(edit(config, limits={"part_rows": 500})) == whole
