import numpy as np
import pytest
from scipy import integrate, stats

from benchmarks.interleaving import first_verdict, simulate
from clickrank.experiments.intervals import ALPHA, MIXTURE, sequential_lift

DAILY = list(range(200, 4_001, 200))


def test_the_interval_ends_where_the_mixture_of_likelihood_ratios_reaches_one_over_alpha():
    clicks = np.random.default_rng(0).poisson([0.4, 0.5], (3_000, 2))
    lift = sequential_lift(clicks, np.arange(len(clicks)))
    assert lift.estimate == pytest.approx(clicks[:, 1].sum() / clicks[:, 0].sum() - 1)
    for end in (lift.low, lift.high):
        residuals = 2 * (clicks[:, 1] - (1 + end) * clicks[:, 0]) / (2 + end)
        bets = np.linspace(-0.5, 0.5, 10_001)
        ratios = np.exp(bets * residuals.sum() - bets**2 * (residuals**2).sum() / 2)
        mixed = integrate.trapezoid(ratios * stats.norm.pdf(bets, 0, MIXTURE**-0.5), bets)
        assert mixed == pytest.approx(1 / ALPHA, rel=0.03)


@pytest.mark.parametrize("noise", [1.0, 0.0], ids=["different orders", "the same order"])
def test_equal_rankers_seldom_get_a_verdict_under_daily_reading(noise):
    lists = simulate((noise, noise), 10_000)[0]
    assert sum(first_verdict(lists, DAILY, seed)[0] is not None for seed in range(200)) <= 10


@pytest.mark.parametrize(("noises", "better"), [((1.5, 0.5), 1), ((0.5, 1.5), 0)])
def test_the_better_ranker_is_found(noises, better):
    lists = simulate(noises, 2_000)[0]
    assert {first_verdict(lists, DAILY, seed)[0] for seed in range(20)} == {better}


def test_the_interval_holds_the_true_lift_at_every_reading():
    lists, random, misses = simulate((1.5, 0.5), 2_000)[0], np.random.default_rng(0), 0
    for _ in range(100):
        clicks = lists.clicks(2_000, random)
        lifts = [sequential_lift(clicks[:n], np.arange(n)) for n in range(200, 2_001, 200)]
        misses += not all(lift.low <= lists.lift <= lift.high for lift in lifts)
    assert misses <= 5


def test_returning_visitors_with_lasting_tastes_make_no_false_verdicts():
    random, wrong, wrong_if_unknown = np.random.default_rng(0), 0, 0
    for _ in range(100):
        visitors = random.zipf(1.3, 3_000) % 300
        prefers_second = random.random(3_000) < random.beta(2, 2, 300)[visitors]
        clicks = np.eye(2)[prefers_second.astype(int)]

        def has_verdict(ids, clicks=clicks):
            lifts = (sequential_lift(clicks[:n], ids[:n]) for n in range(300, 3_001, 300))
            return any(lift.winner is not None for lift in lifts)

        wrong += has_verdict(visitors)
        wrong_if_unknown += has_verdict(np.arange(3_000))
    assert wrong <= 5 < 30 < wrong_if_unknown


def test_clicks_that_arrive_days_late_make_no_false_verdicts():
    lists, random, wrong = simulate((1.0, 1.0), 10_000)[0], np.random.default_rng(0), 0
    for _ in range(100):
        clicks = lists.clicks(3_000, random)
        due = np.arange(3_000)[:, None] + random.exponential(600, clicks.shape)
        readings = ((clicks * (due < now))[:now] for now in range(200, 3_001, 200))
        wrong += any(sequential_lift(c, np.arange(len(c))).winner is not None for c in readings)
    assert wrong <= 5
