from itertools import permutations

import ir_measures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from clickrank.evaluation.metrics import WEIGHTED, measure, normalised
from clickrank.evaluation.statistics import interval, paired_difference

REFERENCE = {
    "ndcg@3": ir_measures.nDCG(gains={0: 0, 1: 1, 2: 3, 3: 7}) @ 3,
    "map": ir_measures.AP,
    "mrr": ir_measures.RR,
}
rows = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=5)


@given(
    st.lists(rows.filter(lambda query: any(grade for grade, _ in query)), min_size=1, max_size=3)
)
def test_metrics_are_the_mean_of_ir_measures_over_all_orders_of_ties(queries):
    keys = np.repeat(np.arange(len(queries)), list(map(len, queries)))
    grades, scores = np.concatenate(queries).T
    ours = measure(keys, grades, scores.astype(float), None, [3], least_relevant=1)
    for number, query in enumerate(queries):
        orders = list(permutations(range(len(query))))
        judged = {
            str(n): {str(d): row[0] for d, row in enumerate(query)} for n in range(len(orders))
        }
        ranked = {
            str(n): {str(d): row[1] + order[d] / 10 for d, row in enumerate(query)}
            for n, order in enumerate(orders)
        }
        for name, metric in REFERENCE.items():
            expected = ir_measures.calc_aggregate([metric], judged, ranked)[metric]
            assert ours[name][number] == pytest.approx(expected)


def test_the_weighted_estimate_prefers_the_truth_to_the_logged_order():
    random, n = np.random.default_rng(0), 5_000
    keys, attention = np.repeat(np.arange(n), 10), np.tile(1 / np.arange(1, 11), n)
    appeal = np.tile(np.linspace(0.3, 0.6, 10), n)
    clicks = (random.random(len(keys)) < appeal * attention).astype(int)
    logged, truth = (
        normalised([measure(keys, clicks, s, attention)]).mean() for s in (attention, appeal)
    )
    assert logged["ndcg@10"] > truth["ndcg@10"]
    assert logged[WEIGHTED] < truth[WEIGHTED]


def test_map_and_mrr_count_only_grades_that_are_relevant():
    found = measure(np.zeros(4), np.array([1, 2, 1, 3]), -np.arange(4.0), None, least_relevant=2)
    assert (found["map"][0], found["mrr"][0]) == pytest.approx(((1 / 2 + 2 / 4) / 2, 1 / 2))


def test_a_gain_is_divided_by_its_own_rows_attention_or_by_a_twentieth():
    grades, attention = np.array([1, 2, 1]), np.array([1, 0.5, 0.001])
    found = measure(np.zeros(3), grades, np.array([2.0, 1, 3]), attention)
    assert found[WEIGHTED][0] == pytest.approx(20 + 1 / np.log2(3) + 6 / 2)


@pytest.mark.parametrize("size", [200, 20_000])
def test_a_paired_difference_agrees_with_the_t_test(size):
    theirs, noise = np.random.default_rng(1).normal(size=(2, size))
    ours = theirs + noise - noise.mean() + 1.5 / np.sqrt(size)
    expected, found = stats.ttest_rel(ours, theirs), paired_difference(ours, theirs)
    assert found.mean == pytest.approx(1.5 / np.sqrt(size))
    assert found.p == pytest.approx(expected.pvalue, abs=0.04)
    np.testing.assert_allclose(
        (found.low, found.high), expected.confidence_interval(), atol=0.25 / size**0.5
    )


def test_intervals_are_on_average_as_wide_as_those_of_the_t_distribution():
    """The noise of one bootstrap can hide a wrong width; the mean of many cannot."""
    samples = np.random.default_rng(2).normal(size=(40, 2_000))
    found = [paired_difference(sample, np.zeros(2_000)) for sample in samples]
    low, high = stats.ttest_1samp(samples, 0, axis=1).confidence_interval()
    widths = np.array([difference.high - difference.low for difference in found])
    assert np.mean(widths / (high - low)) == pytest.approx(1, abs=0.025)


def test_the_interval_of_a_ratio_resamples_both_sides_together():
    scales = np.random.default_rng(0).lognormal(size=100)
    assert interval(0.7 * scales, scales) == pytest.approx((0.7, 0.7))
