"""The estimator, on simulated lists whose true chances are known."""

import numpy as np
import pandas as pd
import pytest

from clickrank.replay.earnings import earnings

CURVE = [1, 0.5, 0.33, 0.25, 0.2, 0.17]


def simulated(shown, noise=1.0):
    """Lists of 6 of 20 items. The log has a noisy order, and the change the true one."""
    random = np.random.default_rng(0)
    rows = []
    for search in range(3_000):
        items = (search + np.arange(6) * 3) % 20 if noise else np.arange(6)
        appeal = (items + 1) / 25
        logged = (noise * random.normal(size=6) - appeal).argsort().argsort() + 1
        best = (-appeal).argsort().argsort() + 1
        for item, chance, before, after in zip(items, appeal, logged, best, strict=True):
            position = before * (before <= shown)
            clicked = bool(position) and random.random() < chance * CURVE[position - 1]
            rows.append((search, item, chance, position, before, after, clicked))
    names = ["search", "item", "appeal", "position", "before", "after", "clicks"]
    frame = pd.DataFrame(rows, columns=names)
    return frame.assign(
        visitor=frame["search"].astype(np.uint64),
        revenue=frame["clicks"] * (frame["item"] + 5.0),
        before_score=0.0,
        after_score=frame["appeal"],
        engine_rank=1,
        words=0,
        offset=0,
        model_rank=0,
    )


def naive_change(rows, worth, shown):
    totals = {"before": 0.0, "after": 0.0}
    for order in totals:
        for position, value in zip(rows[order], worth, strict=True):
            if position <= shown:
                totals[order] += value * CURVE[position - 1]
    return totals["after"] / totals["before"] - 1


@pytest.mark.parametrize("given", [CURVE, ()])
def test_it_agrees_with_the_truth_and_with_inverse_propensities(given):
    rows = simulated(shown=6)
    found = earnings(rows, given, knows_ranker=False)
    assert (found.attention, found.unshown) == ("given" if given else "estimated", 0)
    for outcome, worth in [("clicks", 1), ("revenue", rows["item"] + 5)]:
        difference = getattr(found, outcome)
        assert 0 < difference.low < naive_change(rows, rows["appeal"] * worth, 6) < difference.high
        weighted = rows[outcome] / np.take(CURVE, rows["position"] - 1)
        assert difference.change == pytest.approx(naive_change(rows, weighted, 6), abs=0.04)


def test_attention_on_unshown_items_is_told_and_widens_the_interval():
    rows = simulated(shown=3)
    found = earnings(rows, CURVE, knows_ranker=False)
    lifted = rows[(rows["position"] == 0) & (rows["after"] <= 3)]
    looks = sum(CURVE[position - 1] for position in lifted["after"])
    assert found.unshown == pytest.approx(looks / (3_000 * sum(CURVE[:3])))
    assert found.clicks.low < naive_change(rows, rows["appeal"], 3) < found.clicks.high
    all_shown = earnings(simulated(shown=6), CURVE, knows_ranker=False).clicks
    assert found.clicks.high - found.clicks.low > 1.5 * (all_shown.high - all_shown.low)


def test_an_order_that_never_varies_gives_no_curve_and_no_verdict():
    rows = simulated(shown=6, noise=0)
    rows["after"] = rows["before"].map({1: 2, 2: 1}).fillna(rows["before"])
    found = earnings(rows, (), knows_ranker=False)
    assert (found.attention, found.clicks.verdict) == ("assumed", "cannot tell")
