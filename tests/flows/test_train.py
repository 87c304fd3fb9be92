import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from prefect import get_client

from clickrank import ClickrankError
from clickrank.results.fit import Trained
from tests.helpers import (
    GRADED,
    STAGES,
    edit,
    eventually,
    graded_rows,
    output,
    project,
    python,
    stage,
    typed,
)
from tests.runs import listed_run


def test_the_demo_trains_quietly_on_a_server_of_its_own(tmp_path):
    environment = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}
    environment.pop("PREFECT_API_URL", None)
    done = python("-m", "flows.train", "--workdir", tmp_path, "--json", env=environment)
    assert done.returncode == 0, done.stderr
    for noise in ("Traceback", "Warning", "WARNING", "| INFO"):
        assert noise not in done.stderr
    ending = [line.split()[0] for line in done.stderr.splitlines()[-3:]]
    assert ending == ["gate", "model", "report"]
    result = json.loads(done.stdout)
    stages = [*STAGES[:3], "similar_queries", *STAGES[3:]]
    refit = [f"refit_{name}" for name in stages[3:8]]
    assert [entry["name"] for entry in result["stages"]] == [*stages, *refit, "publish"]
    paths = [
        result["model"],
        result["report"],
        *(p for s in result["stages"] for p in s["outputs"]),
    ]
    assert all(Path(path).is_absolute() and Path(path).exists() for path in paths)
    metrics = result["metrics"]
    assert metrics["ndcg@10"] > metrics["baselines"]["random"]["ndcg@10"] + 0.1


def test_the_run_has_a_markdown_artifact(shop, train):
    result = train(edit(shop, name="artifact check"))
    with get_client(sync_client=True) as client:
        found = client.request("GET", "/artifacts/train-artifact-check/latest").json()
    assert f"{result['metrics']['ndcg@10']:.3f}" in found["data"]


def test_a_scheduled_run_is_skipped_while_the_last_one_is_going(shop, train, monkeypatch):
    monkeypatch.setattr("flows.train.is_scheduled", lambda: True)
    (folder := shop.parent / "work" / "models" / "shop").mkdir(parents=True)
    with FileLock(folder / ".scheduled.lock"):
        run = listed_run(train(shop, return_state=True))
    assert re.fullmatch(r".* \d\d:\d\d \(skipped\)", run.name)
    assert run.tags == ["skipped"]
    wanted = {"filter": {"event": {"name": ["clickrank.run.skipped"]}}}
    with get_client(sync_client=True) as client:
        eventually(lambda: client.request("POST", "/events/filter", json=wanted).json()["events"])


def test_single_label_queries_go_before_constant_columns(tmp_path, train, caplog):
    rows = graded_rows()
    single = rows.groupby("search")["grade"].transform("nunique") == 1
    rows["tags"] = np.where(single, "only_here", np.where(rows.index % 2, "a", "b"))
    rows["always"] = 1
    rows["one_or_missing"] = np.where(rows.index % 3, 1, np.nan)
    rows["per_query"] = rows.index // 8 % 5
    result = train(project(tmp_path, rows, GRADED | {"lists": {"tags": "|"}}))
    assert result["dropped"]["queries"] == rows.loc[single, "search"].nunique() > 0
    assert {"always", "tags_only_here"} <= set(result["dropped"]["columns"])
    assert not {"one_or_missing", "per_query", "tags_a"} & set(result["dropped"]["columns"])
    assert "More than half" not in caplog.text


def test_mostly_constant_columns_give_a_warning(tmp_path, train, caplog):
    train(project(tmp_path, graded_rows().assign(**{f"c{n}": 0 for n in range(12)})))
    assert "More than half of the columns are constant" in caplog.text


@pytest.mark.parametrize("by", ["time", "hash", "user", "last_per_user"])
def test_splits_hold_whole_queries_by_their_rule(shop, train, by):
    result = train(edit(shop, split={"by": by}, limits={"part_rows": 2_000}))
    rows = output(result, "label").assign(role=output(result, "split")["__split"].astype(str))
    assert rows.groupby("search_id")["role"].nunique().max() == 1
    queries = rows.drop_duplicates("search_id").sort_values("timestamp")
    assert set(queries["role"]) == {"train", "validation", "test"}
    if by == "time":
        times = queries.groupby("role")["timestamp"]
        assert times.max()["train"] <= times.min()["validation"]
        assert times.max()["validation"] <= times.min()["test"]
    elif by == "user":
        assert queries.groupby("user_id")["role"].nunique().max() == 1
    elif by == "last_per_user":
        last = queries.groupby("user_id").tail(1)
        assert set(last["search_id"]) == set(queries.query("role == 'test'")["search_id"])
    parts = list(Path(stage(result, "label")["outputs"][0]).glob("part-*"))
    assert len(parts) > 1
    assert sum(pd.read_parquet(part)["search_id"].nunique() for part in parts) == len(queries)


def test_the_refit_uses_all_queries_and_the_same_rounds(shop, train):
    result = train(edit(shop, train={"refit": True, "rounds": 200, "early_stopping": 10}))
    held_out, refit = (typed(result, name, Trained) for name in ("train", "refit_train"))
    assert refit.rounds == held_out.rounds >= 30
    assert set(output(result, "refit_clean")["__split"]) == {"train"}
    assert len(output(result, "refit_clean")) == len(output(result, "clean"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": {"interactions": "nowhere/*.csv"}}, r"No file matches .*nowhere"),
        ({"columns": {"user": "userid"}}, r"no column 'userid'.*Did you mean 'user_id'"),
        ({"columns": {"item": "product"}}, r"has no column 'product'"),
        ({"labels": {"events": {"view": 0, "click": 1}}}, r"unknown event 'add_to_cart'"),
        ({"columns": {"search": ["search_id", "product_id"]}}, "Too few usable queries"),
    ],
)
def test_mistakes_are_named(shop, train, change, message):
    with pytest.raises(ClickrankError, match=message):
        train(edit(shop, **change))


@pytest.mark.parametrize("content", ["", "search,item,grade\n"])
def test_an_empty_log_is_named(tmp_path, train, content):
    config = project(tmp_path, graded_rows())
    (tmp_path / "log.csv").write_text(content)
    with pytest.raises(ClickrankError, match=r"The log is empty.*log\.csv"):
        train(config)


def test_a_config_error_comes_before_any_server(shop):
    script = (
        "import sys; from flows.cli.main import main; code = main(sys.argv[1:])\n"
        "assert 'prefect' not in sys.modules; sys.exit(code)"
    )
    done = python("-c", script, "train", "--config", edit(shop, train={"round": 5}))
    assert done.returncode == 1
    assert done.stderr == f"error: {shop}: unknown key train.round. Did you mean 'rounds'?\n"


def test_a_data_error_shows_no_traceback(shop, prefect_url):
    edit(shop, labels={"events": {"view": 0}})
    done = python("-m", "flows.train", "--config", shop, "--workdir", shop.parent / "work")
    assert done.returncode == 1
    assert "unknown event 'click'" in done.stderr
    assert "Traceback" not in done.stderr
