import json

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError
from tests.helpers import GRADED, edit, graded_rows, grades, labelled

IDS = {"search": "search", "item": "item"}


@pytest.fixture
def read(tmp_path):
    def run(files, **sections):
        for name, content in files.items():
            (tmp_path / name).write_text(content)
        return labelled(edit(tmp_path / "c.toml", **{"data": {"interactions": "log*"}} | sections))

    return run


def test_one_row_per_search_among_other_actions(read):
    log = (
        "session,action,reference,impressions,prices\n"
        "a,clickout item,2,1|2|003,70|85|60\n"
        "a,search for poi,Big Ben,,\n"
        "b,Clickout Item,9,4|5,10|20\n"
        "c,clickout item,4,4|5,10\n"
    )
    rows, summary = read(
        {"log.csv": log},
        data={"interactions": "log.csv", "filter": {"action": "clickout item"}},
        columns={
            "item": "impressions",
            "parallel": {"impressions": "|", "prices": "|"},
            "chosen": {"reference": 1},
        },
        limits={"rejected_share": 0.5},
    )
    first = rows.query("session == 'a'").sort_values("position")
    assert first[["impressions", "prices", "position", "__grade"]].to_numpy().tolist() == [
        ["1", 70, 1, 0],
        ["2", 85, 2, 1],
        ["003", 60, 3, 0],
    ]
    assert (summary["queries"], "reference" in summary["candidates"]) == (2, False)
    assert summary["counts"] == {
        "records: 5 used, 1 rejected, 1 filtered": 7,
        "rows left out by the filter on 'action'": 1,
        "searches whose 'reference' is none of their items": 1,
    }
    assert summary["rejected"] == {"its parallel lists differ in length": 1}


def test_one_flag_per_event(read):
    log = "search,item,clicked,booked\ns,a,0,\ns,b,TRUE,no\ns,c,1.0,Y\n"
    rows, _ = read({"log.csv": log}, columns=IDS | {"flags": {"clicked": 1, "booked": 3}})
    assert grades(rows, "item") == {"a": 0, "b": 1, "c": 3}


def test_impressions_clicks_and_users_in_separate_files(read):
    files = {
        "shown.csv": "search,item,user,price\ns,a,u,5\ns,b,u,6\n",
        "clicks.csv": "search,item\ns,b\n",
        "users.csv": "user,age\nu,33\n",
    }
    data = {"by_event": {"view": "shown.csv", "click": "clicks.csv"}, "users": "users.csv"}
    rows, _ = read(files, data=data, columns=IDS | {"user": "user"})
    assert grades(rows, "item", "price", "age") == {("a", 5, 33): 0, ("b", 6, 33): 1}


def test_daily_files_whose_columns_change(read, tmp_path):
    day = pd.DataFrame({"search": [1], "item": [7.0], "size": [38], "grade": [1]})
    day.to_parquet(tmp_path / "log1.parquet")
    rows, _ = read({"log2.csv": "Search,item,size,new,grade\n1,8,XL,2.5,0\n"}, columns=GRADED)
    assert grades(rows, "search", "item", "size") == {("1", "7", "38"): 1, ("1", "8", "XL"): 0}
    assert rows["new"].sum() == 2.5


def test_partition_folders_become_columns(read, tmp_path):
    log = graded_rows(4).assign(country=["NA"] * 16 + ["DE"] * 16)
    log.to_parquet(tmp_path / "logs", partition_cols=["country"])
    assert read({}, columns=GRADED)[0]["country"].value_counts().to_dict() == {"NA": 16, "DE": 16}


def test_the_window_counts_back_from_the_newest_plausible_event(read):
    log = graded_rows(61, length=20)
    log["time"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(log.index // 20, "D")
    log.loc[1200:, "time"] = pd.Timestamp("2099-01-01")
    files = {"log1.csv": log[:200].to_csv(index=False), "log2.csv": log[200:].to_csv(index=False)}
    data = {"interactions": "log*", "window_days": 30}
    rows, summary = read(files, data=data, columns=GRADED | {"time": "time"})
    assert set(rows["search"]) == {f"q{day}" for day in range(30, 60)}
    assert summary["filtered"] == {
        "rows from before the window": 600,
        "rows left out for an implausibly late time": 20,
    }


def test_the_catalog_joins_as_of_the_event(read):
    files = {
        "log.csv": "search,item,grade,time\ns,a,0,2025-01-05\nt,a,0,2025-02-05\nu,a,0,2024-01-01\n",
        "items.csv": "item,price,since\na,20,2025-02-01\na,10,2025-01-01\na,30,2025-03-01\n",
    }
    rows, _ = read(
        files,
        data={"interactions": "log.csv", "items": "items.csv"},
        columns=GRADED | {"time": "time", "changed": "since"},
    )
    np.testing.assert_array_equal(rows.sort_values("search")["price"], [10, 20, np.nan])


def test_a_row_has_its_first_events_features_and_its_querys_time(read):
    log = "search,item,event,time,cart\ns,a,view,100,0\ns,b,view,101,0\ns,b,sale,900,5\n"
    rows, _ = read({"log.csv": log}, columns=IDS | {"event": "event", "time": "time"})
    assert grades(rows, "item", "cart") == {("a", 0): 0, ("b", 0): 3}
    assert set(rows["time"]) == {pd.Timestamp(100, unit="s", tz="UTC")}


@pytest.mark.parametrize("search", ["search", None])
def test_pooled_grades_are_rates_corrected_for_position(read, search):
    random, n = np.random.default_rng(0), 10_000
    chances = {
        "top": (1, 0.2),
        "gem": (9, 0.1),
        "usual": (9, 0.02),
        "dull": (9, 0.02),
        "dud": (9, 0),
    }
    log = pd.concat(
        pd.DataFrame({"search": range(n), "item": item, "position": position}).assign(
            keywords=np.resize(list("abcdef"), n),
            event=np.where(random.random(n) < chance, "click", "view"),
        )
        for item, (position, chance) in chances.items()
    ).reset_index(drop=True)
    log.loc[log.index[-1], "event"] = "sale"
    columns = IDS | {
        "search": search,
        "query": "keywords",
        "event": "event",
        "position": "position",
    }
    content = log.drop(columns=[] if search else "search").to_csv(index=False)
    rows, summary = read({"log.csv": content}, columns=columns, labels={"pool": bool(search)})
    typical = rows.groupby("item")["__grade"]
    assert (summary["queries"], summary["grading"]) == (6, "rate")
    assert typical.max()["dud"] == 0
    assert typical.min()["gem"] > typical.max()["top"] > 0


def test_an_outcome_is_cut_into_grades_by_training_rows_alone(read):
    log = graded_rows().eval("grade = grade * exp(quality)")
    with pytest.raises(ClickrankError, match=r"labels\.transform"):
        read({"log.csv": log.to_csv(index=False)}, columns=GRADED)
    log["time"] = log.index // 8
    settings = {"columns": GRADED | {"time": "time"}, "labels": {"transform": "quantile"}}
    rows, _ = read({"log.csv": log.replace({"grade": {0: None}}).to_csv(index=False)}, **settings)
    early = pd.Timestamp(210, unit="s", tz="UTC")
    sizes = rows[rows["time"] < early]["__grade"].value_counts().drop(0)
    assert len(sizes) == 4
    assert sizes.max() - sizes.min() <= 3
    log.loc[log["time"] >= 210, "grade"] *= 1000
    again, _ = read({"log.csv": log.to_csv(index=False)}, **settings)
    assert again[again["time"] < early].equals(rows[rows["time"] < early])


def test_given_edges_grade_an_outcome(read):
    log = "search,item,grade\ns,a,0.1\ns,b,0.5\ns,c,0.99\n"
    rows, _ = read({"log.csv": log}, columns=GRADED, labels={"edges": [0.5, 0.9]})
    assert grades(rows, "item") == {"a": 0, "b": 1, "c": 2}


def test_ubi_hit_lists_with_events_in_another_file(read):
    query = {
        "query_id": "q",
        "user_query": "tent",
        "timestamp": "2025-01-01T00:00:00Z",
        "query_attributes": {"sort": "price"},
        "query_response_hit_ids": ["a", "b"],
    }
    event = {"query_id": "q", "timestamp": "2025-01-01T00:00:09Z"}
    click = event | {"action_name": "click", "event_attributes": {"object": {"object_id": "b"}}}
    events = "\n".join(map(json.dumps, [click, event | {"action_name": "login"}]))
    files = {"log-queries.ndjson": json.dumps(query), "log-events.ndjson": events}
    rows, summary = read(files, data={"interactions": "log*", "format": "ubi"})
    assert grades(rows, "user_query", "sort", "item_id", "position") == {
        ("tent", "price", "a", 1): 0,
        ("tent", "price", "b", 2): 1,
    }
    assert summary["filtered"] == {"events about no item skipped": 1}


@pytest.mark.parametrize(
    ("format", "file", "counts"),
    [
        ("ubi", "ubi/ubi_queries_events.ndjson", (1_000, 200, 55)),
        ("metarank", "ranklens/events.jsonl.gz", (235_200, 9_800, 8_662)),
    ],
)
def test_public_logs_have_their_known_sizes(read, public_data, format, file, counts):
    rows, _ = read({}, data={"interactions": str(public_data / file), "format": format})
    mixed = rows.groupby("search_id")["__grade"].nunique() > 1
    assert (len(rows), len(mixed), mixed.sum()) == counts
