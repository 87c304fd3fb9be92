"""A visitor who logs in keeps what they did anonymously in that session."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from clickrank.pipeline.stages import activity as stage
from clickrank.traffic.store import open_store
from tests.clickrank.activity.live.traffic import Version, fill
from tests.clickrank.activity.logs import SHOP, assert_same, every_event, trained, write
from tests.clickrank.activity.reference import naive_features


def anonymous_at_first(rows):
    """Every other session has no user until after its first search."""
    start = rows["session_id"].map(SEARCHES.groupby("session_id")["timestamp"].min())
    is_early = rows["timestamp"] < start + pd.Timedelta("150s")
    is_odd = rows["session_id"].str[1:].astype(int) % 2 == 1
    return rows.assign(user_id=rows["user_id"].mask(is_early & is_odd))


SEARCHES, PAGES = SHOP.log(sessions=350, days=2)
EVENTS = anonymous_at_first(every_event(SEARCHES, PAGES)).sort_values("timestamp", kind="stable")
CANDIDATES = anonymous_at_first(SEARCHES).drop(columns=["grade", "relevance"])
CUT = CANDIDATES["timestamp"].quantile(0.7, interpolation="lower")
NEW = CANDIDATES[CANDIDATES["timestamp"] >= CUT]


@pytest.mark.parametrize("single_events", [10**6, 1_500], ids=["all kept", "older summed"])
def test_training_scoring_and_the_service_match_the_reference(tmp_path, monkeypatch, single_events):
    monkeypatch.setattr(stage, "MAX_SINGLE_EVENTS", single_events)
    ranker, rows = trained(write(tmp_path, EVENTS[EVENTS["timestamp"] < CUT]))
    whole = ranker.features(CANDIDATES, EVENTS)
    keyed = whole.set_index(pd.MultiIndex.from_frame(CANDIDATES[["search_id", "product_id"]]))
    assert_same(keyed.loc[rows.index], rows)

    own = ranker.features(NEW, EVENTS.dropna(subset="user_id"))["activity.user_all_touches"]
    gained = NEW[whole.loc[NEW.index, "activity.user_all_touches"] > own]["search_id"].unique()
    assert len(gained) > 10
    catalog = SHOP.shop.catalog.set_index("product_id")
    for search_id in np.random.default_rng(0).choice(gained, 3, replace=False):
        search = NEW[NEW["search_id"] == search_id]
        expected = naive_features(search, EVENTS, catalog, ranker.bundle.activity.spec.click_rate)
        assert_same(ranker.features(search, EVENTS), expected)

    last = NEW[NEW["search_id"] == gained[-1]].assign(search_id="next", session_id="next")
    last["timestamp"] = EVENTS["timestamp"].max() + pd.Timedelta("1s")
    with closing(open_store(None, tmp_path, "shop")) as store:
        fill(store, EVENTS)
        assert_same(Version(store, ranker, tmp_path).features(last), ranker.features(last, EVENTS))
