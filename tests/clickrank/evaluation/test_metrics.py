from itertools import permutations

import ir_measures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from clickrank.evaluation.measures import WEIGHTED, measure, normalised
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


@pytest.mark.parametrize("size", [200, 20_000])
def test_intervals_and_p_values_agree_with_the_t_distribution(size):
    theirs, noise = np.random.default_rng(1).normal(size=(2, size))
    ours = theirs + noise - noise.mean() + 1.5 / np.sqrt(size)
    expected, found = stats.ttest_rel(ours, theirs), paired_difference(ours, theirs)
    assert found["p"] == pytest.approx(expected.pvalue, abs=0.04)
    assert (found["low"], found["high"]) == interval(ours - theirs)
    np.testing.assert_allclose(
        interval(ours - theirs), expected.confidence_interval(), atol=0.25 / size**0.5
    )
