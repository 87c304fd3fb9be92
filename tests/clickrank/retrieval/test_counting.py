from collections import Counter, defaultdict
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrank.activity.events import Arrays
from clickrank.retrieval.counting import count_baskets, count_items, count_links

TIMES = st.integers(0, 15).map(lambda n: 600 * n)
TOUCH = st.tuples(st.integers(0, 2), TIMES, st.integers(0, 6), st.integers(1, 3))


def as_arrays(touches):
    visit, time, row, grade = np.array(sorted(touches), int).reshape(-1, 4).T
    return Arrays(visit=visit, time=time * 1.0, row=row, grade=grade, is_sale=grade == 3)


def by_pair(links, name):
    pairs = zip(links["item"].tolist(), links["other"].tolist(), strict=True)
    return dict(zip(pairs, links[name].tolist(), strict=True))


def naive_links(touches, end):
    """`after` and `near`."""
    sizes = Counter(touch[:2] for touch in touches)
    steps = sorted(sizes)
    best = defaultdict(float)
    for (visit, time, item, ours), (other_visit, then, other, theirs) in permutations(touches, 2):
        apart = steps.index((other_visit, then)) - steps.index((visit, time))
        if other_visit == visit and other != item and abs(apart) <= 10:
            weight = (ours if apart < 0 else theirs) / max(abs(apart), 1) ** 0.5
            weight /= (sizes[visit, time] * sizes[visit, then]) ** 0.5
            weight *= 0.25 + 0.75 * 0.5 ** (abs(then - time) / 1_800)
            weight *= 0.5 ** ((end - max(time, then)) / (180 * 86_400))
            key = visit, item, other, np.sign(apart)
            best[key] = max(best[key], weight)
    after, near = defaultdict(float), defaultdict(float)
    for (_, item, other, side), weight in best.items():
        after[item, other] += weight * (side > 0)
        near[item, other] += weight
    return after, near


@given(st.lists(TOUCH, max_size=50))
def test_pairs_are_weighed_by_distance_time_kind_and_size(touches):
    links = count_links(as_arrays(touches), 7, 1e6, 100)
    after, near = naive_links(touches, 1e6)
    assert by_pair(links, "after") == pytest.approx(after, 1e-5)
    assert by_pair(links, "near") == pytest.approx(near, 1e-5)


def test_each_item_of_a_long_visit_keeps_its_closest():
    links = count_links(as_arrays([(0, n, n, 1) for n in range(5_000)]), 5_000, 5_000, 2)
    assert sorted(links["other"][links["item"] == 100]) == [99, 101]


def test_a_huge_order_does_not_outweigh_small_ones():
    huge = [(0, 0, row, 3) for row in range(500)]
    small = [(1, time, row, 3) for time in (0, 1) for row in (0, 600)]
    viewed = [(2, 0, 0, 1), (2, 0, 601, 1)]
    touches = as_arrays(huge + small + viewed)
    links = count_baskets(touches, 602, 0, 1_000)
    weights, counts = by_pair(links, "near"), by_pair(links, "count")
    assert (weights[0, 600], weights[0, 1]) == pytest.approx((1, 1 / 500))
    assert (counts[0, 600], counts[0, 1], (0, 601) in counts) == (2, 1, False)
    assert count_items(touches, 602, 0)["recent"][[1, 600]] == pytest.approx([1 / 500, 1], 1e-5)


def test_a_repeat_is_a_touch_of_an_item_that_the_visit_has_touched():
    counts = count_items(as_arrays([(0, 0, 0, 1), (0, 1, 1, 1), (0, 2, 0, 3), (1, 3, 0, 1)]), 2, 3)
    assert counts["touches"].tolist() == [3, 1]
    assert counts["repeats"].tolist() == [1, 0]
    assert counts["sales"].tolist() == [1, 0]
