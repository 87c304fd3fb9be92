"""What release 9146fbb left on disk, opened as a user would. `make_release.py` wrote it."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.config import load_config
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import edit, graded_rows, labelled, pipeline, project, run_gate

RELEASE = Path(__file__).with_name("release-9146fbb")
ANSWERS = json.loads((RELEASE / "answers.json").read_text())


@pytest.fixture
def workdir(tmp_path):
    folder = shutil.copytree(RELEASE, tmp_path / "work")
    for packed in list(folder.rglob("*.snapshot.gz")):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    return folder


@pytest.fixture
def answer_of(workdir, capsys):
    def run(*arguments):
        paths = ["--workdir", str(workdir), "--log", str(workdir / "log")]
        assert main([*arguments, *paths, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("name", ["plain", "valued", "shop"])
def test_a_bundle_gives_its_scores_and_its_version_is_listed(name, tmp_path, capsys):
    shutil.copytree(RELEASE / "models" / name, tmp_path / "models" / name)
    rows = pd.read_parquet(RELEASE / f"{name}.parquet")
    ranker = Ranker.load(name, workdir=tmp_path)
    np.testing.assert_allclose(ranker.score(rows.drop(columns="score")), rows["score"], atol=1e-6)
    assert load_config(RELEASE / f"{name}.toml").name == name

    lineage = json.loads((tmp_path / "models" / name / "v1" / "lineage.json").read_text())
    figure = f"{lineage['metrics'][lineage['fair_metric']]:.3f}"
    for action in (["list", name], ["compare", name, "v1", "v1"]):
        assert main(["models", *action, "--workdir", str(tmp_path)]) == 0
        assert figure in capsys.readouterr().out


def test_the_gate_compares_a_new_model_with_the_stored_one(workdir):
    config = project(workdir.parent, graded_rows(400), name="plain")
    with pipeline(config) as stages:
        released = run_gate(stages)
    assert (str(released.version), released.outcome) == ("plain@v2", "promoted")
    assert any("Against the current model" in str(note) for note in released.decision.notes)


@pytest.mark.parametrize("has_snapshots", [True, False])
def test_the_service_gives_its_answers(workdir, has_snapshots):
    """They depend on the rules, the changed items, the visitors' events and their arms."""
    if not has_snapshots:
        shutil.rmtree(workdir / "store" / "shop.snapshots")
    deleted = {"items": ["00002"]}
    with in_process(workdir, log=str(workdir / "log")) as api:
        assert not posted(api, "/rank", **ANSWERS["requests"][0] | deleted, record=False)["items"]
        # That release ranked a deleted item without its values, and called it unknown.
        emptied = dict.fromkeys(api.service.model.catalog.attributes)
        posted(api, "/items", items=[emptied | {"id": "00002"}])
        for request, expected in zip(ANSWERS["requests"], ANSWERS["rankings"], strict=True):
            answer = posted(api, "/rank", **request, record=False)
            assert list(scores(answer)) == list(scores(expected))
            assert scores(answer) == pytest.approx(scores(expected), abs=1e-4)
            for key in ("model", "experiment", "arms", "warnings"):
                assert answer[key] == expected[key]
            assert set(answer["unknown"]) == set(expected["unknown"]) - {"00002"}
        assert api.get("/rules").json() == ANSWERS["rules"]
        assert len(api.get("/rules?revision=1").json()["rules"]) == 1
        health = api.get("/health").json()
        assert (health["status"], health["notes"]) == ("ok", [])


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("interleaving", ["searches", "visitors", "wins", "losses", "ties", "clicks", "lift"]),
        ("split", ["visitors", "searches", "metrics", "sample_ratio"]),
    ],
)
def test_an_experiment_has_its_figures(answer_of, kind, keys):
    expected = ANSWERS[kind]
    report = answer_of("experiment", "report", "shop", "--id", expected["id"])
    assert {key: report[key] for key in keys} == {key: expected[key] for key in keys}


@pytest.mark.parametrize("expected", ANSWERS["searches"], ids=["interleaved", "split"])
def test_a_past_search_is_explained_alike(answer_of, workdir, expected):
    def outline(search):
        keys = ("id", "position", "engine_rank", "rules", "events")
        items = [
            [*(item[key] for key in keys), [reason["column"] for reason in item["reasons"]]]
            for item in search["items"]
        ]
        return items, [search[key] for key in ("model", "query", "experiment", "hidden")]

    # That release explained a removed item by the values that it no longer had.
    for path in (workdir / "log").iterdir():
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if '"is_removal":true' not in line))
    search = answer_of("explain", expected["search_id"], "--model", "shop")
    assert outline(search) == outline(expected)


def test_the_roll_up_outlives_the_log(workdir):
    for path in (workdir / "log").iterdir():
        path.unlink()
    with in_process(workdir, log=str(workdir / "log")) as api:
        for expected in ANSWERS["searches"]:
            items = api.get(f"/searches/{expected['search_id']}").json()["items"]
            assert [item["id"] for item in items] == [item["id"] for item in expected["items"]]


def test_the_monitor_counts_nothing_twice(answer_of, workdir, prefect_url):
    answer_of("monitor", "--model", "shop")
    contents = json.loads((workdir / "monitor" / "shop" / "contents.json").read_text())
    (day,) = contents["days"].values()
    sums = [day["summary"][key] for key in ("searches", "clicked", "visitors", "buyers", "revenue")]
    assert sums == [30, 30, 30, 10, 250]


def test_the_log_can_be_trained_on(workdir):
    data = {"interactions": "log", "format": "clickrank"}
    roles = {"query": ["keywords", "device"], "item": "product_id", "user": "user_id"}
    rows, _ = labelled(edit(workdir / "next.toml", data=data, columns=roles))
    counts = rows["__grade"].value_counts().sort_index()
    assert counts.tolist() == [30 * 7, 20, 10]
