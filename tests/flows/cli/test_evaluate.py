"""`clickrank evaluate`, which needs no Prefect."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

from clickrank import Ranker
from clickrank.gate.release import release
from clickrank.model.registry import Registry
from flows.cli.main import main
from tests.clickrank.features.test_plan import every_kind_of_column
from tests.helpers import GRADED, ROOT, edit, graded_rows, pipeline, project

CHEAPEST = {"cheapest first": {"column": "price", "ascending": True}}


def published(config):
    """The run, with its model in the registry."""
    with pipeline(config) as stages:
        registry, run = Registry(stages.cache.workdir, "model"), stages.run
        origin = {"data": stages.ingested.sha256}
        release(registry, stages.config, run, stages.published, lambda *_: "", origin, None)
    return run


def log(seed, prefix):
    rows = graded_rows(300, seed=seed)
    shelf = np.where(rows["grade"] * (rows.index % 2) + (rows.index % 5 == 0), "007", "7")
    return rows.assign(
        search=prefix + rows["search"],
        shelf=np.where(rows.index % 3 + seed == 0, "top", shelf),
        position=rows.groupby("search")["quality"].rank("first", ascending=False),
    )


def mean_ndcg(rows, scores):
    return np.mean(
        [
            ndcg_score([2 ** query["grade"] - 1], [query["s"]], k=10)
            for _, query in rows.assign(s=scores).groupby("search")
            if query["grade"].nunique() > 1
        ]
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    items = pd.DataFrame({"item": [f"i{n}" for n in range(40)], "price": np.arange(40) + 0.5})
    items.to_csv(folder / "items.csv", index=False)
    config = project(
        folder,
        log(0, "old"),
        GRADED | {"position": "position"},
        data={"items": "items.csv"},
        evaluate={"baselines": CHEAPEST},
        position={"attention": [1, 0.9, 0.8]},
        gate={"enabled": False},
    )
    return folder, published(config)


@pytest.fixture
def evaluate(shop, tmp_path, capsys):
    def run(rows, *more, model="model", workdir=shop[0] / "work", status=0):
        path = tmp_path / "holdout.csv" if isinstance(rows, pd.DataFrame) else rows
        if path is not rows:
            rows.to_csv(path, index=False)
        arguments = ["--model", model, "--input", path, "--workdir", workdir, "--json", *more]
        found = main(["evaluate", *map(str, arguments)])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return run


def test_the_figures_are_those_of_the_rankers_scores(shop, evaluate):
    rows = log(1, "new")  # its shelves all look like numbers, and its prices are in the catalog
    result = evaluate(rows)
    metrics, scores = result["metrics"], Ranker.load(result["model"]).score(rows)
    assert metrics["ndcg@10"] == pytest.approx(mean_ndcg(rows, scores))
    prices = rows["item"].str[1:].astype(int)
    assert metrics["baselines"]["cheapest first"]["ndcg@10"] == pytest.approx(
        mean_ndcg(rows, -prices)
    )
    assert metrics.keys() == shop[1].evaluated.metrics.keys()
    assert metrics["baselines"].keys() == shop[1].evaluated.metrics["baselines"].keys()
    assert metrics["queries"] + metrics["single_label_queries"] == 300
    assert (result["seen_queries"], result["warnings"]) == (0, [])
    report = Path(result["report"]).read_text()
    assert "model@v1" in report and "cheapest first" in report and "Feature plan" not in report


def test_the_runs_own_test_queries_give_the_runs_figures(shop, evaluate):
    rows, run = log(0, "old"), shop[1]
    result = evaluate(rows[rows["search"].isin(pd.read_parquet(run.evaluated.path)["search"])])
    for metric in ("ndcg@5", "map", "mrr", "weighted_ndcg@10"):
        assert result["metrics"][metric] == pytest.approx(run.evaluated.metrics[metric])
    assert result["seen_queries"] == 0


def test_training_queries_are_counted_in_a_warning(shop, evaluate, tmp_path):
    learned, result = 300 - shop[1].split.queries["test"].all, evaluate(log(0, "old"))
    assert result["seen_queries"] == learned
    assert f"trained on {learned} of the holdout's 300 queries" in result["warnings"][0]
    assert "the search id of a training query" in evaluate(log(1, "old"))["warnings"][-1]
    rows = graded_rows()
    published(project(tmp_path / "refit", rows, train={"refit": True}, gate={"enabled": False}))
    assert evaluate(rows, workdir=tmp_path / "refit" / "work")["seen_queries"] == 300


def test_a_bare_bundle_says_what_it_cannot_know_and_takes_a_config(shop, evaluate, tmp_path):
    version = shop[0] / "work/models/model/v1"
    bare = shutil.copytree(
        version, tmp_path / "bare", ignore=shutil.ignore_patterns("lineage*", "queries*")
    )
    rows = log(1, "new").drop(columns="position").assign(solr=lambda rows: rows["quality"])
    result = evaluate(rows, model=bare)
    assert result["seen_queries"] is None
    assert result["deciding_metric"] == "ndcg@10"
    for words in ("could not be checked", "Pass --config", "has no positions"):
        assert words in " ".join(result["warnings"])

    config = Path(shutil.copy(shop[0] / "config.toml", tmp_path))
    baselines = {"solr": "solr", "absent": "stars"}
    edit(config, columns={"ignore": ["solr"]}, evaluate={"baselines": baselines})
    result = evaluate(rows, "--config", config, "--output", tmp_path / "r.html", model=bare)
    solr = result["metrics"]["baselines"]["solr"]
    assert solr["ndcg@10"] == pytest.approx(mean_ndcg(rows, rows["solr"]))
    assert "'absent' is left out" in " ".join(result["warnings"])
    assert (tmp_path / "r.html").exists()


def test_a_holdout_that_cannot_be_judged_gets_a_clear_error(evaluate, tmp_path):
    rows = log(1, "new")
    assert "has no column 'quality'" in evaluate(rows.drop(columns="quality"), status=1)
    assert "no column 'grade'" in evaluate(rows.drop(columns="grade"), status=1)
    assert "shown and not clicked" in evaluate(rows.query("grade > 0"), status=1)
    assert "ends in .html" in evaluate(rows, "--output", tmp_path / "holdout.csv", status=1)


def test_a_short_holdout_is_read_day_first_as_the_log_was(evaluate, tmp_path):
    rows = graded_rows().assign(day=lambda rows: [f"{n // 96 + 1:02}/03/2025" for n in rows.index])
    published(project(tmp_path / "days", rows, GRADED | {"time": "day"}, gate={"enabled": False}))
    result = evaluate(rows[:400], workdir=tmp_path / "days" / "work")
    assert result["metrics"]["queries"] + result["metrics"]["single_label_queries"] == 50


def test_a_model_of_format_1_is_evaluated(evaluate, tmp_path):
    workdir = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")
    rows = every_kind_of_column(queries=150).drop(columns="size")
    rows.to_parquet(tmp_path / "log.parquet")
    result = evaluate(tmp_path / "log.parquet", model="stored", workdir=workdir)
    scores = Ranker.load("stored", workdir=workdir).score(rows)
    assert result["metrics"]["ndcg@10"] == pytest.approx(mean_ndcg(rows, scores))
