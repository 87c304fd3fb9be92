import numpy as np
import pandas as pd
import pytest

from clickrank.data.position_bias import UNIDENTIFIED
from tests.helpers import GRADED, edit, pipeline, project

SEARCHES, LENGTH = 3_000, 10


def simulated_log(items, queries, shuffled=False, reloads=0.0):
    """The ranker knows how well an item suits a search, which no column shows.

    A share of the searches, `reloads`, shows the list before it again.
    """
    random = np.random.default_rng(0)
    shape, position = (SEARCHES, LENGTH), np.arange(1, LENGTH + 1)
    item = (
        random.integers(items, size=(SEARCHES, 1))
        + random.permuted(np.tile(position, (SEARCHES, 1)), axis=1)
    ) % items
    relevance = random.random(shape) ** 3
    if not shuffled:
        relevance = -np.sort(-relevance, axis=1)
    source = np.arange(SEARCHES) - (random.random(SEARCHES) < reloads) * (np.arange(SEARCHES) % 2)
    return pd.DataFrame(
        {
            "search": np.repeat([f"s{n}" for n in range(SEARCHES)], LENGTH),
            "query": np.repeat(
                [f"q{n}" for n in random.integers(queries, size=SEARCHES)[source]], LENGTH
            ),
            "item": [f"i{n}" for n in item[source].ravel()],
            "price": random.random(shape).round(2).ravel(),
            "position": np.tile(position, SEARCHES),
            "grade": (random.random(shape) < relevance[source] / position).astype(int).ravel(),
        }
    )


def config_of(folder, rows, **sections):
    return project(folder, rows, GRADED | {"query": "query", "position": "position"}, **sections)


@pytest.mark.parametrize(
    ("items", "reloads", "correct"),
    [
        pytest.param(10**9, 0, True, id="no item recurs"),
        pytest.param(60_000, 0, True, id="few items recur"),
        pytest.param(60_000, 0.5, True, id="few items recur, and lists are reloaded"),
        pytest.param(60_000, 0.5, False, id="the weighted metric without the correction"),
        pytest.param(300, 0, True, id="items recur only for other queries"),
    ],
)
def test_a_ranked_log_that_cannot_identify_the_curve(tmp_path, items, reloads, correct):
    rows = simulated_log(items, queries=10**6, reloads=reloads)
    with pipeline(config_of(tmp_path, rows, position={"correct": correct})) as stages:
        features, baselines = (
            stages.target_encode(),
            stages.run().evaluated.metrics.as_json()["baselines"],
        )
    assert not features.shuffled
    assert features.corrected == correct
    assert UNIDENTIFIED in features.warnings
    rates = rows.groupby("position")["grade"].mean()
    assert features.attention.values[4] == pytest.approx(np.sqrt(rates[5] / rates[1]), rel=0.25)
    logged, chance = (baselines[name]["weighted_ndcg@10"] for name in ("logged_order", "random"))
    assert logged > chance + 0.15


@pytest.mark.parametrize(("items", "queries"), [(300, 20), (60_000, 1)])
def test_shuffled_lists_are_recognised_by_items_that_recur(tmp_path, items, queries):
    with pipeline(config_of(tmp_path, simulated_log(items, queries, shuffled=True))) as stages:
        features = stages.target_encode()
    assert features.shuffled
    assert not features.corrected
    assert UNIDENTIFIED not in features.warnings
    assert features.attention.values[4] == pytest.approx(1 / 5, rel=0.3)


@pytest.mark.parametrize(("engine_rank", "shuffled"), [("position", False), ("before", True)])
def test_a_random_engine_rank_is_corrected_if_lists_follow_it(tmp_path, engine_rank, shuffled):
    rows = simulated_log(300, queries=20, shuffled=True)
    rows["before"] = rows.groupby("search")["price"].rank(method="first")
    config = edit(config_of(tmp_path, rows), columns={"engine_rank": engine_rank})
    with pipeline(config) as stages:
        assert stages.target_encode().shuffled == shuffled
        assert stages.target_encode().corrected != shuffled
