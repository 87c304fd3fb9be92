"""The live catalog."""

import os
import pickle
import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from clickrank import InputWarning, Ranker
from clickrank.catalog import changes
from clickrank.catalog.catalog import Catalog
from clickrank.service.models.versions import NEW_ITEM
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.io.served import simulated, write
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted, scores
from tests.clickrank.service.shops import CATALOG, ITEMS, QUERY, ids
from tests.helpers import edit, eventually, labelled, pipeline, promote, run_gate

SOLD_OUT = [{"action": "hide", "items": {"in_stock": 0}}]


def ranked(api, items=ITEMS, query=QUERY, **more):
    return posted(api, "/rank", query=query, items=items, record=False, **more)


def with_catalog(ranker, catalog):
    """The same model, as if it had been published with this catalog."""
    bundle = ranker.bundle
    table = ranker.bundle.schema.conform(
        pa.Table.from_pandas(catalog), ["product_id", *bundle.catalogs["items"].attributes], ""
    )
    return Ranker(replace(bundle, catalogs={"items": Catalog(pa.table(table))}))


@pytest.mark.parametrize("has_activity", [False, True], ids=["plain", "with activity"])
def test_changes_give_the_scores_of_a_catalog_that_has_them(
    tmp_path, tmp_path_factory, place, has_activity, monkeypatch
):
    registry = shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity)
    new = {"product_id": "new", "brand": "brand 3", "price": 5.0, "rating": 4.9, "tags": ["eco"]}
    catalog = pd.concat([CATALOG, pd.DataFrame([new])], ignore_index=True)
    catalog.loc[[0, 50], "price"] = [1.5, 900]
    catalog.loc[1, ["rating", "brand"]] = [None, "brand 7"]
    rows = [
        {"id": "00000", "price": 7},
        {"id": "00000", "Price": "1.5"},
        {"id": "00050", "price": 900},
    ]
    rows += [{"id": "00001", "rating": None, "brand": "brand 7"}, new]
    query = QUERY | {"user_id": "fresh", "timestamp": "2025-01-02T00:00:00Z"}
    touches = pd.DataFrame({"product_id": ["00050", "new"], "event": "click", "user_id": "fresh"})
    touches["timestamp"] = ["2025-01-01T23:59:00Z", "2025-01-01T23:59:30Z"]
    frame = pd.DataFrame(query | {"product_id": [*ITEMS[:3], *ITEMS[4:], "new"]})
    ranker = Ranker.load("shop", workdir=registry.workdir)
    activity = touches if has_activity else None
    expected = with_catalog(ranker, catalog).score(frame, activity)
    assert not np.allclose(expected, ranker.score(frame, activity))

    def check(api):
        answer = ranked(api, [*ITEMS, "new"], query)
        assert [scores(answer)[id] for id in frame["product_id"]] == pytest.approx(expected)
        assert (answer["unknown"], "00003" in ids(answer)) == ([], False)

    flags = {"workdir": registry.workdir, "store": place[0]}
    with in_process(**flags) as one, in_process(**flags) as other:
        assert posted(one, "/items", items=rows) == {"accepted": 5, "rejected": [], "warnings": []}
        assert one.delete("/items/00003").is_success
        posted(one, "/events", events=touches.to_dict("records"))
        check(other)
        promote(registry, "v2")
        other.service.refresh()
        check(other)
    with in_process(**flags) as restarted:
        check(restarted)
    if place[0]:
        monkeypatch.setenv("CLICKRANK_STORE", place[0])
    assert ranker.score(frame, activity) == pytest.approx(expected)


def test_bad_rows_are_named_and_the_rest_is_kept(stocked, monkeypatch):
    bad = {
        "JSON object": "00001",
        "no 'id'": {"price": 3},
        "'price' is not a number: 'cheap'": {"id": "00002", "price": "cheap", "in_stock": 0},
        "list of at most": {"id": "00002", "tags": [["a"]]},
        "is not a time": {"id": "00002", "timestamp": "soon"},
    }
    good = [{"id": "00004", "in_stock": 0}, {"id": 5, "colour": "red"}]
    with in_process(stocked.workdir) as api:
        receipt = posted(api, "/items", items=[good[0], *bad.values(), good[1]])
        assert set(ITEMS) - set(ids(ranked(api, rules=SOLD_OUT))) == {"00004"}
        monkeypatch.setattr(changes, "MAX_VALUES", 2)
        assert api.post("/items", json={"items": [{"id": "00009", "price": 1}]}).status_code == 422
        assert posted(api, "/items", items=good[:1])["accepted"] == 1
    assert receipt["accepted"] == 2
    assert [row["index"] for row in receipt["rejected"]] == [1, 2, 3, 4, 5]
    assert all(words in row["reason"] for words, row in zip(bad, receipt["rejected"], strict=True))
    assert "'colour' is a new column" in receipt["warnings"][0]
    assert "Did you mean '00005'?" in receipt["warnings"][1]


def test_item_events_are_applied(stocked):
    metarank = {"event": "item", "id": "e1", "item": "00001", "timestamp": "1735800000000"}
    metarank["fields"] = [{"name": "in_stock", "value": False}]
    events = [metarank, {"event": "click"}, {"event": "item", "id": "00002", "in_stock": 0}]
    with in_process(stocked.workdir) as api:
        receipt = posted(api, "/events", events=events)
        assert (receipt["accepted"], receipt["rejected"][0]["index"]) == (2, 1)
        assert set(ITEMS) - set(ids(ranked(api, rules=SOLD_OUT))) == {"00001", "00002"}


def test_changes_outlive_a_flushed_server(server, tmp_path):
    flags = {"workdir": tmp_path, "store": server.url, "log": str(tmp_path / "log")}
    with in_process(**flags) as api:
        posted(api, "/items", items=[{"id": "a", "in_stock": 0}])
        server.kill()
        server.start()
        assert eventually(lambda: "lost its data" in (api.get("/health").json()["problem"] or ""))
        api.service.catch_up()
    with in_process(**flags) as api:
        assert ids(ranked(api, ["a", "b"], rules=SOLD_OUT)) == ["b"]


def test_training_sees_each_price_as_it_was_and_the_newer_of_file_and_change_wins(tmp_path):
    config = shops.write(tmp_path)
    old_price = CATALOG["price"][0]

    def publish():
        with pipeline(config) as stages:
            run_gate(stages)
        api.service.refresh()

    def search(name):
        query = QUERY | {"search_id": name}
        answer = posted(api, "/rank", query=query, items=ITEMS)
        posted(api, "/events", search_id=name, id=ids(answer)[0], event="click")

    def price_now():
        rules = [{"action": "hide", "items": {"price": price}} for price in (old_price, 1, 2, 3)]
        return [
            rule["items"]["price"]
            for rule in rules
            if not ids(ranked(api, ["00000"], rules=[rule]))
        ]

    def export(price):
        CATALOG.assign(price=CATALOG["price"].mask(CATALOG.index == 0, price)).to_parquet(
            tmp_path / "catalog.parquet"
        )

    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        publish()
        edit(config, data={"interactions": ["logs", "traffic"]})
        search("before")
        posted(api, "/items", items=[{"id": "00000", "price": 1, "title": "Renamed"}])
        search("changed")
        os.utime(tmp_path / "catalog.parquet")  # the same content is no newer catalog
        publish()
        assert price_now() == [1]
        time.sleep(0.02)
        export(2)
        time.sleep(0.02)
        publish()
        assert price_now() == [2]
        search("exported")
        posted(api, "/items", items=[{"id": "00000", "price": 3}])
        assert price_now() == [3]
        search("changed again")
        api.delete("/items/00000")
        posted(api, "/items", items=[{"id": "00000"}])
        search("back")
    rows, result = labelled(config)
    rows = rows[(rows["product_id"] == "00000") & ~rows["search_id"].str.startswith("s0")]
    expected = {"before": old_price, "changed": 1, "exported": 2, "changed again": 3, "back": 3}
    assert rows.set_index("search_id")["price"].fillna(-1).to_dict() == expected
    assert rows["brand"].count() == 5
    assert "title" not in result["candidates"]


def test_a_log_of_changes_alone_is_a_catalog(tmp_path):
    with in_process(tmp_path, log=str(tmp_path / "log")) as api:
        posted(api, "/items", items=[{"id": "a", "price": 3}, {"id": "b", "price": 4}])
        posted(api, "/rank", items=["a", "b", "c"])
    rows, _ = labelled(edit(tmp_path / "config.toml", data={"interactions": "log"}))
    assert rows.set_index("item_id")["price"].fillna(0).to_dict() == {"a": 3, "b": 4, "c": 0}


def test_a_new_item_gets_a_bounded_share_of_third_places(stocked, tmp_path, monkeypatch):
    monkeypatch.setattr("clickrank.service.models.versions.MAX_LIFTS", 12)
    with in_process(stocked.workdir, log=str(tmp_path / "log"), explore=0.3) as api:
        posted(api, "/items", items=[{"id": "new", "price": 999, "rating": 1}])
        for number in range(100):
            posted(api, "/rank", query=QUERY | {"user_id": number}, items=[*ITEMS, "new"], limit=5)
    answers = [record for record in read_log(tmp_path / "log") if record.type == "answer"]
    lifted = [number for number, answer in enumerate(answers) if "new" in answer.items]
    assert len(lifted) == 12 and lifted[-1] > 20
    for answer in (answers[number] for number in lifted):
        assert (answer.items[2], answer.rules, answer.moved_by) == (
            "new",
            [[NEW_ITEM]],
            [-1, -1, 0, -1, -1],
        )


def test_a_change_that_a_later_model_cannot_read_fails_no_request(stocked, tmp_path):
    stocked.folder.rename(aside := tmp_path / "aside")
    with in_process(stocked.workdir, log=str(tmp_path / "log")) as api:
        posted(api, "/items", items=[{"id": "00001", "brand": ["a", "b"], "price": "cheap"}])
    shutil.copytree(aside, stocked.folder, dirs_exist_ok=True)
    expected = Ranker.load(aside / "v1").rank(pd.DataFrame(QUERY | {"product_id": ITEMS}))
    with in_process(stocked.workdir, strict=True) as api:
        assert ids(ranked(api)) == expected["product_id"].tolist()
        assert api.delete("/items/1").json()["warnings"] == ["No catalog has the item '1'."]


def test_init_reads_a_log_with_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "log", simulated(60))
    with in_process(tmp_path / "work", log=str(tmp_path / "log")) as api:
        posted(api, "/items", items=[{"id": "i1", "price": 3, "timestamp": 1e9}])
        api.delete("/users/u1?column=user_id")
    assert main(["init", "log"]) == 0
    assert "price" in labelled(tmp_path / "clickrank.toml")[1]["candidates"]


def test_the_command_knows_a_column_that_came_only_through_items(stocked, tmp_path, capsys):
    (path := tmp_path / "rules.json").write_text('[{"action": "hide", "items": {"recalled": 1}}]')
    command = ["rules", "apply", "shop", str(path), "--workdir", str(stocked.workdir)]
    assert main(command) == 0
    assert "no column 'recalled'" in capsys.readouterr().out
    with in_process(stocked.workdir) as api:
        posted(api, "/items", items=[{"id": shops.ITEMS[0], "recalled": 1}])
        path.write_text(path.read_text().replace("1", "2"))
        assert main(command) == 0
        assert "warning" not in capsys.readouterr().out


def test_ranker_and_files_score_by_the_live_catalog_as_the_service_does(
    stocked, place, prefect_url, tmp_path, monkeypatch
):
    if place[0]:
        monkeypatch.setenv("CLICKRANK_STORE", place[0])
    ranker = Ranker.load("shop", workdir=stocked.workdir)
    frame = pd.DataFrame(QUERY | {"product_id": [*ITEMS, "new"], "price": [9, *[None] * 20]})
    trained = ranker.score(frame)
    rows = [{"id": id, "price": 900} for id in ITEMS[:2]]
    rows += [{"id": "00004", "in_stock": 0}, {"id": "00005", "rating": None, "brand": "brand 7"}]
    with in_process(stocked.workdir, store=place[0]) as api:
        assert api.put("/rules", json=SOLD_OUT).is_success
        posted(api, "/items", items=[*rows, {"id": "new", "price": 5, "rating": 4.9}])
        api.delete("/items/00003")
        served = scores(ranked(api, [{"id": ITEMS[0], "price": 9}, *ITEMS[1:], "new"]))
    expected = [served.get(id, -np.inf) for id in frame["product_id"]]
    assert set(ITEMS) - set(served) == {"00003", "00004"}
    assert served[ITEMS[1]] != trained[1]

    assert ranker.score(frame).tolist() == expected
    many = pd.concat([frame.assign(search_id=number) for number in range(100)])
    assert ranker.score(many).tolist() == expected * 100
    frame.to_csv(tmp_path / "in.csv", index=False)
    files = [f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.parquet"]
    assert main(["score", "--model=shop", f"--workdir={stocked.workdir}", *files]) == 0
    assert pd.read_parquet(tmp_path / "out.parquet")["score"].fillna(-np.inf).tolist() == expected

    evaluated = Ranker.load_for_batches("shop", workdir=stocked.workdir)
    assert evaluated.score_batch(evaluated.reader.read(frame)).tolist() == trained.tolist()


def test_ranker_finds_the_store_that_its_model_shares_with_another(stocked):
    shutil.copytree(stocked.folder, stocked.folder.with_name("other"))
    ranker = Ranker.load("other", workdir=stocked.workdir)
    copied = pickle.loads(pickle.dumps(ranker))
    frame = pd.DataFrame(QUERY | {"product_id": ITEMS})
    for flags, id in [({"others": ["other"]}, "00004"), ({"model": "other"}, "00005")]:
        with in_process(stocked.workdir, **flags) as api:
            posted(api, "/items", items=[{"id": id, "in_stock": 0}])
        for each in (ranker, copied):
            assert id not in each.rank(frame, rules=SOLD_OUT)["product_id"].tolist()


def test_ranker_warns_of_a_store_that_it_cannot_read(stocked, server, monkeypatch):
    monkeypatch.setenv("CLICKRANK_STORE", server.url)
    ranker = Ranker.load("shop", workdir=stocked.workdir)
    frame = pd.DataFrame(QUERY | {"product_id": ITEMS})
    with in_process(stocked.workdir, store=server.url) as api:
        posted(api, "/items", items=[{"id": "00004", "in_stock": 0}])
    assert len(ranker.rank(frame, rules=SOLD_OUT)) == 19
    server.kill()
    with pytest.warns(InputWarning, match="changes to items .* are left out. The store at"):
        assert len(ranker.rank(frame, rules=SOLD_OUT)) == 19


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_change_outlives_its_log_file_until_an_export_replaces_it(tmp_path, is_dated):
    config, log = shops.write(tmp_path), tmp_path / "traffic"

    def export(catalog):
        dates = {"updated": pd.Timestamp.now("UTC")} if is_dated else {}
        time.sleep(0.02)
        catalog.assign(**dates).to_parquet(tmp_path / "catalog.parquet")

    def matching(**conditions):
        rules = [{"action": "hide", "items": conditions}]
        return {*ITEMS, "new"} - set(ids(ranked(api, [*ITEMS, "new"], rules=rules)))

    with in_process(tmp_path / "work", log=str(log)) as api:
        first = [{"id": "00001", "colour": "red", "rating": 0.5}, {"id": "new", "rating": 0.5}]
        posted(api, "/items", items=first)
    shutil.rmtree(log)
    with in_process(tmp_path / "work", log=str(log)) as api:
        posted(api, "/items", items=[{"id": "00002", "colour": "blue"}, {"id": "new", "price": 1}])
        export(CATALOG.assign(rating=CATALOG["rating"].mask(CATALOG.index == 1)))
        edit(config, data={"interactions": ["logs", "traffic"]})
        with pipeline(edit(config, columns={"changed": "updated"} if is_dated else {})) as stages:
            run_gate(stages)
        api.service.refresh()
        assert api.get("/health").json()["model"] == "shop@v1"
        assert (matching(colour="red"), matching(colour="blue")) == ({"00001"}, {"00002"})
        assert matching(rating=0.5) == {"new"}
