"""`clickrank evaluate`, which needs no Prefect."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

from clickrank import Ranker
from clickrank.config.inputs import DEFAULT_GRADES
from clickrank.model.registry import Version
from clickrank.reporting.html import render_report
from clickrank.reporting.summary import run_markdown, summary
from clickrank.results.release import Decision, Release
from clickrank.simulation.sessions import Sessions
from flows.cli.main import main
from tests.clickrank.features.test_plan import every_kind_of_column
from tests.helpers import GRADED, ROOT, edit, graded_rows, pipeline, project, run_gate

CHEAPEST = {"cheapest first": {"column": "price", "ascending": True}}


def published(config):
    """The run, with its model in the registry."""
    with pipeline(config) as stages:
        run_gate(stages)
        return stages.run()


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


def test_a_model_whose_baseline_has_since_been_reserved_still_opens(shop, evaluate, tmp_path):
    rows = log(1, "new")
    before = evaluate(rows)
    bundle = shutil.copytree(before["model"], tmp_path / "bundle")
    lineage = bundle / "lineage.json"
    lineage.write_text(lineage.read_text().replace("cheapest first", "seen_last"))
    np.testing.assert_array_equal(
        Ranker.load(bundle).score(rows), Ranker.load(before["model"]).score(rows)
    )
    baselines = evaluate(rows, model=bundle)["metrics"]["baselines"]
    assert baselines["our seen_last"] == before["metrics"]["baselines"]["cheapest first"]


def test_the_figures_are_those_of_the_rankers_scores(shop, evaluate):
    rows = log(1, "new")  # its shelves all look like numbers, and its prices are in the catalog
    result = evaluate(rows)
    metrics, scores = result["metrics"], Ranker.load(result["model"]).score(rows)
    assert metrics["ndcg@10"] == pytest.approx(mean_ndcg(rows, scores))
    prices = rows["item"].str[1:].astype(int)
    assert metrics["baselines"]["cheapest first"]["ndcg@10"] == pytest.approx(
        mean_ndcg(rows, -prices)
    )
    assert metrics.keys() == shop[1].evaluated.metrics.as_json().keys()
    assert metrics["baselines"].keys() == shop[1].evaluated.metrics.as_json()["baselines"].keys()
    assert metrics["queries"] + metrics["single_label_queries"] == 300
    assert (result["seen_queries"], result["warnings"]) == (0, [])
    report = Path(result["report"]).read_text()
    assert "model@v1" in report and "cheapest first" in report and "Feature plan" not in report


def test_the_runs_own_test_queries_give_the_runs_figures(shop, evaluate):
    rows, run = log(0, "old"), shop[1]
    result = evaluate(rows[rows["search"].isin(pd.read_parquet(run.evaluated.path)["search"])])
    for metric in ("ndcg@5", "map", "mrr", "weighted_ndcg@10"):
        assert result["metrics"][metric] == pytest.approx(run.evaluated.metrics.as_json()[metric])
    assert result["seen_queries"] == 0


def test_training_queries_are_counted_in_a_warning(shop, evaluate, tmp_path):
    learned, result = 300 - shop[1].fit.split.queries["test"].all, evaluate(log(0, "old"))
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


def test_a_catalogs_lists_may_lack_some_of_the_holdouts_items(evaluate, tmp_path):
    tags = [[f"t{n % 3}", f"t{n % 5}"] for n in range(30)]
    items = pd.DataFrame({"item": [f"i{n}" for n in range(30)], "tags": tags})
    items.to_parquet(tmp_path / "items.parquet")
    sections = {"data": {"items": "items.parquet"}, "gate": {"enabled": False}}
    published(project(tmp_path, graded_rows(), **sections))
    result = evaluate(rows := graded_rows(seed=1), workdir=tmp_path / "work")
    scores = Ranker.load(result["model"]).score(rows)
    assert result["metrics"]["ndcg@10"] == pytest.approx(mean_ndcg(rows, scores))


def test_a_letor_feature_that_the_holdout_never_lists_is_zero(evaluate, tmp_path):
    def write(name, second):
        rows = graded_rows().itertuples()
        lines = (f"{r.grade} qid:{r.search[1:]} 1:{r.quality} {second(r)}\n" for r in rows)
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    write("log.txt", lambda row: f"2:{row.Index % 3}")
    data = {"interactions": "log.txt", "format": "letor"}
    published(edit(tmp_path / "c.toml", data=data, train={"rounds": 10}, gate={"enabled": False}))
    absent, zero = (
        evaluate(write("holdout.txt", second), workdir=tmp_path / "work")["metrics"]
        for second in (lambda _: "", lambda _: "2:0")
    )
    assert absent["ndcg@10"] == pytest.approx(zero["ndcg@10"])


def test_a_model_of_format_1_is_evaluated(evaluate, tmp_path):
    workdir = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")
    rows = every_kind_of_column(queries=150).drop(columns="size")
    rows.to_parquet(tmp_path / "log.parquet")
    result = evaluate(tmp_path / "log.parquet", model="stored", workdir=workdir)
    scores = Ranker.load("stored", workdir=workdir).score(rows)
    assert result["metrics"]["ndcg@10"] == pytest.approx(mean_ndcg(rows, scores))


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """A model with activity, trained on all days but the last."""
    folder = tmp_path_factory.mktemp("visits")
    config = Sessions().write(folder, sessions=700, days=4)
    (folder / "logs" / "day-03.csv").rename(folder / "later.csv")
    pages = pd.read_csv(folder / "pages.csv", dtype=str)
    is_later = pages["timestamp"] >= pd.read_csv(folder / "later.csv")["timestamp"].min()
    pages[is_later].to_csv(folder / "later-pages.csv", index=False)
    pages[~is_later].to_csv(folder / "pages.csv", index=False)
    quick = {"train": {"rounds": 20, "refit": False}, "gate": {"enabled": False}}
    return folder, published(edit(config, name="model", **quick))


def test_a_holdout_is_its_own_activity_beside_the_given_events(visits, evaluate):
    folder, run = visits
    log, pages = (pd.read_csv(folder / f"{n}.csv", dtype=str) for n in ("later", "later-pages"))
    given = "--activity", folder / "later-pages.csv"
    result = evaluate(folder / "later.csv", *given, workdir=folder / "work")
    metrics, ranker = result["metrics"], Ranker.load(result["model"])
    grades = log["event"].map(DEFAULT_GRADES).groupby([log["search_id"], log["product_id"]])
    rows = log.assign(search=log["search_id"], grade=grades.transform("max"))
    rows = rows[rows["event"].map(DEFAULT_GRADES) == 0]
    activity = pd.concat([log, pages])
    for found, scores in [
        (metrics, ranker.score(rows, activity)),
        (metrics["without_activity"], ranker.fallback.score(rows)),
        (
            metrics["baselines"]["recent_click_rate"],
            ranker.features(rows, activity)["activity.item_click_rate_1d"],
        ),
    ]:
        assert found["ndcg@10"] == pytest.approx(mean_ndcg(rows, scores))
    assert metrics["baselines"].keys() == run.evaluated.metrics.as_json()["baselines"].keys()
    assert evaluate(activity, workdir=folder / "work")["metrics"] == metrics  # one mixed file


def test_a_run_with_activity_gives_both_figures_and_two_more_baselines(visits):
    run = visits[1]
    metrics, metric = run.evaluated.metrics.as_json(), run.evaluated.deciding_metric
    baselines, without = metrics["baselines"], metrics["without_activity"]
    assert "without_activity" not in baselines
    assert baselines["last_touched"][metric] > baselines["random"][metric] + 0.1
    split = {row.name: row for row in run.evaluated.segments if "activity" in row.by}
    assert split["some"].queries + split["none"].queries == metrics["queries"]
    assert split["some"].model > split["some"].without_activity + 0.05
    released = Release(Version(Path("v1")), "promoted", Decision(), None)
    for show in (summary, run_markdown, render_report):
        shown = show(run, released)
        assert f"is {without[metric]:.3f}. That model" in shown
        assert "last touched first" in shown and "recent click rate" in shown


def test_activity_for_a_model_without_it_gets_a_warning(shop, evaluate):
    result = evaluate(log(1, "new"), "--activity", shop[0] / "log.csv")
    assert "the activity is not used" in result["warnings"][0]
