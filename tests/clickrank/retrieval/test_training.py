import json

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.config import load_config
from clickrank.data.labels.depth import NO_IMPRESSIONS
from clickrank.io.fields import RETRIEVAL
from clickrank.reporting.html import render_report
from flows.cli.main import main
from tests.clickrank.retrieval import shop
from tests.helpers import edit, pipeline, run_gate

KEYS = ["session", "time", "item"]


def rows_at(folder, log, cut):
    """The training rows, with the cut held in its place."""
    with pipeline(shop.write(folder, log)) as stages:
        settings = stages.config.recommend
        counted = stages.neighbours("neighbours", settings, cut.timestamp())
        rows = pd.read_parquet(stages.candidates(settings, counted, cut.timestamp()).path)
    return rows.set_index([*KEYS, "search_id"]).filter(like=RETRIEVAL).sort_index()


@pytest.mark.parametrize("seed", range(3))
def test_no_row_sees_the_future(tmp_path, seed):
    random = np.random.default_rng(seed)
    log = shop.views(300, seed)
    cut, now = log["time"].quantile([0.6, random.uniform(0.7, 0.9)], interpolation="lower")
    other = log.copy()
    is_future = log["time"] >= now
    other.loc[is_future, "item"] = random.choice(shop.CATALOG["item"], is_future.sum())
    ours, theirs = (rows_at(tmp_path / n, own, cut) for n, own in [("a", log), ("b", other)])
    known = [
        rows.query("time < @now or time == @now and search_id < 'g'", local_dict={"now": now})
        for rows in (ours, theirs)
    ]  # at that very time, the answer decides whether a moment is also one of another kind
    assert len(known[0]) > 1_000
    pd.testing.assert_frame_equal(*known)
    assert not ours.equals(theirs)


def test_no_row_sees_its_own_session_through_the_neighbours(tmp_path):
    """Each session has items of its own, so any link between two would be the session's."""
    log = shop.views(300).assign(user=None)
    log["item"] = log["session"] + "-" + (log.index % 3).astype(str)
    cut = log.loc[log["session"] == "s200", "time"].iloc[1]
    rows = rows_at(tmp_path, log, cut)
    assert "s200" not in rows.index.get_level_values("session")
    assert rows[RETRIEVAL + "touch_count"].max() > 0
    assert not rows.filter(regex="close_to|after_|two_steps|with_last").to_numpy().any()


def test_metrics_count_a_miss_and_stand_beside_the_baselines(tmp_path):
    log = shop.views(600)
    is_new = (log.index % 4 == 0) & (log.index > len(log) * 0.8)
    log["item"] = log["item"].mask(is_new, "new " + log.index.astype(str))
    with pipeline(shop.write(tmp_path, log, limits={"part_rows": 20_000})) as stages:
        run = stages.run()
    metrics = run.evaluated.metrics.as_json()

    scored = pd.read_parquet(run.evaluated.path)
    scored["rank"] = scored.groupby("search_id")["score"].rank(ascending=False, method="first")
    n_items = len({*log["item"], *shop.CATALOG["item"]})
    assert metrics["coverage"] == scored[scored["rank"] <= 20]["item"].nunique() / n_items
    scored = scored[scored["search_id"].str.startswith("for_you")]
    ranks = scored[scored["__grade"] > 0]["rank"]
    n_moments = scored["search_id"].nunique()
    assert metrics["queries"] == n_moments
    assert metrics["recall"] == pytest.approx(len(ranks) / n_moments)
    assert metrics["hit@20"] == pytest.approx((ranks <= 20).sum() / n_moments)
    assert metrics["mrr@20"] == pytest.approx((1 / ranks[ranks <= 20]).sum() / n_moments)
    assert 0.5 < metrics["hit@20"] <= metrics["recall"] < 0.85

    baselines = metrics["baselines"]
    assert set(baselines) == {"popularity", "seen_last", "co_visitation", "most_bought", "random"}
    before = log[log["time"] < pd.Timestamp(run.labelled.retrieval.start, unit="s", tz="UTC")]
    answers = log.merge(
        scored[["search_id"]]
        .drop_duplicates()
        .merge(
            pd.read_parquet(run.labelled.path)[["search_id", "session", "time"]].drop_duplicates()
        )
    )["item"]
    counts = before["item"].value_counts()
    surely, possibly = (
        answers.isin(counts.index[own]).mean()
        for own in (counts > counts.iloc[20], counts >= counts.iloc[19])
    )
    assert surely <= baselines["popularity"]["hit@20"] <= possibly
    assert metrics["mrr@20"] > baselines["popularity"]["mrr@20"] + 0.1
    assert "among the candidates" in render_report(run)


def test_scoring_gives_the_rows_of_training(tmp_path_factory):
    workdir, run = shop.trained(tmp_path_factory.mktemp)
    ranker = Ranker.load("shop", workdir=workdir)
    rows = pd.read_parquet(run.labelled.path)
    rows = rows[rows["search_id"].str.startswith("for_you")].head(3_000)
    found = ranker.features(rows[[*KEYS, "user", "search_id"]], shop.views())
    of_visitor = [
        RETRIEVAL + name
        for name in (
            "touches",
            "touch_count",
            "steps_since_touch",
            "best_grade",
            "touches_in_visit",
        )
    ]
    np.testing.assert_array_equal(found[of_visitor], rows[of_visitor])


def test_the_flow_trains_on_bare_views_on_a_cluster_and_finds_it_cached(tmp_path, train):
    log = shop.views(500)[["session", "time", "item"]]
    config = shop.write(tmp_path, log, {name: name for name in log}, train={"refit": True})
    edit(config, data={"items": None}, limits={"part_rows": 10_000}, cluster={"workers": 1})
    result = train(config)
    assert result["gate"]["outcome"] == "promoted"
    assert result["metrics"]["hit@20"] > 0.8
    assert all(stage["cached"] for stage in train(config)["stages"])


def test_the_next_night_is_compared_with_the_last(tmp_path):
    log = shop.views(900)
    for size in (2_800, len(log)):
        with pipeline(shop.write(tmp_path, log.head(size))) as stages:
            released = run_gate(stages)
    assert released.outcome == "promoted"
    assert "Against the current model" in released.decision.notes[-1]


def test_evaluate_takes_later_sessions(tmp_path, tmp_path_factory, capsys):
    workdir, _ = shop.trained(tmp_path_factory.mktemp)
    later = shop.views(100, seed=1).assign(user=None)
    later["time"] += shop.after(0) - shop.START
    later.assign(session="new " + later["session"]).to_csv(tmp_path / "later.csv", index=False)
    flags = [f"--workdir={workdir}", f"--input={tmp_path / 'later.csv'}", "--json"]
    assert main(["evaluate", "--model=shop", *flags]) == 0
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert metrics["queries"] == len(later) - 100
    assert metrics["hit@20"] > 0.9


def test_a_log_in_which_nothing_follows_anything_is_explained(tmp_path):
    log = shop.views(200).drop_duplicates("session").assign(user=None)
    with (
        pipeline(shop.write(tmp_path, log)) as stages,
        pytest.raises(ClickrankError, match="nothing to learn from"),
    ):
        stages.label()


def test_the_section_needs_a_time_and_a_visitor(tmp_path):
    with pytest.raises(ClickrankError, match=r"\[recommend\] needs columns.time"):
        load_config(shop.write(tmp_path, shop.views(5), {"item": "item", "time": "time"}))


@pytest.mark.parametrize("dropped", [[], ["event"], ["session"]])
def test_init_drafts_a_recommender_for_a_log_without_impressions(tmp_path, capsys, dropped):
    log = shop.views(400)
    log.assign(user=log["session"]).drop(columns=dropped).to_csv(tmp_path / "a.csv", index=False)
    config = tmp_path / "a.toml"
    assert main(["init", str(tmp_path / "a.csv"), f"--output={config}"]) == 0
    assert "The log has no impressions" in capsys.readouterr().out
    assert "UNSURE" not in config.read_text()
    assert load_config(config).recommend
    assert main(["check", f"--config={config}", f"--workdir={tmp_path / 'work'}"]) == 0


def test_a_config_that_takes_views_for_searches_is_told_so(tmp_path, capsys):
    config = shop.write(tmp_path, shop.views(), shop.ROLES | {"search": "session"})
    config.write_text(config.read_text().replace("[recommend]", ""))
    assert main(["check", f"--config={config}", f"--workdir={tmp_path / 'work'}"]) == 0
    assert str(NO_IMPRESSIONS) in " ".join(capsys.readouterr().out.split())
