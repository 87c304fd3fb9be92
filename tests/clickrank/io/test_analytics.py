import json
import sqlite3
import tomllib
from contextlib import closing

import pandas as pd
import pytest

from benchmarks.analytics import VENDORS, Step, steps, write_export
from clickrank import ClickrankError, Ranker
from clickrank.events.actions import Action, Product
from clickrank.events.links import Linker
from clickrank.simulation.shop import Shop
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted
from tests.helpers import edit, labelled, pipeline, run_gate

SHOP = Shop(items=160, users=400, list_length=8)
SEARCHES = SHOP.searches(150)
EXPORTS = [
    "ga4.jsonl",
    "ga4.parquet",
    "segment.jsonl",
    "segment.parquet",
    "snowplow.tsv",
    "snowplow.jsonl",
    "snowplow.parquet",
]


def assert_is_the_shop(rows, vendor):
    expected = SEARCHES
    if vendor == "ga4":
        expected = expected[pd.factorize(expected["search_id"])[0] % 50 != 0]
    ours = rows[["timestamp", "search_term", "item_id", "position", "__grade"]]
    theirs = expected[["timestamp", "keywords", "product_id", "position", "grade"]]
    assert sorted(ours.itertuples(False, None)) == sorted(theirs.itertuples(False, None))
    assert rows["search_id"].nunique() == expected["search_id"].nunique()


@pytest.mark.parametrize("name", EXPORTS)
def test_init_finds_the_format_and_the_log_is_the_clean_one(tmp_path, name):
    vendor = name.partition(".")[0]
    write_export(tmp_path / name, vendor, SEARCHES)
    assert main(["init", str(tmp_path / name), f"--output={tmp_path / 'a.toml'}"]) == 0
    config = tomllib.loads((tmp_path / "a.toml").read_text())
    assert (config["data"]["format"], "columns" in config) == (vendor, False)
    rows, summary = labelled(tmp_path / "a.toml")
    assert_is_the_shop(rows, vendor)
    assert any(what.endswith("clicks found their list (100.0%)") for what in summary["counts"])
    assert not summary["rejected"]


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_table_in_a_database_has_its_objects_as_json(tmp_path, vendor):
    records = [record for step in steps(SEARCHES) for record in VENDORS[vendor](step)]
    frame = pd.DataFrame(records).map(lambda v: json.dumps(v) if isinstance(v, list | dict) else v)
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        frame.to_sql("events", database, index=False)
    flags = ["--table=events", f"--output={tmp_path / 'a.toml'}"]
    assert main(["init", f"sqlite:///{tmp_path / 'a.db'}", *flags]) == 0
    assert_is_the_shop(labelled(tmp_path / "a.toml")[0], vendor)


def test_visits_span_files_and_a_day_replaces_its_intraday_table(tmp_path):
    write_export(tmp_path / "all.jsonl", "ga4", SEARCHES)
    lines = (tmp_path / "all.jsonl").read_text().splitlines(keepends=True)
    (logs := tmp_path / "logs").mkdir()
    (logs / "events_20250101.jsonl").write_text("".join(lines[::2]))
    (logs / "events_intraday_20250102.jsonl").write_text("".join([*lines[1::2], lines[0], "{cut"]))
    write_export(logs / "events_intraday_20250101.jsonl", "ga4", SHOP.searches(9, day=3))
    config = edit(tmp_path / "a.toml", data={"interactions": "logs", "format": "ga4"})
    rows, summary = labelled(config)
    assert_is_the_shop(rows, "ga4")
    assert summary["rejected"].total() == 1
    assert "events_intraday_20250101" in next(iter(summary["left_out_files"]))


def test_a_list_takes_the_term_of_its_page_and_a_click_the_latest_list_with_its_item():
    def act(kind, time, items="", **more):
        return linker.rows(Action(kind, time, list(map(Product, items)), "d", session="s", **more))

    linker = Linker()
    act("search", 1, term="hats", page="/hats")
    (hat, _) = act("impression", 2, "ab", page="/hats", list_name="results")
    act("search", 3, term="shoes", page="/shoes")
    (shoe, _) = act("impression", 4, "bc", page="/shoes", list_name="also bought")
    assert (hat["search_term"], shoe["search_term"]) == ("hats", "shoes")
    assert act("impression", 5, "z", page="/hats")[0]["search_term"] == "hats"
    assert act("click", 6, "a")[0]["search_id"] == hat["search_id"]
    assert act("click", 7, "b")[0]["search_id"] == shoe["search_id"]
    (named,) = act("click", 8, "b", list_name="results")
    assert (named["search_id"], named["position"]) == (hat["search_id"], 2)
    assert act("click", 9, "q")[0]["search_id"] is None


def test_without_lists_it_offers_to_recommend(tmp_path):
    searches = SHOP.searches(900)
    records = [r for s in steps(searches) if s.kind != "list" for r in VENDORS["segment"](s)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    config = edit(tmp_path / "b.toml", data={"interactions": "a.jsonl", "format": "segment"})
    with pytest.raises(ClickrankError, match=r"Add the section \[recommend\]"):
        labelled(config)
    assert main(["init", str(tmp_path / "a.jsonl"), f"--output={tmp_path / 'a.toml'}"]) == 0
    assert labelled(tmp_path / "a.toml")[1]["retrieval"].kinds["for_you"] > 20


def test_without_a_catalog_the_lists_describe_the_items_and_the_model_scores_an_export(tmp_path):
    prices = SHOP.catalog.set_index("product_id")["price"]
    records = [record for step in steps(SHOP.searches(600)) for record in VENDORS["ga4"](step)]
    for item in (item for record in records for item in record["items"]):
        item["price"] = prices[item["item_id"]]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    data = {"interactions": "a.jsonl", "format": "ga4"}
    config = edit(tmp_path / "a.toml", data=data, activity={}, train={"rounds": 9, "refit": False})
    with pipeline(config) as stages:
        rows = pd.read_parquet(stages.label().path)
        ranker = Ranker.load(run_gate(stages).version.path)
    assert rows["price"].tolist() == prices[rows["item_id"]].tolist()
    assert sorted(ranker.required_columns) == ["item_id", "search_term", "user_id"]

    time = pd.Timestamp("2025-01-02", tz="UTC")
    (click,) = VENDORS["ga4"](Step("click", time, "new", 1, "", ["00001"], 0))
    (tmp_path / "new.jsonl").write_text(json.dumps(click))
    frame = pd.DataFrame(
        {
            "item_id": ["00001"],
            "search_term": "x",
            "user_id": "new",
            "timestamp": time + pd.Timedelta("9s"),
        }
    )
    found = ranker.features(frame, tmp_path / "new.jsonl")
    assert found["activity.user_is_last_touched"].tolist() == [1]


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_service_takes_them_and_gives_them_to_its_answer(tmp_path, tmp_path_factory, vendor):
    shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity=True)
    now = pd.Timestamp.now("UTC").floor("s")

    def events(kind, seconds, items):
        step = Step(kind, now + pd.Timedelta(seconds=seconds), "u7", 1, "cheap bags", items, 1)
        return VENDORS[vendor](step)[0]

    with in_process(tmp_path / "work", log=str(tmp_path / "log")) as api:
        assert posted(api, "/events", **events("search", 0, []))["accepted"] == 1
        answer = posted(api, "/rank", query=shops.QUERY, items=shops.ITEMS, impressions="reported")
        shown = shops.ids(answer)[:4]
        own = [
            events("list", 1, shown),
            events("click", 2, shown[2:3]),
            events("order", 3, shown[2:3]),
        ]
        damaged = own[1] | dict.fromkeys(["event_timestamp", "timestamp", "derived_tstamp"], "soon")
        receipt = api.post("/events", json=[*own, damaged]).json()
        assert (receipt["accepted"], receipt["rejected"][0]["index"]) == (3, 3)
    logged = [
        e for record in read_log(tmp_path / "log") if record.type == "events" for e in record.events
    ]
    assert [event["event"] for event in logged] == [*["view"] * 4, "click", "sale"]
    assert {event["search_id"] for event in logged[:5]} == {answer["search_id"]}
    assert (logged[4]["position"], logged[4]["keywords"]) == (3, "cheap bags")
