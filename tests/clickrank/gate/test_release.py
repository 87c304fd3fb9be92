from pathlib import Path

import numpy as np
import pytest
from prefect import get_client

from clickrank import ClickrankError, Ranker
from clickrank.gate.promotions import take_back
from clickrank.model.newest_catalog import newest_catalog
from clickrank.model.registry import POINTER, Registry
from flows.cli.main import main
from tests.helpers import (
    GRADED,
    edit,
    eventually,
    graded_rows,
    pipeline,
    project,
    promote,
    roll_back,
    run_gate,
)
from tests.nights import Nights
from tests.runs import listed_run


@pytest.fixture
def nights(tmp_path, train):
    nights = Nights(tmp_path)
    nights.next()
    assert train(nights.config)["gate"]["outcome"] == "promoted"
    return nights


def test_a_scrambled_night_is_refused_and_the_old_model_keeps_serving(nights, train):
    from flows.train import train as flow

    before = Ranker.load("shop", workdir=nights.workdir).score(nights.candidates())
    nights.next()
    bad = nights.next(scrambled=True)
    state = flow(str(nights.config), str(nights.workdir), return_state=True)
    assert listed_run(state).name.endswith(" (refused)")
    assert bad.name in state.message
    assert state.result()["gate"]["files_at_fault"] == [str(bad)]
    after = Ranker.load("shop", workdir=nights.workdir).score(nights.candidates())
    np.testing.assert_array_equal(before, after)

    def alerted():
        wanted = {"filter": {"event": {"name": ["clickrank.model.refused"]}}}
        with get_client(sync_client=True) as client:
            events = client.request("POST", "/events/filter", json=wanted).json()["events"]
        return [str(bad)] in [event["payload"]["files_at_fault"] for event in events]

    assert eventually(alerted)
    bad.unlink()
    assert train(nights.config)["gate"]["outcome"] == "promoted"


def test_a_night_without_new_data_makes_no_version(nights, train):
    assert train(nights.config)["gate"]["outcome"] == "unchanged"
    assert len(Registry(nights.workdir, "shop").versions()) == 1


def test_a_trial_changes_nothing_that_is_live(nights, train):
    registry = Registry(nights.workdir, "shop")
    live = {name: (registry.folder / name).read_bytes() for name in (POINTER, "catalog.parquet")}
    trial = nights.config.with_name("trial.toml")
    trial.write_text(nights.config.read_text())
    nights.shop.catalog.assign(price=7).to_parquet(nights.folder / "other.parquet")
    edit(trial, data={"items": "other.parquet"}, gate={"enabled": False})
    assert train(trial, promote=False)["gate"]["outcome"] == "kept"
    assert live == {name: (registry.folder / name).read_bytes() for name in live}
    assert train(nights.config)["gate"]["outcome"] == "unchanged"

    promote(registry, "v2")
    roll_back(registry)
    assert set(newest_catalog(registry).table["price"].to_pylist()) == {7}


def test_after_the_monitors_rollback_a_run_says_that_its_version_is_on_probation(nights, train):
    registry = Registry(nights.workdir, "shop")
    nights.next()
    train(nights.config)
    assert take_back(registry, registry.pointer().watch, "It lost.")
    assert train(nights.config)["gate"]["outcome"] == "unchanged"
    nights.next()
    assert train(nights.config)["gate"]["outcome"] == "probation"
    assert registry.pointer().roles == {1: "current", 3: "on probation"}


def test_a_clearly_worse_model_is_refused(tmp_path, train):
    rows = graded_rows(2_000)
    rows["rough"] = rows["quality"] + np.random.default_rng(0).normal(0, 2, len(rows))
    config = project(tmp_path, rows, train={"refit": True}, keep={"versions": 1})
    train(config)
    entry = {"encoder": "bins", "columns": "quality", "edges": [9], "replace": True}
    gate = train(edit(config, features=[entry]))["gate"]
    assert gate["refusals"][0].startswith("It is clearly worse than the current model")
    assert train(edit(config, gate={"enabled": False}))["gate"]["outcome"] == "promoted"
    kept = Registry(tmp_path / "work", "model").versions()
    assert [version.number for version in kept] == [1, 3]  # the first is there for a rollback


def test_a_first_model_at_chance_does_not_become_current(tmp_path, train):
    rows = graded_rows()
    result = train(project(tmp_path, rows.assign(grade=rows["grade"].to_numpy()[::-1])))
    assert "beat random order" in result["gate"]["refusals"][0]
    with pytest.raises(ClickrankError, match="No version of model has passed the gate"):
        Ranker.load("model", workdir=tmp_path / "work")


def test_sudden_changes_are_reported(nights, train):
    nights.searches *= 3
    nights.next(change=lambda rows: rows.assign(device=None, grade=rows["grade"].clip(0, 2)))
    changes = "\n".join(train(nights.config)["gate"]["changes"])
    for expected in ("Volume: the new files have 3 times", "Grade 3 went", "'device' went from 0%"):
        assert expected in changes


def test_thirty_nights_with_mild_drift(nights):
    edit(nights.config, data={"window_days": 5}, train={"refit": False})
    registry, outcomes = Registry(nights.workdir, "shop"), {False: [], True: []}
    for night in range(30):
        log = nights.next(scrambled := night % 6 == 4)
        with pipeline(nights.config) as stages:
            gate = run_gate(stages)
            registry.prune(stages.config.keep.versions)
        outcomes[scrambled].append(gate.outcome)
        assert gate.decision.files_at_fault == [str(log)] * scrambled
        if scrambled:
            log.unlink()  # as the refusal asks
    assert outcomes[True] == ["refused"] * 5
    assert outcomes[False].count("promoted") >= 0.9 * 25
    assert len(registry.versions()) <= 12


def rows_with_a_rough_copy():
    rows = graded_rows(1_500)
    return rows.assign(rough=rows["quality"] + np.random.default_rng(0).normal(0, 2, len(rows)))


def test_the_current_model_is_scored_with_a_column_that_is_now_ignored(tmp_path, train, capsys):
    config = project(tmp_path, rows_with_a_rough_copy())
    train(config)
    gate = train(edit(config, columns={"ignore": ["quality"]}))["gate"]
    assert gate["refusals"][0].startswith("It is clearly worse than the current model")
    assert gate["warnings"] == ["Unlike model@v1, it does not need 'quality'."]
    workdir = ["--workdir", str(tmp_path / "work")]
    assert main(["models", "promote", "model", "v2", *workdir]) == 0
    assert "it does not need 'quality'" in capsys.readouterr().out
    assert main(["models", "rollback", "model", *workdir]) == 0
    assert "Unlike model@v2, it needs 'quality'" in capsys.readouterr().out


def test_a_log_without_a_column_of_the_current_model_is_refused(tmp_path, train, caplog):
    rows = rows_with_a_rough_copy()
    train(project(tmp_path, rows))
    (refusal,) = train(project(tmp_path, rows.drop(columns="quality")))["gate"]["refusals"]
    assert "could not be compared with model@v1. Today's log has no column 'quality'" in refusal
    assert "run `clickrank models promote model v2`" in caplog.text


def test_a_damaged_current_version_refuses_until_it_is_mended(tmp_path, train):
    config = project(tmp_path, graded_rows(), train={"refit": True})
    current = Path(train(config)["model"])
    edit(config, train={"rounds": 29})
    for name in ("queries.npz", "booster.ubj", "held_out/encoders/000.npz"):
        content = (current / name).read_bytes()
        (current / name).write_bytes(content[:50])
        (refusal,) = train(config)["gate"]["refusals"]
        assert f"compared with model@v1. {Path('v1', name)} is missing or damaged." in refusal
        (current / name).write_bytes(content)
    assert train(config)["gate"]["outcome"] == "promoted"


def test_a_model_with_too_few_test_queries_is_refused_for_that(tmp_path, train):
    (refusal,) = train(project(tmp_path, graded_rows(), split={"test": 0.02}))["gate"]["refusals"]
    assert refusal.startswith("It could not be checked: that takes 10 usable test queries")


def test_a_promotion_says_that_the_model_is_behind_a_baseline(tmp_path, train, caplog):
    rows = graded_rows().sort_values(["search", "grade"], ascending=False)
    rows["position"] = rows.groupby("search").cumcount() + 1
    sections = {"columns": GRADED | {"position": "position"}, "position": {"attention": [1] * 8}}
    gate = train(project(tmp_path, rows, **sections))["gate"]
    assert gate["outcome"] == "promoted"
    assert gate["warnings"][0].startswith("It is behind ")
    assert f"is now the current model. {gate['warnings'][0]}" in caplog.text


def test_real_data_replaces_the_demo_and_never_the_reverse(tmp_path, train):
    from flows.train import train as flow

    workdir = tmp_path / "work"
    Nights(workdir / "demo", searches=2_000)
    assert flow(None, str(workdir))["gate"]["outcome"] == "promoted"
    assert train(project(tmp_path, graded_rows(), name="shop"))["gate"]["outcome"] == "promoted"
    with pytest.raises(ClickrankError, match="holds a model of your own data"):
        flow(None, str(workdir))
    assert Registry(workdir, "shop").current().number == 2


def test_a_version_holds_no_path_of_this_machine(tmp_path, train):
    (tmp_path / "vectors.txt").write_text("i1 1 0\ni2 0 1\n")
    entry = {"encoder": "word_vectors", "columns": "item", "path": "vectors.txt"}
    config = project(tmp_path, graded_rows(), features=[entry], train={"refit": True})
    files = [path for path in Path(train(config)["model"]).rglob("*") if path.is_file()]
    assert any(b"vectors.txt" in f.read_bytes() for f in files if "held_out" in f.parts)
    assert [f.name for f in files if tmp_path.name.encode() in f.read_bytes()] == []


def test_a_few_crawler_searches_in_a_file_of_their_own_refuse_no_night(nights):
    nights.searches = 22
    crawled = nights.next(change=lambda rows: rows.assign(grade=1 * (rows["relevance"] == 0)))
    nights.searches = 700
    nights.next()
    with pipeline(nights.config) as stages:
        gate = run_gate(stages)
    assert gate.outcome == "promoted"
    assert any(crawled.name in warning for warning in gate.decision.warnings)
