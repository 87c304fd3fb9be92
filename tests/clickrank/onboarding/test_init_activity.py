import numpy as np
import pandas as pd
import pytest

from clickrank.config import load_config
from clickrank.simulation.shop import as_events
from tests.clickrank.onboarding.test_init import SEARCHES

EVENTS = as_events(SEARCHES.assign(relevance=0))
PAGES = (
    SEARCHES[["user_id", "timestamp", "product_id"]]
    .sample(300, random_state=0)
    .assign(event=np.resize(["image", "info"], 300))
)
PAGES["timestamp"] -= pd.Timedelta("1min")


def test_activity_needs_a_time_and_single_searches(init, capsys):
    EVENTS.to_csv("log.csv", index=False)
    PAGES.to_csv("pages.csv", index=False)
    assert init("log.csv")["activity"] == {}
    assert '# engine_rank = "position"' in capsys.readouterr().out
    for absent in (["timestamp"], ["search_id", "user_id"]):
        EVENTS.drop(columns=absent).to_csv("log.csv", index=False)
        assert "activity" not in init("log.csv", "--activity", "pages.csv", "--force")
        assert "UNSURE: I left out pages.csv" in capsys.readouterr().out


def test_rows_without_a_search_id_change_no_other_guess(init):
    EVENTS.to_csv("log.csv", index=False)
    alone = init("log.csv")
    home = PAGES.assign(event="Home page", product_id=None).head(20)
    pd.concat([*[PAGES] * 15, home, EVENTS]).to_csv("log.csv", index=False)
    assert init("log.csv", "--force") == alone | {"activity": {"skip": ["home page"]}}


def test_events_about_no_item_are_skipped_in_a_log_of_lists(init):
    rows = SEARCHES.assign(id=(pd.factorize(SEARCHES["product_id"])[0] + 1_000).astype(str))
    lists = rows.groupby("search_id")
    log = lists[["user_id", "timestamp"]].first()
    log["action_type"], log["impressions"] = "clickout item", lists["id"].agg("|".join)
    log["reference"] = rows.loc[lists["grade"].idxmax(), "id"].to_numpy()
    other = log.drop(columns="impressions").head(100)
    others = [
        other.assign(action_type="interaction item image"),
        other.assign(action_type="search for item", reference="77").head(3),
        other.assign(action_type="search for poi", reference="Big Ben"),
        other.assign(action_type="filter selection", reference=np.resize(["Pool", "5 Star"], 100)),
    ]
    pd.concat([*others, log]).to_csv("log.csv", index=False)
    config = init("log.csv")
    assert config["activity"] == {"skip": ["filter selection", "search for poi"]}
    assert config["data"]["filter"] == {"action_type": ["clickout item"]}
    assert config["columns"]["chosen"] == {"reference": 1}


def test_a_file_of_page_views_is_found_among_daily_logs(init, tmp_path):
    (tmp_path / "logs").mkdir()
    for day, rows in EVENTS.groupby(pd.factorize(EVENTS["search_id"])[0] // 20):
        rows.to_csv(f"logs/2024-01-{day + 1:02}.csv", index=False)
    names = {"user_id": "visitor", "timestamp": "at", "product_id": "ref", "event": "action"}
    PAGES.rename(columns=names).to_parquet("logs/pageviews.parquet")
    config = init("logs")
    assert config["data"] == {"interactions": "logs/*.csv"}
    assert config["activity"] == {
        "events": "logs/pageviews.parquet",
        "user": "visitor",
        "time": "at",
        "item": "ref",
        "event": "action",
    }


@pytest.mark.parametrize(
    "arguments",
    [
        ["in/log.csv", "in/pages.csv"],
        ["in/*.csv"],
        ["in/log.csv", "--activity", "in/pages.csv"],
        ["in", "--activity", "in/pages.csv"],
    ],
)
def test_a_file_is_either_the_log_or_activity(init, tmp_path, arguments):
    (tmp_path / "in").mkdir()
    EVENTS.to_csv("in/log.csv", index=False)
    PAGES.to_csv("in/pages.csv", index=False)
    config = init(*arguments)
    assert config["data"] == {"interactions": "in/log.csv"}
    assert config["activity"] == {"events": "in/pages.csv"}


def test_a_file_without_event_names_is_left_out(init, capsys):
    EVENTS.to_csv("log.csv", index=False)
    PAGES.drop(columns="event").to_csv("pageviews.csv", index=False)
    config = init("log.csv", "pageviews.csv")
    assert (config["data"], config["activity"]) == ({"interactions": "log.csv"}, {})
    printed = capsys.readouterr().out
    assert "UNSURE: I left out pageviews.csv: it has no searches, and no event for" in printed


@pytest.mark.parametrize(
    ("names", "position"),
    [
        (["solrRank", "position"], "position"),
        (["original_position", "position"], "position"),
        (["original_position"], "original_position"),
    ],
)
def test_the_engines_rank_is_found_by_name(init, tmp_path, names, position):
    ranks = dict.fromkeys(names, EVENTS["position"])
    EVENTS.drop(columns="position").assign(**ranks).to_csv("log.csv", index=False)
    init("log.csv")
    columns = load_config(tmp_path / "clickrank.toml").columns
    assert (columns.engine_rank, columns.position) == (names[0], position)


@pytest.mark.parametrize("more", [{}, {"created_at": "2024-01-01", "type": "shoe"}])
def test_a_catalog_beside_the_log_is_not_activity(init, capsys, more):
    EVENTS.to_csv("log.csv", index=False)
    catalog = EVENTS[["product_id"]].drop_duplicates().assign(**more)
    catalog.assign(tags=[["a", "b"]] * len(catalog)).to_parquet("catalog.parquet")
    config = init("log.csv", "catalog.parquet")
    assert (config["data"], config["activity"]) == ({"interactions": "log.csv"}, {})
    assert "UNSURE: I left out catalog.parquet" in capsys.readouterr().out


def test_a_few_rows_without_a_search_id_or_an_event_name(init, capsys):
    log = SEARCHES.drop(columns="grade").assign(clicked=SEARCHES["grade"] > 0)
    log.assign(search_id=log["search_id"].mask(np.arange(len(log)) < 3)).to_csv(
        "log.csv", index=False
    )
    assert init("log.csv")["activity"] == {}
    assert "UNSURE: Rows outside searches are activity" in capsys.readouterr().out
