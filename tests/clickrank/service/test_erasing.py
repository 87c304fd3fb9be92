"""An erased user stays erased."""

import errno
import gzip
import json
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.config.formats import ERASURES
from clickrank.data.erased import ERASED
from clickrank.experiments.design import start_experiment
from clickrank.model.cleaning import clean_bundle
from clickrank.model.registry import Registry
from clickrank.monitoring.readings import result_of
from clickrank.service.console import history
from clickrank.service.models.versions import digest_of
from clickrank.traffic.erasures import key_of, read_erasures
from clickrank.traffic.log import read_log, tidy_log
from clickrank.util.files import exchange
from flows.cli.main import main
from tests.clickrank.io.served import answer, event, served, simulated, write
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import TESTER, edit, pipeline

RECORDS = list(simulated(300))
HERS = {r.search_id for r in RECORDS if r.type == "answer" and r.query["user_id"] == "u7"}


def is_hers(record):
    return (record.search_id if record.type == "answer" else record.events[0]["search_id"]) in HERS


def erase(folder, user="u7"):
    with in_process(folder / "service", log=str(folder / "log")) as api:
        assert api.delete(f"/users/{user}?column=user_id").is_success


def test_training_is_as_if_she_had_never_come(tmp_path):
    config = served(tmp_path / "all", RECORDS, activity={})
    with pipeline(config) as stages:
        before = Ranker.load(stages.publish().path).bundle.activity.history.events
    erase(tmp_path / "all")
    with pipeline(config) as stages:
        erased = Ranker.load(stages.publish().path).bundle
        assert stages.label().filtered[ERASED] == (before["user"] == key_of("u7")).sum() > 20
        assert stages.run().labelled.left_out_files == {}
    others = [record for record in RECORDS if not is_hers(record)]
    with pipeline(served(tmp_path / "others", others, activity={})) as stages:
        never = Ranker.load(stages.publish().path).bundle
    assert erased.booster.save_raw() == never.booster.save_raw()
    np.testing.assert_array_equal(erased.activity.history.ids, never.activity.history.ids)


def test_what_she_does_afterwards_counts(tmp_path):
    config = served(tmp_path, RECORDS)
    erase(tmp_path)
    query = {"user_id": "u7", "keyword": "k1", "timestamp": RECORDS[0].time, "search_id": "back"}
    with in_process(tmp_path / "service", log=str(tmp_path / "log")) as api:
        posted(api, "/rank", query=query, items=["i1", "i2"])
    with pipeline(config) as stages:
        rows = pd.read_parquet(stages.label().path)
    assert set(rows.loc[rows["user_id"] == "u7", "search_id"]) == {"back"}


def test_a_store_that_was_lost_learns_of_her_from_the_log(visits, workdir, tmp_path):
    user = visits.events[visits.events["timestamp"] < visits.cut]["user_id"].iloc[-1]
    hers, strangers = (visits.request(user_id=u) | {"record": False} for u in (user, "new"))
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        before = scores(posted(api, "/rank", **hers))
        api.delete(f"/users/{user}")
        after = scores(posted(api, "/rank", **hers))
    shutil.rmtree(workdir / "store")
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        assert scores(posted(api, "/rank", **hers)) == after != before
        assert posted(api, "/rank", **strangers)["warnings"] == []
    assert user.encode() not in (tmp_path / "log" / ERASURES).read_bytes().replace(
        b'"user_id"', b""
    )


def test_an_erasure_that_only_the_store_has_reaches_the_log(workdir, tmp_path):
    with in_process(workdir) as api:
        api.delete("/users/u7")
    with in_process(workdir, log=str(tmp_path / "log")):
        assert [user.number for user in read_erasures(tmp_path / "log")] == [key_of("u7")]


def test_scrub_rewrites_plain_and_compressed_files(tmp_path, capsys):
    log = tmp_path / "log"
    clicks = write(log, [record for record in RECORDS if record.type == "events"])
    clicks.rename(log / f"20200101T00{clicks.name[11:]}")
    tidy_log(log)
    write(log, [record for record in RECORDS if record.type == "answer"])
    erase(tmp_path)
    assert main(["scrub", "--log", str(log)]) == 0
    assert f"removed: {sum(map(is_hers, RECORDS))}, in 2 files" in capsys.readouterr().out
    others = sorted((r for r in RECORDS if not is_hers(r)), key=lambda r: r.type == "answer")
    assert list(read_log(log)) == others
    assert b"search_id" in gzip.decompress(next(log.glob("*.gz")).read_bytes())
    assert main(["scrub", "--log", str(log)]) == 0
    assert "removed: 0," in capsys.readouterr().out


def search(api, **query):
    return posted(api, "/rank", query=query, items=["i1", "i2"])["search_id"]


def statuses(api, ids):
    return [api.get(f"/searches/{id}").status_code for id in ids]


def fill_disk(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    monkeypatch.setattr(Path, "write_text", refuse)


@pytest.mark.parametrize("trouble", [None, "a full disk", "much to roll up"])
def test_she_leaves_the_console_at_once_with_what_preceded_her_login(
    tmp_path, monkeypatch, trouble
):
    with in_process(tmp_path, log=str(tmp_path / "log")) as api:
        ids = [
            search(api, q="secret before", session_id="s"),
            search(api, q="secret after", session_id="s", customer="ann"),
            search(api, q="public", session_id="t"),
        ]
        assert statuses(api, ids) == [200, 200, 200]
        assert api.delete("/users/ann?column=customer").json() == {"records": 2}
        if trouble == "a full disk":
            fill_disk(monkeypatch)
        elif trouble:
            monkeypatch.setattr(history, "INLINE_BYTES", -1)
            monkeypatch.setattr(history.History, "_start_job", lambda _: None)
        assert statuses(api, ids) == [404, 404, 200]
        page = api.get("/console/searches").text
        assert ("secret" in page, "public" in page) == (False, True)


def test_the_console_shows_the_newest_search_on_a_full_disk(tmp_path, monkeypatch):
    with in_process(tmp_path, log=str(tmp_path / "log")) as api:
        id = search(api, q="lamps")
        fill_disk(monkeypatch)
        assert api.get(f"/searches/{id}").json()["query"] == {"q": "lamps"}
        pages = "/", "/console/searches", "/console/try", "/console/experiments"
        assert [api.get(page).status_code for page in pages] == [200] * 4


@pytest.mark.parametrize("login", [{"session_id": "s"}, {"search_id": "second"}])
def test_training_and_scrub_find_her_session_and_her_usual_name(tmp_path, login):
    others = [
        r.model_copy(update={"query": {"customer": "bob", "session_id": r.search_id}})
        if r.type == "answer"
        else r
        for r in RECORDS
    ]
    hers = [
        answer("first", query={"session_id": "s"}),
        event("first"),
        answer("second", second=10, query={"session_id": "s"}),
        event(None, second=20, user_id="ann", **login),
    ]
    config = served(tmp_path, [*hers, *others])
    edit(config, columns={"user": "customer", "session": "session_id"})
    with in_process(tmp_path / "service", log=str(tmp_path / "log")) as api:
        api.delete("/users/ann?column=customer").raise_for_status()
    with pipeline(config) as stages:
        assert stages.label().filtered[ERASED] == 3 + 1 + 3 + 1
        assert "user_id" not in stages.label().candidates
    assert main(["scrub", "--log", str(tmp_path / "log")]) == 0
    assert list(read_log(tmp_path / "log")) == others


def test_an_experiment_does_not_count_her(workdir, visits, tmp_path):
    experiment = start_experiment(Registry(workdir, "shop"), "engine", "v1", TESTER, 0.5)
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        posted(api, "/rank", **visits.request(user_id=None, session_id="s"))
        posted(api, "/rank", **visits.request(user_id="ann", session_id="s"))
        posted(api, "/rank", **visits.request(user_id="bob"))
        assert sum(result_of(experiment, [tmp_path / "log"])[0]["visitors"]) == 2
        api.delete("/users/ann").raise_for_status()
        assert sum(result_of(experiment, [tmp_path / "log"])[0]["visitors"]) == 1


def test_a_clock_that_steps_back_undoes_no_erasure(tmp_path, monkeypatch):
    log = tmp_path / "log"
    with in_process(tmp_path, log=str(log)) as api:
        ids = [search(api, user_id=user) for user in ("ann", "bob", "eve")]
        api.delete("/users/ann?column=user_id").raise_for_status()
        assert statuses(api, ids) == [404, 200, 200]
        earlier = (datetime.now(UTC) - timedelta(hours=3)).timestamp()
        monkeypatch.setattr(time, "time", lambda: earlier)
        before = api.service.recorder.store().erasures()
        for user in ("ann", "bob"):
            api.delete(f"/users/{user}?column=user_id").raise_for_status()
        assert statuses(api, ids) == [404, 404, 200]
        assert api.service.recorder.store().erasures().items() > before.items()
    assert main(["scrub", "--log", str(log)]) == 0
    assert [record.search_id for record in read_log(log)] == ids[2:]


def test_her_session_is_forgotten_by_the_live_state(visits, workdir):
    hers, strangers = (visits.request(session_id=s) | {"record": False} for s in ("s", "other"))
    with in_process(workdir) as api:
        usual = scores(posted(api, "/rank", **strangers))
        login = visits.view(user_id="ann", session_id="s", timestamp=visits.time(40))
        posted(api, "/events", events=[login, visits.view("00003", user_id=None, session_id="s")])
        api.delete("/users/ann").raise_for_status()
        assert scores(posted(api, "/rank", **hers)) == scores(posted(api, "/rank", **strangers))
        assert scores(posted(api, "/rank", **hers)).keys() == usual.keys()


def test_scrub_cleans_each_version_and_keeps_the_scores_of_others(tmp_path, train):
    config = served(tmp_path, RECORDS, activity={}, gate={"enabled": False})
    users = pd.DataFrame({"user_id": [f"u{n}" for n in range(50)], "age": range(50)})
    users.to_csv(tmp_path / "users.csv", index=False)
    edit(config, data={"users": "users.csv"}, train={"rounds": 40, "refit": True})
    version = Path(train(config)["model"])
    work = version.parents[2]
    flags = {"model": version.parent.name, "log": str(tmp_path / "log")}

    def ranked(api, user):
        query = {"keyword": "k1", "user_id": user, "timestamp": RECORDS[-1].time}
        items = [{"id": f"i{n}", "stars": 0.5} for n in range(320)]
        return scores(posted(api, "/rank", query=query, items=items, record=False))

    def crosses(folder):
        links = Ranker.load(folder).bundle.chain.links
        return sum(len(k.encoder.state_[0]["keys"]) for k in links if "user_id" in k.step.columns)

    with in_process(work, **flags) as api:
        hers = ranked(api, "u7")
        api.delete("/users/u7").raise_for_status()
        assert hers != ranked(api, "u7") == ranked(api, "stranger")
        others = ranked(api, "u8")
        digest, n_crosses = digest_of(version), crosses(version)
        arguments = ["scrub", "--log", flags["log"], "--workdir", str(work)]
        assert main(arguments) == 0
        api.service.refresh()
        assert api.get("/health").json()["digest"] == digest_of(version) != digest
        assert ranked(api, "u8") == pytest.approx(others)
    shown = {item for r in RECORDS if r.type == "answer" and is_hers(r) for item in r.items}
    assert n_crosses - crosses(version) == len(shown)
    for folder in (version, version / "held_out"):
        bundle = Ranker.load(folder).bundle
        assert key_of("u7") not in bundle.activity.history.events["user"]
        assert set(bundle.catalogs["users"].table["age"].to_pylist()) == set(range(50)) - {7}
    assert not [path for path in work.glob("cache/*-*") if path.is_dir()]
    digest = digest_of(version)
    assert (main(arguments), digest_of(version)) == (0, digest)


@pytest.mark.parametrize("cleaner", ["scrub", "service"])
def test_the_draft_of_a_killed_scrub_is_removed(tmp_path, cleaner):
    path = write(tmp_path / "log", RECORDS[:3])
    for name in (path.name, f"2020{path.name[4:]}.gz"):
        shutil.copy(path, path.with_name(f".0123abcd.{name}"))
    if cleaner == "scrub":
        assert main(["scrub", "--log", str(path.parent)]) == 0
    else:
        tidy_log(path.parent)
    assert list(path.parent.iterdir()) == [path]


def test_an_exchange_of_folders_that_was_killed_is_mended(tmp_path):
    registry = Registry(tmp_path, "shop")
    for name in (".v1.aside", ".draft", "v2"):
        (registry.folder / name / name).mkdir(parents=True)
    exchange(registry.folder / ".draft", registry.folder / "v2")
    registry.remove_drafts()
    left = sorted(str(path.relative_to(registry.folder)) for path in registry.folder.glob("*/*"))
    assert left == ["v1/.v1.aside", "v2/.draft"]


def test_her_set_aside_messages_are_overwritten(tmp_path):
    path = tmp_path / "store" / "shop.set-aside.jsonl.1"
    path.parent.mkdir()
    values = ['{"user_id": "u77"}', '{"user_id": "u7", "cut', "web\tu7\tclick"]
    path.write_text("".join(json.dumps({"topic": "t", "value": v}) + "\n" for v in values))
    with in_process(tmp_path, log=str(tmp_path / "log")) as api:
        api.delete("/users/u7?column=user_id").raise_for_status()
    left = [json.loads(line).get("value") for line in path.read_text().splitlines()]
    assert left == [values[0], None, None]


@pytest.mark.parametrize("stored", ["format-2", "format-4", "release-9146fbb", "recommender-1"])
def test_a_bundle_of_an_earlier_release_is_cleaned(tmp_path, stored):
    models = (Path(__file__).parents[2] / "stored" / stored).glob("models/*/v1/activity")
    folder = shutil.copytree(min(models).parent, tmp_path / "v1")
    before = Ranker.load(folder).bundle.activity.history.events["user"]
    assert clean_bundle(folder, {int(before.max()): np.inf}, {})
    after = Ranker.load(folder).bundle.activity.history.events["user"]
    assert sorted(after[after > 0]) == sorted(before[(before > 0) & (before < before.max())])


def test_a_vendors_event_is_not_linked_to_her_afterwards(tmp_path):
    def click(api, **ids):
        sent = {"type": "track", "event": "Product Clicked", "anonymousId": "phone"} | ids
        sent |= {"timestamp": datetime.now(UTC).isoformat(), "properties": {"product_id": "i1"}}
        posted(api, "/events", events=[sent])
        return list(read_log(tmp_path / "log"))[-1].events[0]["user_id"]

    with in_process(tmp_path, log=str(tmp_path / "log")) as api:
        assert [click(api, userId="ann"), click(api)] == ["ann", "ann"]
        api.delete("/users/ann?column=user_id").raise_for_status()
        assert click(api) == "phone"
