import numpy as np
import pytest

from clickrank.config import Position
from clickrank.data.position_bias import attention_of
from clickrank.simulation.shop import Shop
from tests.helpers import GRADED, pipeline, project

ROWS = Shop().searches(4_000).rename(columns={"search_id": "search", "product_id": "item"})


def estimate(folder, rows, **columns):
    columns |= GRADED | {"position": "position", "query": "keywords"}
    with pipeline(project(folder, rows.drop(columns="relevance"), columns)) as stages:
        return attention_of(stages.label().dataset(stages.split()), Position())


@pytest.mark.parametrize("columns", [{"user": "user_id"}, {}], ids=["users", "anonymous"])
def test_bots_are_reported_and_do_not_flatten_the_curve(tmp_path, columns):
    clean, warnings = estimate(tmp_path / "clean", ROWS, **columns)
    assert not warnings
    bots = ROWS["user_id"].isin([f"u{n}" for n in range(30)])
    curve, (warning,) = estimate(
        tmp_path / "bots", ROWS.assign(grade=ROWS["grade"].mask(bots, 1)), **columns
    )
    np.testing.assert_allclose(curve.values, clean.values, rtol=0.1)
    assert "as bots do" in warning.sentence
    assert ("The busiest: u" in warning.sentence) == bool(columns)
