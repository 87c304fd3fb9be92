"""Logs that hold their items in lists, as shops really write them."""

import json

import numpy as np
import pandas as pd
import pytest

from clickrank.io.values.conversion import as_id
from clickrank.io.values.scalars import id_texts
from clickrank.simulation.shop import Shop
from tests.helpers import labelled, pipeline, project

ROWS = Shop(items=160, users=60, list_length=8).searches(400)
ROWS["grade"] = ROWS["grade"].clip(upper=1)
SEARCHES = [rows for _, rows in ROWS.groupby("search_id")]
CLICKS = ROWS[ROWS["grade"] > 0]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def assert_is_the_log(folder, search, item):
    assert "UNSURE" not in (folder / "clickrank.toml").read_text()
    rows, summary = labelled(folder / "clickrank.toml")
    found = rows[[search, item, summary["columns"].position, "__grade"]].itertuples(False, None)
    assert sorted(found) == sorted(
        ROWS[["search_id", "product_id", "position", "grade"]].itertuples(False, None)
    )
    return rows


@pytest.mark.parametrize("ending", ["jsonl", "parquet", "csv", "mixed.jsonl"])
def test_a_list_of_objects(tmp_path, init, ending):
    records = [
        {
            "search_id": rows["search_id"].iloc[0],
            "items": [
                {"item_id": r.product_id, "price": int(r.product_id), "clicked": r.grade}
                for r in rows.itertuples()
            ],
        }
        for rows in SEARCHES
    ]
    path, frame = tmp_path / f"log.{ending}", pd.DataFrame(records)
    if ending == "mixed.jsonl":
        records[0]["items"][0]["price"] = str(records[0]["items"][0]["price"])
    write_lines(path, records)
    if ending == "parquet":
        frame.to_parquet(path)
    if ending == "csv":
        frame.assign(items=frame["items"].map(json.dumps)).to_csv(path, index=False)
    init(path)
    rows = assert_is_the_log(tmp_path, "search_id", "item_id")
    assert rows["price"].tolist() == rows["item_id"].astype(int).tolist()


def test_lists_of_objects_beside_single_clicks(tmp_path, init):
    shown = [
        {"search_id": r["search_id"].iloc[0], "items": [{"item_id": id} for id in r["product_id"]]}
        for r in SEARCHES
    ]
    clicks = [
        {"search_id": r.search_id, "item_id": r.product_id, "event": "click"}
        for r in CLICKS.itertuples()
    ]
    init(write_lines(tmp_path / "log.jsonl", [*shown, *clicks]))
    assert_is_the_log(tmp_path, "search_id", "item_id")


def test_sessions_with_their_events_inside(tmp_path, init):
    records = [
        {
            "session": number,
            "events": [
                {
                    "aid": int(r.product_id),
                    "ts": 1659304800025 + 10**6 * number + 9_000 * r.position,
                    "type": ["clicks", "carts"][r.grade],
                }
                for r in rows.itertuples()
            ],
        }
        for number, rows in enumerate(SEARCHES)
    ]
    config = init(write_lines(tmp_path / "log.jsonl", records))
    assert config["recommend"] == {}
    assert config["columns"] == {"item": "aid", "session": "session", "time": "ts", "event": "type"}
    with pipeline(tmp_path / "clickrank.toml") as stages:
        assert stages.sessions().rows == len(ROWS)


def test_a_file_of_queries_beside_one_of_events(tmp_path, init):
    queries = [
        {
            "query_id": r["search_id"].iloc[0],
            "query_text": r["keywords"].iloc[0],
            "result_set": r["product_id"].tolist(),
        }
        for r in SEARCHES
    ]
    events = CLICKS[["search_id", "product_id", "position"]].rename(
        columns={"search_id": "query_id"}
    )
    events.assign(event_name="click").to_csv(tmp_path / "events.csv", index=False)
    config = init(write_lines(tmp_path / "queries.jsonl", queries), tmp_path / "events.csv")
    assert config["columns"]["query"] == ["query_text"]
    assert assert_is_the_log(tmp_path, "query_id", "product_id")["query_text"].notna().all()


@pytest.mark.parametrize("shape", ["python", "pipes"])
def test_lists_side_by_side(tmp_path, init, shape):
    lists = ROWS.groupby("search_id").agg(
        user_pseudo_id=("user_id", "first"), product_skus=("product_id", list)
    )
    if shape == "python":
        lists["clicked_skus"] = CLICKS.groupby("search_id")["product_id"].agg(list)
        lists["clicked_skus"] = lists["clicked_skus"].fillna("[]")
    else:
        lists["product_skus"] = lists["product_skus"].str.join("|")
        lists["labels"] = ROWS["grade"].astype(str).groupby(ROWS["search_id"]).agg("|".join)
    lists.to_csv(tmp_path / "log.csv")
    assert init(tmp_path / "log.csv")["columns"]["user"] == "user_pseudo_id"
    assert_is_the_log(tmp_path, "search_id", "product_skus")


def test_ubi_with_the_index_in_front(tmp_path, init):
    lines = [
        "ubi_queries\t"
        + json.dumps(
            {
                "query_id": r["search_id"].iloc[0],
                "user_query": r["keywords"].iloc[0],
                "query_response_hit_ids": r["product_id"].tolist(),
            }
        )
        for r in SEARCHES
    ] + [
        "ubi_events\t"
        + json.dumps(
            {
                "query_id": r.search_id,
                "action_name": "click",
                "event_attributes": {"object": {"object_id": r.product_id}},
            }
        )
        for r in CLICKS.itertuples()
    ]
    (tmp_path / "ubi.log").write_text("\n".join(lines))
    assert init(tmp_path / "ubi.log")["data"]["format"] == "ubi"
    assert_is_the_log(tmp_path, "search_id", "item_id")


@pytest.mark.parametrize(("n_queries", "is_leak"), [(2, False), (40, True)])
def test_a_tag_is_a_leak_only_across_many_queries(tmp_path, init, n_queries, is_leak):
    random = np.random.default_rng(0)
    query = np.arange(500).repeat(24)
    rows = pd.DataFrame(
        {"query": [f"q{n}" for n in query], "item_id": random.integers(5_000, size=12_000)}
    )
    is_tagged = (query < n_queries) & (np.arange(12_000) % 24 < 10)
    rows["grade"] = (is_tagged | (random.random(12_000) < 0.1)).astype(int)
    rows["tag"] = np.where(is_tagged, "zelda", random.choice(list("abcdef"), 12_000))
    config = project(
        tmp_path,
        rows,
        {"query": "query", "item": "item_id", "label": "grade"},
        split={"test": 0.01, "validation": 0},
    )
    with pipeline(config) as stages:
        try:
            leaks = stages.encode().leaks
        except ValueError as error:
            leaks = str(error)
    assert ("tag" in leaks) == is_leak
    assert ("tag" in init(tmp_path / "log.csv")["columns"].get("ignore", [])) == is_leak


def test_a_no_break_space_is_a_space(tmp_path):
    rows = pd.DataFrame(
        {"query": ["red shoes", "red\u00a0shoes"], "item": ["a", "b"], "grade": [0, 1]}
    )
    found, _ = labelled(
        project(tmp_path, rows, {"query": "query", "item": "item", "label": "grade"})
    )
    assert found["query"].tolist() == ["red shoes"] * 2
    assert [as_id("red\u00a0shoes"), *id_texts(["red\u202fshoes"])] == ["red shoes"] * 2
