import numpy as np
import pytest

from clickrank.experiments.shuffles import SHARED, team_draft


def by_the_rule(first, second):
    """The rounds: each ranker's best unplaced item."""
    while first:
        picks = first[0], second[0]
        yield picks
        first, second = ([item for item in order if item not in picks] for order in (first, second))


@pytest.mark.parametrize("size", [0, 1, 2, 7, 100])
def test_each_round_places_the_best_unplaced_item_of_each_ranker(size):
    random = np.random.default_rng(size)
    for _ in range(30):
        first = random.permutation(size)
        second = first[np.argsort(np.arange(size) + random.normal(0, 2, size))]
        places = zip(*team_draft(first, second, random), strict=True)
        for ours, theirs in by_the_rule(list(first), list(second)):
            expected = {(ours, SHARED)} if ours == theirs else {(ours, 0), (theirs, 1)}
            assert {next(places) for _ in expected} == expected
        assert next(places, None) is None


def test_either_team_is_as_likely_to_hold_any_place():
    random, first = np.random.default_rng(0), np.arange(8)
    teams = np.array([team_draft(first, first[::-1], random)[1] for _ in range(4_000)])
    assert teams.mean(axis=0) == pytest.approx(0.5, abs=0.03)
    assert len(np.unique(teams, axis=0)) == 2**4


@pytest.mark.parametrize("second", [[0, 1], [0, 1, 1], [0, 1, 3]])
def test_orders_of_different_items_are_refused(second):
    with pytest.raises(ValueError, match="same items"):
        team_draft(np.arange(3), np.array(second), np.random.default_rng(0))
