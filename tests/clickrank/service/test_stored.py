"""Stores and logs that a release's service wrote for a stored bundle, and its next answers."""

import json
import shutil

import pandas as pd
import pytest
from filelock import FileLock

from clickrank import Ranker
from clickrank.activity.live.shared import SharedSnapshots
from clickrank.activity.live.snapshots import Snapshots, read_header
from clickrank.data.reference import Reference
from clickrank.experiments.design import log_folders, log_locations, running_experiment
from clickrank.io.bucket import Bucket
from clickrank.model.history import read_history
from clickrank.model.registry import LOCATION, Registry
from clickrank.model.services import why_unloadable
from clickrank.monitoring.days import Days
from clickrank.monitoring.findings import Drift
from clickrank.monitoring.searches import find_searches, query_lists
from clickrank.monitoring.trainings import about_training
from clickrank.monitoring.watch import check_watch
from clickrank.ranking.files import score_file
from clickrank.rules.revisions import RuleHistory
from clickrank.service.logouts import has_logged_out
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted, scores
from tests.clickrank.service.test_additions import search
from tests.helpers import ROOT, TESTER, edit, labelled

STORED = ROOT / "tests" / "stored"
ANSWERS = json.loads((STORED / "service-1" / "answers.json").read_text())


def test_the_store_gives_the_answers_that_it_gave(tmp_path):
    shutil.copytree(STORED / "format-2" / "models", tmp_path / "models")
    shutil.copytree(STORED / "service-1" / "store", tmp_path / "store")
    with in_process(tmp_path, model="stored") as api:
        for answer in ANSWERS:
            found = scores(posted(api, "/rank", **answer["request"]))
            assert found == pytest.approx(answer["scores"], abs=1e-4)


def test_the_log_gives_them_too(tmp_path):
    request, expected = ANSWERS[0].values()  # of a user who was not erased
    rows = pd.DataFrame(request["items"]).rename(columns={"id": "product_id"})
    rows.assign(**request["query"]).to_parquet(tmp_path / "in.parquet")
    files = [str(tmp_path / name) for name in ("in.parquet", "out.parquet")]
    ranker = Ranker.load("stored", workdir=STORED / "format-2")
    score_file(ranker, *files, activity=[str(STORED / "service-1" / "log")])
    found = pd.read_parquet(files[1]).set_index("product_id")["score"].to_dict()
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_workdir_with_an_objective_rules_and_changed_items_gives_its_answers(tmp_path):
    shutil.copytree(STORED / "business-1", tmp_path, dirs_exist_ok=True)
    with in_process(tmp_path, log=str(tmp_path / "log")) as api:
        for answer in json.loads((tmp_path / "answers.json").read_text()):
            found = scores(posted(api, "/rank", **answer["request"], record=False))
            assert list(found) == list(scores(answer))
            assert found == pytest.approx(scores(answer), abs=1e-4)


def test_its_log_gives_the_split_and_the_changed_price(tmp_path, capsys):
    stored = STORED / "business-1"
    paths = "--workdir", str(stored), "--log", str(stored / "log")
    assert main(["experiment", "report", "shop", "--json", *paths]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (sum(report["visitors"]), report["metrics"]["revenue"]["means"]) == (6, [500, 500])
    rows, _ = labelled(edit(tmp_path / "config.toml", data={"interactions": str(stored / "log")}))
    assert (len(rows), rows["price"][rows["__grade"] > 0].tolist()) == (42, [500] * 6)


def test_a_watch_with_its_log_a_history_a_draft_and_its_experiment_open(tmp_path):
    shutil.copytree(STORED / "watch-1", tmp_path, dirs_exist_ok=True)
    registry = Registry(tmp_path, "shop")
    for label in ("v1", "v2"):
        shutil.copytree(STORED / "business-1" / "models" / "shop" / "v1", registry.folder / label)
    pointer = registry.pointer()
    assert pointer.roles == {1: "trusted", 2: "current"}
    kinds = [entry.kind for entry in read_history(registry.folder)]
    assert kinds == ["promotion", "promotion", "rules", "experiment"]
    draft = RuleHistory(registry).revision(1)
    assert draft.is_draft
    assert running_experiment(registry).rules == {"v2:rules-1": draft.as_json()["rules"]}

    answers = [record for record in read_log(tmp_path / "log") if record.type == "answer"]
    assert answers[0].requested() == (["00000", "00001", "00002"], {"price": [10, 11, 12]})
    n_watched = sum(answer.watch == pointer.watch.id for answer in answers)
    assert check_watch(registry, [tmp_path / "log"]).visitors == n_watched > 0

    service = registry.folder / "services" / "running.json"
    with FileLock(service.with_suffix(".lock")):
        shutil.copy(tmp_path / "service.json", service)
        assert why_unloadable(registry, registry.current().path) is None
        assert service.exists()


def test_a_model_of_orders_and_its_rules_give_their_answers(tmp_path):
    shutil.copytree(STORED / "orders-1", tmp_path, dirs_exist_ok=True)
    with in_process(tmp_path) as api:
        for answer in json.loads((tmp_path / "answers.json").read_text()):
            found = scores(posted(api, "/recommend", **answer["request"], record=False))
            assert found == pytest.approx(scores(answer), abs=1e-4)
            assert found


def test_a_model_with_lessons_adds_its_items_and_its_roll_up_has_the_misses(tmp_path):
    shutil.copytree(STORED / "lessons-1", tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "answers.json").read_text())
    missed = query_lists(Days(Registry(tmp_path, "shop"))).missed.set_index("words")["added"]
    logged = {answer.query["keywords"]: answer for answer in read_log(tmp_path / "log")}
    with in_process(tmp_path) as api:
        for text, items in stored.items():
            found = scores(search(api, text, add=3, record=False))
            assert found == pytest.approx(scores({"items": items}), abs=1e-4)
            assert set(found) == set(missed[text]) == set(logged[text].added)
    assert list(map(len, stored.values())) == [2, 3, 0]


def test_a_recommenders_workdir_gives_its_answers_its_past_and_its_sums(tmp_path):
    shutil.copytree(STORED / "recommender-1", tmp_path, dirs_exist_ok=True)
    registry = Registry(tmp_path, "shop")
    assert Reference.load(registry.current().path).columns["price"].quantiles
    (day,) = Days(registry).contents.days.values()
    assert (day.summary.searches, day.summary.revenue) == (3, 30)
    past = find_searches(Days(registry), "a", 1)[0].pages[0]
    with in_process(tmp_path, log=str(tmp_path / "log")) as api:
        for answer in json.loads((tmp_path / "answers.json").read_text()):
            found = scores(posted(api, "/recommend", **answer["request"], record=False))
            assert found == pytest.approx(scores(answer), abs=1e-4)
        assert [
            item["id"] for item in api.get(f"/searches/{past.search_id}").json()["items"]
        ] == past.items


def test_the_consoles_files_give_their_sums_findings_rules_and_logouts(tmp_path):
    shutil.copytree(STORED / "console-1", tmp_path, dirs_exist_ok=True)
    registry = Registry(tmp_path, "shop")
    (day,) = Days(registry).contents.days.values()
    assert day.summary.currencies == {"EUR": (2, 20), "USD": (1, 10)}
    assert day.summary.fired == {3: {"hide 1": 3}}
    assert find_searches(Days(registry), "2", 1)[0].events == {"a": ["click", "purchase"]}
    assert Drift.stored(registry).findings == list(about_training(registry)) != []
    assert has_logged_out(registry, "a cookie")
    assert not RuleHistory(registry).restore(None, TESTER, 3).rules


def test_a_stored_bucket_gives_its_model_rules_log_and_snapshot(s3, server, tmp_path, monkeypatch):
    stored, log = Bucket(f"file://{STORED / 'bucket-1'}"), f"{s3.url}/traffic"
    for key, *_ in stored.objects():
        Bucket(s3.url).write(key, stored.read(key))
    monkeypatch.setenv(LOCATION, f"{s3.url}/models")
    with in_process(tmp_path, model="stored", log=log) as api:
        request = ANSWERS[0]["request"] | {"record": False}
        shown = scores(posted(api, "/rank", **request)).keys()
        assert shown == ANSWERS[0]["scores"].keys() - {"00001"}
        listed = api.get("/console/searches").text
        assert ["u1" in listed, "u2" in listed, "u3" in listed] == [False, True, True]
    registry = Registry(tmp_path, "stored").pull()
    assert log_locations(registry) == ["s3://shop/traffic", log]
    assert len(list(read_log(*log_folders(registry, log)))) == 3

    (name,) = Bucket(log).folders("_snapshots")
    local = Snapshots(tmp_path / f"{name}.snapshots")
    (key,) = s3.keys("traffic/_snapshots")
    SharedSnapshots(Bucket(log), local, "any").fetch(key.rpartition("/")[2].split("-")[1])
    assert read_header(local.path(*local.names())).progress.position > 0
