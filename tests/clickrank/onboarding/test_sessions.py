import numpy as np
import pandas as pd
import pytest

from clickrank.config import load_config
from clickrank.evaluation.metrics import ndcg
from clickrank.simulation.sessions import Sessions


@pytest.fixture(scope="module")
def log():
    return Sessions().log(1_500)


def test_a_log_is_seeded_and_has_whole_lists(log):
    for frame, again in zip(log, Sessions().log(1_500), strict=True):
        pd.testing.assert_frame_equal(frame, again)
        assert frame["timestamp"].is_monotonic_increasing
    lists = log.searches.groupby("search_id")
    assert (lists["product_id"].nunique() == 25).all()
    assert (lists["grade"].agg(np.count_nonzero) == 1).mean() > 0.85
    days = log.searches["timestamp"].dt.day.groupby(log.searches["user_id"]).nunique()
    assert (days > 1).mean() > 0.1


def test_last_touched_first_beats_the_logged_order_which_beats_chance(log):
    touched = log.pages.rename(columns={"product_id": "touched"})
    rows = pd.merge_asof(log.searches, touched, on="timestamp", by="session_id")
    assert 0.25 < rows["touched"].isna().mean() < 0.5
    queries, clicked = pd.factorize(rows["search_id"])[0], (rows["grade"] > 0).to_numpy(int)
    logged, last = -rows["position"], rows["touched"] == rows["product_id"]
    chance, engine, rule = (
        np.nanmean(ndcg(queries, clicked, scores.to_numpy()))
        for scores in (0 * logged, logged, logged + 100 * last)
    )
    assert chance + 0.25 < engine < rule - 0.1


def test_the_config_names_the_page_views(tmp_path):
    config = load_config(Sessions().write(tmp_path, 100, days=2))
    assert config.columns.session == "session_id"
    pd.testing.assert_series_equal(
        pd.read_csv(*config.activity.events)["event"], Sessions().log(100, 2).pages["event"]
    )
