"""An item that is gone stays gone."""

import shutil
import time
from datetime import UTC, datetime

import pandas as pd
import pytest
import redis

from clickrank import InputWarning, Ranker
from clickrank.catalog.backup import FILE as BACKUP
from clickrank.catalog.changes import Changes, rows_of
from clickrank.model.registry import Registry
from clickrank.ranking.query import Candidates
from clickrank.service.answers import late_answer
from clickrank.traffic.log import read_log
from clickrank.traffic.records import ItemChange, ItemChanges
from clickrank.traffic.store import open_store
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import CATALOG, ITEMS, QUERY, ids
from tests.helpers import ROOT, edit, eventually, pipeline, promote, roll_back, run_gate

SOLD_OUT = [{"action": "hide", "items": {"in_stock": 0}}]
FRAME = pd.DataFrame(QUERY | {"product_id": ITEMS})
A, B, C = ITEMS[:3]


def absent(api, **more):
    return set(ITEMS) - set(ids(posted(api, "/rank", query=QUERY, items=ITEMS, **more)))


def absent_for(ranker):
    return set(ITEMS) - set(ranker.rank(FRAME)["product_id"])


def sold_out(*items):
    return CATALOG.assign(in_stock=1 - CATALOG["product_id"].isin(items))


def released(config, catalog):
    time.sleep(0.02)
    if "updated" in config.read_text():
        catalog = catalog.assign(updated=pd.Timestamp("2020-01-01", tz="UTC"))
    catalog.to_parquet(config.with_name("catalog.parquet"))
    with pipeline(config) as stages:
        return run_gate(stages)


def changed(id, seconds, **values):
    when = datetime.fromtimestamp(seconds, UTC).isoformat()
    return ItemChanges(time=when, items=[ItemChange(id=id, values=values)])


def test_a_deleted_item_is_in_no_answer_and_comes_back_with_its_values(stocked, tmp_path):
    ranker = Ranker.load("shop", workdir=stocked.workdir)
    with in_process(stocked.workdir, log=str(tmp_path / "log")) as api:
        first = posted(api, "/rank", query=QUERY, items=ITEMS, limit=10)
        gone = min(set(ITEMS) - set(ids(first)))
        posted(api, "/items", items=[{"id": gone, "in_stock": 0}])
        api.delete(f"/items/{gone}")
        pin = [{"action": "pin", "position": 1, "items": {"id": gone}}]
        assert absent(api) == absent(api, rules=pin) == absent_for(ranker) == {gone}
        query = QUERY | {"search_id": first["search_id"]}
        second = posted(api, "/rank", query=query, items=ITEMS, limit=10, offset=10)
        assert set(ITEMS) - {*ids(first), *ids(second)} == {gone}
        query = api.service.query(QUERY)
        late, _ = late_answer(query, Candidates.of(ITEMS), api.service.live(query, is_late=True))
        assert set(ITEMS) - set(ids(late)) == {gone}
        assert ids(posted(api, "/rank", query=QUERY, items=[gone])) == []

        posted(api, "/items", items=[{"id": gone, "price": 5}])
        assert (absent(api), absent(api, rules=SOLD_OUT)) == (set(), {gone})
    hidden = [record.hidden for record in read_log(tmp_path / "log") if record.type == "answer"]
    assert hidden[1] == {"(deleted)": [gone]}


@pytest.mark.parametrize("is_dated", [False, True])
def test_only_a_catalog_that_lacked_a_deleted_item_brings_it_back(tmp_path, is_dated):
    config = edit(shops.write(tmp_path), columns={"changed": "updated"} if is_dated else {})
    released(config, sold_out(C))
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        edit(config, data={"interactions": ["logs", "traffic"]})
        api.put("/rules", json=SOLD_OUT)
        posted(api, "/items", items=[{"id": id, "price": 5} for id in (A, B, C)])
        for id in (A, B):
            api.delete(f"/items/{id}")
        released(config, CATALOG[~CATALOG["product_id"].isin([B, C])])
        api.service.refresh()
        assert absent(api) == {A, B, C}  # an item that the files have dropped keeps its values
        released(config, sold_out(C))
        api.service.refresh()
        assert absent(api) == {A, C}
        api.delete(f"/items/{B}")
        released(config, CATALOG)
        api.service.refresh()
        assert absent(api) == {A, B}


def test_rules_go_by_the_newest_sound_catalog(tmp_path):
    config = shops.write(tmp_path)
    registry = Registry(tmp_path / "work", "shop")
    released(config, sold_out(A))
    ranker = Ranker.load("shop@v1", workdir=registry.workdir)
    with in_process(registry.workdir) as api:

        def hidden():
            api.service.refresh()
            assert absent(api) == absent_for(ranker)
            return absent(api)

        api.put("/rules", json=SOLD_OUT)
        released(config, sold_out(B))
        roll_back(registry)
        assert (hidden(), api.get("/health").json()["model"]) == ({B}, "shop@v1")

        edit(config, gate={"enabled": True})
        faults = {
            "has 30 items, and lacks 130 of the 160": sold_out(C)[:30],
            "has lost the column 'in_stock'": CATALOG.drop(columns="in_stock"),
            "has lost the column": CATALOG.assign(in_stock=None),
        }
        for words, catalog in faults.items():
            release = released(config, catalog)
            assert release.outcome == "refused"
            assert f"catalog.parquet {words}" in release.decision.refusals[0]
            assert release.decision.files_at_fault == [str(tmp_path / "catalog.parquet")]
            assert hidden() == {B}

        promote(registry, "v3")
        assert hidden() == {C}
        roll_back(registry)
        assert hidden() == {B}

        (registry.folder / "catalog.parquet").write_bytes(b"PAR1")
        api.service.refresh()
        assert "catalog.parquet is damaged" in api.get("/health").json()["problem"]
        with pytest.warns(InputWarning, match="earlier catalog"):
            assert absent(api) == absent_for(ranker) == {B}


@pytest.mark.parametrize("lost", ["nothing more", "the log's files", "the backup"])
def test_changes_are_restored_after_the_store_and_the_service_have_gone(tmp_path, server, lost):
    log = tmp_path / "log"
    flags = {"workdir": tmp_path, "store": server.url}
    with in_process(**flags, log=str(log)) as api:
        posted(api, "/items", items=[{"id": id, "in_stock": 0} for id in (A, C)])
        api.delete(f"/items/{B}")
    patterns = {"nothing more": "none", "the log's files": "2*", "the backup": BACKUP}
    for path in log.glob(patterns[lost]):
        path.unlink()
    server.kill()
    server.start()
    with in_process(**flags, log=str(tmp_path / "other")) as first:
        posted(first, "/items", items=[{"id": C, "in_stock": 1}])
        with in_process(**flags, log=str(log)) as api:
            assert absent(api, rules=SOLD_OUT) == absent(first, rules=SOLD_OUT) == {A, B}


def test_a_store_that_lost_its_latest_writes_gets_them_again(server, tmp_path):
    store = open_store(server.url, tmp_path, "shop")
    one, other = Changes(lambda: store), Changes(lambda: store)
    one.add(changed(A, 1, in_stock=1))
    with redis.Redis.from_url(server.url) as client:
        saved = {key: client.dump(key) for key in client.scan_iter()}
        one.add(changed(A, 2, in_stock=0))
        one.mend()
        for key, data in saved.items():
            client.restore(key, 0, data, replace=True)
    other.add(changed(B, 3, in_stock=0))
    one.catch_up()  # as a request does
    one.mend()
    other.catch_up()
    assert sorted(*other.pages()) == [(A, "in_stock", 0, 2), (B, "in_stock", 0, 3)]
    store.close()


def test_a_restored_value_replaces_no_newer_one(tmp_path):
    store = open_store(None, tmp_path, "shop")
    restoring, other, fresh = (Changes(lambda: store) for _ in range(3))
    restoring.recover(rows_of(changed(A, 1, in_stock=1)))
    put = store.put_latest

    def just_after_another(values):
        store.put_latest = put
        other.add(changed(A, 2, in_stock=0))
        put(values)

    store.put_latest = just_after_another
    restoring.mend()
    fresh.catch_up()
    assert list(fresh.pages()) == list(restoring.pages()) == [[(A, "in_stock", 0, 2)]]
    store.close()


def test_a_change_holds_though_the_last_came_by_a_clock_that_was_ahead(stocked):
    with in_process(stocked.workdir) as api:
        api.service.recorder.changes.add(changed(A, time.time() + 60, in_stock=1))
        api.delete(f"/items/{A}")
        assert absent(api) == {A}


def test_the_log_decides_whether_a_change_is_kept(tmp_path, server):
    log = tmp_path / "log"
    flags = {"workdir": tmp_path, "store": server.url}
    with in_process(**flags, log=str(log)) as api:
        shutil.rmtree(log, ignore_errors=True)
        log.touch()
        assert api.delete(f"/items/{A}").status_code == 503
        assert absent(api, record=False) == set()
        log.unlink()
        server.kill()
        assert "once the store is back" in api.delete(f"/items/{A}").json()["warnings"][0]
        assert absent(api, record=False) == {A}
        server.start()
        with in_process(**flags, log=str(tmp_path / "other")) as other:
            assert eventually(lambda: absent(other, record=False) == {A})
    assert [record.type for record in read_log(log)] == ["items"]


def test_the_names_of_a_bad_feed_are_freed_and_keep_no_stock_out(stocked):
    names = {f"junk{number}": 1 for number in range(1_000)}
    rows = [{"id": A, "in_stock": 0}, {"id": A, "colour": "red"}]
    with in_process(stocked.workdir) as api:
        api.service.recorder.changes.add(changed(B, time.time() - 90_000, **names))
        fresh = [{"id": B, name.replace("junk", "more"): 1} for name in names]
        assert posted(api, "/items", items=fresh)["accepted"] == 1_000
        assert [row["index"] for row in posted(api, "/items", items=rows)["rejected"]] == [1]


def test_the_stored_formats_open(stocked, tmp_path):
    """A is sold out in the catalog, which has dropped B, and C is deleted."""
    stored, log = ROOT / "tests" / "stored" / "catalog-1", tmp_path / "log"
    shutil.copytree(stored / "log", log)
    shutil.copy(stored / "catalog.parquet", stocked.folder)
    with in_process(stocked.workdir, log=str(log)) as api:
        assert absent(api, rules=SOLD_OUT) == {A, C}
        assert api.service.model.catalog.unlisted(Candidates.of(ITEMS).keys) == [1]


def test_a_request_that_is_dated_before_a_sale_out_does_not_get_the_item(tmp_path):
    config = shops.write(tmp_path)
    released(config, CATALOG)
    early = QUERY | {"timestamp": "2025-01-01T12:00:00Z"}
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        edit(config, data={"interactions": ["logs", "traffic"]})
        api.put("/rules", json=SOLD_OUT)
        posted(api, "/items", items=[{"id": A, "in_stock": 0}])
        released(config, sold_out(A))
        api.service.refresh()
        assert set(ids(posted(api, "/rank", query=early, items=ITEMS))) == set(ITEMS) - {A}
