import numpy as np
import pytest

from clickrank.evaluation.calibration import Lists, calibration, fit_slope


def lists_and_events(slope, count=4_000):
    """Each list's scores are shifted by an amount that says nothing."""
    random = np.random.default_rng(0)
    appeal = random.normal(size=(count, 10))
    looks = np.tile(1 / np.arange(1, 11), (count, 1))
    appeal = np.take_along_axis(appeal, np.argsort(-appeal - random.normal(size=appeal.shape)), 1)
    events = random.random(appeal.shape) < 0.01 * looks * np.exp(slope * appeal)
    scores = appeal + random.normal(0, 5, (count, 1))
    return Lists(np.arange(count).repeat(10), scores.ravel(), looks.ravel()), events.ravel()


def test_the_slope_is_found_per_look():
    lists, events = lists_and_events(1.2)
    assert fit_slope(lists, events) == pytest.approx(1.2, abs=0.12)
    assert fit_slope(lists._replace(looks=np.ones(len(events))), events) > 1.5
    expected, observed = np.array(calibration(lists, events, 1.2)).T
    np.testing.assert_allclose(observed, expected, rtol=0.35)


def test_few_events_leave_it_near_the_prior():
    lists, events = lists_and_events(1.2, count=20)
    assert fit_slope(lists, events & False, prior=2) == pytest.approx(2, rel=1e-3)
    assert 1.5 < fit_slope(lists, events, prior=2) < 2.5
    assert calibration(lists, events, 2) == []
