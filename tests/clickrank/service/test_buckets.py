"""Replicas with workdirs of their own, whose registry and log are in a bucket."""

import gzip
import math
import time
from contextlib import contextmanager

import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.experiments.design import log_folders
from clickrank.gate import promotions
from clickrank.io.bucket import Bucket
from clickrank.model.history import read_history
from clickrank.model.registry import LOCATION, Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import roll_up
from clickrank.pipeline import release
from clickrank.service.buckets import check_buckets
from clickrank.service.settings import Settings
from clickrank.traffic import spool
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted, scores
from tests.clickrank.service.shops import ITEMS, QUERY, ids
from tests.helpers import TESTER, edit, eventually, labelled, pipeline, run_gate

HIDE = {"action": "hide", "items": {"id": ITEMS[0]}}


class Cloud:
    def __init__(self, s3, folder):
        self.s3, self.folder, self.log = s3, folder, f"{s3.url}/traffic"

    @contextmanager
    def replica(self, name, **flags):
        with in_process(self.folder / name, **{"log": self.log} | flags) as api:
            yield api

    def registry(self, name="operator"):
        return Registry(self.folder / name, "shop").pull()

    def logged(self):
        """All of the log's objects, as text."""
        keys = (key for key in self.s3.keys("traffic") if key.endswith(".jsonl.gz"))
        return b"".join(gzip.decompress(Bucket(self.log).read(key)) for key in keys).decode()


@pytest.fixture
def cloud(s3, tmp_path, tmp_path_factory, monkeypatch):
    """v1 is current there, and v2 is a copy of it."""
    local = shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity=True)
    monkeypatch.setenv(LOCATION, f"{s3.url}/models")
    monkeypatch.setattr(spool, "UPLOAD_SECONDS", 3_600)  # so that each test says when
    assert main(["models", "upload", "shop", "--workdir", str(local.workdir)]) == 0
    return Cloud(s3, tmp_path)


def shop_at(api, user="u7"):
    answer = posted(api, "/rank", query=QUERY | {"user_id": user}, items=ITEMS)
    click = {"search_id": answer["search_id"], "item_id": ids(answer)[1], "event": "click"}
    posted(api, "/events", **click, user_id=user)
    return answer


def upload(api):
    api.service.buckets.upload(is_last=True)


def test_what_is_steered_on_one_replica_holds_on_the_other_and_in_a_program(cloud, monkeypatch):
    monkeypatch.setattr("clickrank.ranking.ranker.PULL_SECONDS", 0)
    ranker = Ranker.load("shop", workdir=cloud.folder / "program")
    with cloud.replica("a") as a, cloud.replica("b") as b:
        assert not list((cloud.folder / "b").rglob("v2/booster.ubj"))
        assert a.put("/rules", json=[HIDE]).is_success
        assert b.put("/rules", json={"rules": [], "revision": 0}).status_code == 409
        assert ITEMS[0] not in ids(shop_at(b))
        ranked = ranker.rank(pd.DataFrame(QUERY | {"product_id": ITEMS}))
        assert set(ranked["product_id"]) == set(ITEMS[1:])

        posted(a, "/models/shop/promote", version="v2", by="Ops")
        eventually(lambda: b.get("/health").json()["model"] == "shop@v2")
        started = posted(b, "/experiments", arms=["v1", "v2"])
        eventually(lambda: shop_at(a)["experiment"] == started["id"])
        assert "Ops" in a.get("/console/models").text
    assert [entry.kind for entry in read_history(cloud.registry().folder)][-3:] == [
        "rules",
        "promotion",
        "experiment",
    ]


def test_without_the_bucket_a_replica_serves_on_and_a_new_one_waits(cloud):
    with cloud.replica("a") as a:
        cloud.s3.is_down = True
        eventually(lambda: "Cannot" in (a.get("/health").json()["problem"] or ""))
        assert a.get("/ready").json()["model"] == shop_at(a)["model"] == "shop@v1"
        assert a.put("/rules", json=[HIDE]).status_code == 503
        assert ITEMS[0] in ids(shop_at(a))
        assert cloud.s3.url in a.get("/console/models").text
        with cloud.replica("new") as new:
            assert new.get("/ready").status_code == 503
            cloud.s3.is_down = False
            assert eventually(lambda: new.get("/ready").json().get("model")) == "shop@v1"
    assert cloud.logged().count('"type":"answer"') == 2


def test_a_full_spool_refuses_events_until_the_bucket_has_taken_it(cloud):
    with cloud.replica("a", spool_mb=0.000_1) as api:
        cloud.s3.is_down = True
        posted(api, "/rank", query=QUERY, items=ITEMS)
        eventually(lambda: "spool is full" in (api.get("/health").json()["problem"] or ""))
        click = {"item_id": ITEMS[0], "event": "click", "user_id": "refused"}
        assert api.post("/events", json=click).status_code == 503
        assert api.get("/ready").json()["status"] == "degraded"
        assert posted(api, "/rank", query=QUERY, items=ITEMS)["model"] == "shop@v1"
        cloud.s3.is_down = False
        upload(api)
        eventually(lambda: api.post("/events", json=click | {"user_id": "kept"}).is_success)
    assert ("refused" in cloud.logged(), "kept" in cloud.logged()) == (False, True)


def test_each_search_is_rolled_up_once_by_any_machine_before_and_after_a_merge(cloud):
    def searches(machine):
        registry = cloud.registry(machine)
        roll_up(registry, log_folders(registry))
        return sum(day.summary.searches for day in Days(registry).contents.days.values())

    with cloud.replica("a") as a, cloud.replica("b") as b:
        for api in (a, b, a, b):
            answer = shop_at(api)
            upload(api)
        assert searches("monitor-1") == 4
        (stale,) = log_folders(cloud.registry("slow"))
        before = cloud.logged()
        a.service.recorder.bucket_log.tidy(before=math.inf, expiry=0)
        assert cloud.logged() == before
        assert not [key for key in cloud.s3.keys("traffic") if key[-21:-19].isdecimal()]
        assert len(list(read_log(stale))) == 8
        shop_at(a)
        upload(a)
        assert searches("monitor-2") == searches("monitor-1") == 5
        assert a.get(f"/searches/{answer['search_id']}").json()["model"] == "shop@v1"
        a.service.recorder.bucket_log.tidy(before=math.inf, expiry=math.inf)
        assert cloud.logged() == ""


def test_a_merge_that_was_killed_before_it_deleted_counts_nothing_twice(cloud, monkeypatch):
    with cloud.replica("a") as api:
        for _ in range(3):
            shop_at(api)
            upload(api)
        log = api.service.recorder.bucket_log
        log.refresh()
        with monkeypatch.context() as patch:
            patch.setattr(log.bucket, "delete", list)
            for name in log.files:
                log.store(log.folder / name)
    assert len(list(read_log(*log_folders(cloud.registry())))) == 6


def test_an_erased_user_leaves_the_bucket_also_if_their_records_arrive_later(cloud, capsys):
    with cloud.replica("a") as a, cloud.replica("late") as late:
        eventually(lambda: list((cloud.folder / "late").rglob(".last-upload")))
        for user in ("u7", "u8"):
            shop_at(a, user)
            shop_at(late, user)
        upload(a)
        assert a.delete("/users/u7").is_success
    assert cloud.logged().count('"u7"') == 2
    config = edit(shops.write(cloud.folder / "t"), data={"interactions": cloud.log})
    assert set(labelled(config)[0]["user_id"]) == {"u8"}

    before = cloud.registry().version("v1").path.joinpath("bundle.json").read_bytes()
    assert main(["scrub", "--log", cloud.log, "--workdir", str(config.parent / "work")]) == 0
    assert "Cleaned shop@v1" in capsys.readouterr().out
    assert (cloud.logged().count('"u7"'), cloud.logged().count('"u8"')) == (0, 4)
    assert cloud.registry().version("v1").path.joinpath("bundle.json").read_bytes() != before
    assert not list(config.parent.glob("work/buckets/*/training/*.gz"))


def test_a_new_replica_gets_the_snapshot_and_the_stock_that_the_store_has_lost(
    cloud, server, monkeypatch
):
    query = QUERY | {"user_id": "u8", "timestamp": time.time() + 300}

    def tried(api):
        return scores(posted(api, "/rank", query=query, items=ITEMS[1:], record=False))

    def shared():
        return cloud.s3.keys("traffic/_snapshots")

    monkeypatch.setattr("clickrank.activity.live.keeper.SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr("clickrank.activity.live.shared.SHARE_SECONDS", 0)
    with cloud.replica("a", store=server.url) as api:
        at_first = tried(api)
        for user in ("u7", "u8", "u9"):
            shop_at(api, user)
        (first,) = eventually(lambda: len(keys := shared()) == 1 and keys)
        assert api.delete("/users/u7").is_success
        eventually(lambda: [key.split("/")[2] != "0" for key in shared()] == [True])
        assert api.delete(f"/items/{ITEMS[0]}").is_success
        store = api.service.recorder.store()
        store.trim(store.status().last_position - 1, time.time())
        expected = tried(api)
        assert expected != pytest.approx(at_first, abs=1e-4)
    assert first not in shared()
    with cloud.replica("b", store=server.url) as api:
        assert tried(api) == pytest.approx(expected, abs=1e-4)
        assert api.get("/health").json()["problem"] is None
    server.kill()
    server.start()
    with cloud.replica("c", store=server.url) as api:
        assert ITEMS[0] not in ids(shop_at(api))


def test_a_training_is_judged_again_if_somebody_promotes_meanwhile(cloud, monkeypatch):
    rivals = []

    def findings(run, rival, *others, real=release.findings):
        if not rivals:
            operator = cloud.registry()
            promotions.promote(operator, operator.version("v2"), TESTER)
        rivals.append(rival.label)
        return real(run, rival, *others)

    monkeypatch.setattr(release, "findings", findings)
    with pipeline(shops.write(cloud.folder / "trainer")) as stages:
        assert run_gate(stages).outcome == "promoted"
    assert rivals == ["v1", "v2"]
    registry = cloud.registry("fresh")
    assert registry.pointer().history == [1, 2, 3]
    promotions.roll_back(registry, TESTER)
    registry.prune(keep=1)
    assert cloud.registry("later").version("v3").path.joinpath("booster.ubj").exists()


def test_a_start_refuses_a_careless_bucket_and_says_what_is_not_shared(cloud):
    def settings(name):
        return Settings(model="shop", workdir=str(cloud.folder / name), log=cloud.log)

    assert "activity and live catalog are its own" in check_buckets(settings("a"))[0]
    cloud.s3.ignores_conditions = True
    with pytest.raises(ClickrankError, match="ignores conditional writes"):
        check_buckets(settings("b"))


def test_commands_take_the_registry_and_refuse_a_bucket_as_their_workdir(
    cloud, monkeypatch, capsys
):
    monkeypatch.delenv(LOCATION)
    monkeypatch.chdir(cloud.folder)
    assert main(["models", "--workdir", "s3://shop/work"]) == 1
    assert "--registry" in capsys.readouterr().err
    assert main(["models", "promote", "shop", "v2", "--registry", f"{cloud.s3.url}/models"]) == 0
    assert cloud.registry().current().label == "v2"
    assert main(["models", "upload", "shop", "--workdir", "work"]) == 1
    assert "already has shop" in capsys.readouterr().err
    assert not list(cloud.folder.glob("s3*"))
