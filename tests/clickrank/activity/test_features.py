from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickrank import ClickrankError, InputWarning
from clickrank.activity.spec import MAX_TOUCHES
from clickrank.pipeline.stages import activity as stage
from clickrank.ranking.files import score_file
from tests.clickrank.activity.logs import SHOP, assert_same, described, every_event, trained, write
from tests.clickrank.activity.reference import naive_features
from tests.helpers import edit, pipeline

SEARCHES, PAGES = SHOP.log(sessions=700, days=4)
EVENTS = every_event(SEARCHES, PAGES)
CANDIDATES = SEARCHES.drop(columns=["grade", "relevance"])
CUT = EVENTS["timestamp"].quantile(0.8)
EARLY, LATE = EVENTS[EVENTS["timestamp"] < CUT], EVENTS[EVENTS["timestamp"] >= CUT]
NEW = CANDIDATES[CANDIDATES["timestamp"] >= CUT]
CATALOG = SHOP.shop.catalog.set_index("product_id")
KEY = ["search_id", "product_id"]


@pytest.fixture(params=["all events kept", "older events summed"])
def model(request, tmp_path_factory):
    return model_with(request.param, tmp_path_factory.mktemp)


@cache  # in random order, a module's fixture would be made again at each change of its parameter
def model_with(history, new_folder):
    with pytest.MonkeyPatch.context() as patch:
        if history == "older events summed":
            patch.setattr(stage, "MAX_SINGLE_EVENTS", 3_000)
        return trained(write(new_folder("activity"), EARLY, limits={"part_rows": 4_000}))


def some_searches(rows, count):
    ids = rows["search_id"].unique()
    return [rows[rows["search_id"] == id] for id in ids[:: len(ids) // count]]


def test_features_match_a_naive_reference(model):
    ranker, _ = model
    for search in some_searches(CANDIDATES, 5):
        expected = naive_features(search, EVENTS, CATALOG, ranker.activity_features.spec.click_rate)
        assert_same(ranker.features(search, EVENTS), expected)


def test_training_rows_have_the_features_of_scoring(model):
    ranker, rows = model
    found = ranker.features(CANDIDATES, EVENTS).set_index(pd.MultiIndex.from_frame(CANDIDATES[KEY]))
    assert_same(found.loc[rows.index], rows)
    assert rows["activity.user_is_last_touched"].sum() > 100


def test_the_training_period_counts_once_whether_it_is_passed_or_not(model):
    ranker, _ = model
    expected = ranker.features(NEW, EVENTS)
    assert_same(ranker.features(NEW, LATE), expected)
    assert_same(
        ranker.features(NEW, pd.concat([EVENTS, LATE]).sample(frac=1, random_state=0)), expected
    )
    np.testing.assert_array_equal(ranker.score(NEW, EARLY), ranker.score(NEW))


@settings(max_examples=8)
@given(seed=st.integers(0, 1_000))
def test_nothing_from_the_search_or_after_it_changes_a_score(model, seed):
    (ranker, _), random = model, np.random.default_rng(seed)
    search = NEW[NEW["search_id"] == random.choice(NEW["search_id"])]
    is_past = EVENTS["timestamp"] < search["timestamp"].iloc[0]
    later = EVENTS[~is_past].sample(frac=0.5, random_state=seed)
    later = later.assign(product_id=random.choice(search["product_id"], len(later)), event="sale")
    own = search.assign(event="click", timestamp=search["timestamp"] - pd.Timedelta(seconds=seed))
    changed = pd.concat([EVENTS[is_past], later.assign(user_id=search["user_id"].iloc[0]), own])
    expected = ranker.score(search, EVENTS[is_past])
    np.testing.assert_array_equal(ranker.score(search, changed), expected)
    np.testing.assert_array_equal(ranker.score(search, EVENTS), expected)


def test_a_touch_lifts_its_item_and_explain_says_why(model):
    ranker, search = model[0], some_searches(NEW, 1)[0].assign(user_id="new", session_id="new")
    touch = search[-1:].assign(event="image", timestamp=search["timestamp"] - pd.Timedelta("9s"))
    touch = touch[["user_id", "session_id", "timestamp", "product_id", "event"]]
    assert ranker.rank(search, touch).index[0] == search.index[-1] != ranker.rank(search).index[0]
    explained = ranker.explain(search, touch)
    assert "touch" in explained.iloc[-1].drop("(base)").idxmax()
    for activity in (touch, None):
        np.testing.assert_allclose(
            ranker.explain(NEW, activity).sum(axis=1), ranker.score(NEW, activity), atol=1e-5
        )


def test_a_file_scores_as_a_frame_does(model, tmp_path):
    ranker, _ = model
    NEW.to_csv(tmp_path / "in.csv", index=False)
    EVENTS.to_csv(tmp_path / "activity.csv", index=False)
    files = [str(tmp_path / name) for name in ("in.csv", "out.parquet")]
    score_file(ranker, *files, part_rows=500, activity=[str(tmp_path / "activity.csv")])
    np.testing.assert_array_equal(pd.read_parquet(files[1])["score"], ranker.score(NEW, EVENTS))


def test_without_recent_activity_the_model_without_it_scores(model, tmp_path):
    later = NEW.assign(timestamp=NEW["timestamp"] + pd.Timedelta("2D"))
    config = write(tmp_path, EARLY, limits={"part_rows": 4_000})
    config.write_text(
        config.read_text().replace("[activity]\n", "").replace('events = "pages.csv"', "")
    )
    with pipeline(config) as stages:
        plain = type(model[0]).load(stages.publish().path)
    np.testing.assert_array_equal(model[0].score(later), plain.score(later))
    with pytest.warns(InputWarning, match=r"without \[activity\]"):
        plain.score(later, LATE)


def test_rows_files_and_parts_make_no_difference(model, tmp_path):
    config = write(tmp_path, EARLY, activity={"events": None}, limits={"part_rows": 100_000})
    mixed = EARLY.sample(frac=1, random_state=0)
    # Clicks name only their search, and page views lie among the log's rows.
    is_click = mixed["search_id"].notna() & (mixed["event"] != "view")
    mixed.loc[is_click, ["user_id", "session_id", "keywords"]] = None
    mixed[::2].to_csv(tmp_path / "logs" / "log.csv", index=False)
    mixed[1::2].to_parquet(tmp_path / "logs" / "more.parquet")
    with pipeline(config) as stages:
        assert_same(described(stages), model[1])
        assert stages.activity().used == EARLY["search_id"].isna().sum()


def test_a_delay_hides_the_newest_events(tmp_path):
    ranker, rows = trained(write(tmp_path, EARLY, activity={"delay": "1min"}))
    search = CANDIDATES[CANDIDATES["search_id"] == rows.index[900][0]]
    expected = naive_features(
        search, EVENTS, CATALOG, ranker.activity_features.spec.click_rate, delay=60
    )
    assert_same(ranker.features(search, EVENTS), expected)
    assert_same(rows.loc[pd.MultiIndex.from_frame(search[KEY])], expected)


def test_a_visitor_is_remembered_only_so_far(model):
    ranker, search = model[0], some_searches(NEW, 1)[0]
    seconds = pd.to_timedelta(np.arange(1, 5_001), "ms")
    busy = search.iloc[[0] * 5_000].assign(event="image", search_id=None)
    found = ranker.features(search, busy.assign(timestamp=busy["timestamp"] - seconds))
    assert found["activity.user_image_count"].iloc[0] == MAX_TOUCHES


def test_rates_count_clicks_per_look(tmp_path):
    attention = [1, 0.5, 0.25]
    config = write(tmp_path, EARLY, position={"correct": True, "attention": attention})
    ranker, search = trained(config)[0], some_searches(NEW, 1)[0][:2].assign(product_id=["a", "b"])
    shown = search.assign(event="view", position=[1, 3], search_id="earlier")
    found = ranker.features(search, shown.assign(timestamp=shown["timestamp"] - pd.Timedelta("1s")))
    top, third = found["activity.item_showings_7d"]
    assert third / top == pytest.approx(0.25)


def test_entries_read_activity_and_families_can_be_turned_off(tmp_path):
    entry = {"encoder": "arithmetic", "columns": "activity.item_clicks_1d"}
    ranker, rows = trained(
        write(tmp_path, EARLY, activity={"families": ["item"]}, features=[entry])
    )
    assert {name.split("_")[0] for name in rows} == {"activity.item"}
    names = ranker.bundle.layout.names
    assert "activity.item_clicks_1d_log1p" in set(names) - set(ranker.fallback.bundle.layout.names)
    assert not [name for name in names if name.startswith("activity.") and "in_query" in name]
    assert np.isfinite(ranker.score(NEW, LATE)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="timestamp"), "no column 'timestamp'"),
        (lambda rows: rows.assign(timestamp="soon"), "no value is a time"),
        (lambda rows: rows.assign(product_id="sku-" + rows["product_id"]), "None of the"),
    ],
)
def test_unusable_activity_is_an_error(model, tmp_path, change, message):
    with pytest.raises(ClickrankError, match=message):
        model[0].score(NEW, change(PAGES))
    config = write(tmp_path, EARLY)
    change(PAGES).to_csv(tmp_path / "pages.csv", index=False)
    with pytest.raises(ClickrankError, match=message), pipeline(config) as stages:
        described(stages)


def test_unreadable_rows_are_counted(model, tmp_path):
    pages = PAGES.astype({"timestamp": str})
    pages.loc[:2, ["timestamp", "event"]] = "never", "image"
    with pytest.warns(InputWarning, match="3 rows are left out, such as row 1 "):
        model[0].score(NEW, pages)
    config = write(tmp_path, EARLY, activity={"skip": "rating"})
    pages.to_csv(tmp_path / "pages.csv", index=False)
    with pipeline(config) as stages:
        result = stages.activity()
    assert result.rejected == {"no readable value in 'timestamp'": 3}
    assert result.lines == len(pages) > result.used
    with pytest.raises(ClickrankError, match=r"3 of .* rows were rejected"):
        trained(edit(config, limits={"rejected_share": 0.0}))


def test_a_log_of_lists_among_other_actions(tmp_path):
    lists = SEARCHES.astype({"price": str}).groupby("search_id", sort=False)
    log = lists[["user_id", "session_id", "timestamp"]].first()
    log["reference"] = SEARCHES.loc[lists["grade"].idxmax(), "product_id"].to_numpy()
    log["impressions"], log["prices"] = (lists[n].agg("|".join) for n in ("product_id", "price"))
    others = PAGES.rename(columns={"product_id": "reference", "event": "action"})
    log = pd.concat([log.assign(action="clickout"), others], ignore_index=True)
    log.to_csv(tmp_path / "log.csv", index=False)
    columns = {"item": "impressions", "parallel": {"impressions": "|", "prices": "|"}}
    columns |= {"chosen": {"reference": 1}, "user": "user_id", "time": "timestamp"}
    data = {"interactions": "log.csv", "filter": {"action": "clickout"}}
    config = edit(tmp_path / "c.toml", data=data, columns=columns | {"session": "session_id"})
    ranker, rows = trained(edit(config, activity={}, train={"rounds": 5, "refit": False}))
    candidates = CANDIDATES.rename(columns={"product_id": "impressions", "price": "prices"})
    found = ranker.features(candidates, log)
    np.testing.assert_allclose(found.sum(), rows.sum(), rtol=1e-4)
    assert (
        min(found["activity.user_image_count"].sum(), found["activity.user_click_count"].sum()) > 99
    )
