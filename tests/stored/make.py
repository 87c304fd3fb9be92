"""Writes a fixture for a new format: `python -m tests.stored.make FOLDER [KIND]`.

The kinds are activity, snapshot, business, recommender, visitors, changes, watched, orders,
lessons, bucket and console. Keep the old fixtures.
"""

import gzip
import json
import math
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pandas as pd

from clickrank import ClickrankError, Ranker
from clickrank.activity.live import keeper, origin
from clickrank.activity.state import handle
from clickrank.catalog.changes import PastChanges
from clickrank.experiments.design import log_folders, start_experiment
from clickrank.io.bucket import Bucket
from clickrank.model.registry import LOCATION, Registry
from clickrank.monitoring import trainings
from clickrank.monitoring.drift import check_drift
from clickrank.monitoring.rollup import roll_up
from clickrank.retrieval.columns import KINDS
from clickrank.rules.revisions import RuleHistory
from clickrank.rules.rule import parse_rules
from clickrank.service.logouts import log_out
from clickrank.traffic.store import open_store
from flows.cli.main import main
from tests.clickrank.activity import logs
from tests.clickrank.activity.live import traffic
from tests.clickrank.features.test_plan import CHAINS, every_kind_of_column, parquet_project
from tests.clickrank.retrieval import orders
from tests.clickrank.retrieval import shop as views
from tests.clickrank.service import shops
from tests.clickrank.service import test_additions as additions
from tests.clickrank.service.servers import in_process, posted
from tests.encoders.cases import CASES, DATA
from tests.helpers import TESTER, edit, eventually, pipeline, promote, python, run_gate


def with_activity(target):
    """Formats 2 to 4. Few events are kept singly, so that it has sums of older ones too."""
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder, (searches, pages) = Path(folder), logs.SHOP.log(sessions=150, days=2)
        events = logs.every_event(searches, pages)
        events["device"] = events["device"].mask(events["session_id"].str.endswith("7"))
        is_late = events["timestamp"] >= events["timestamp"].quantile(0.9)
        config = logs.write(folder, events[~is_late], name="stored", gate={"enabled": False})
        edit(config, position={"correct": True}, activity={"delay": "2s"}, train={"rounds": 15})
        script = (
            "import sys, clickrank.pipeline.stages.activity as a; a.MAX_SINGLE_EVENTS = 500\n"
            "from flows.cli.main import main; sys.exit(main(sys.argv[1:]))"
        )
        assert (
            python("-c", script, "train", "--config", config, "--workdir", folder).returncode == 0
        )
        shutil.copytree(
            folder / "models", target / "models", ignore=shutil.ignore_patterns(".*", "*.html")
        )
        shutil.copy(config, target / "config.toml")
        events[is_late].to_parquet(target / "activity.parquet")
        rows = searches[-160:].drop(columns=["grade", "relevance", "device"])
        rows.loc[rows.index[-8:], "timestamp"] += pd.Timedelta(
            "9D"
        )  # for the model without activity
        rows.loc[rows.index[-8:], ["user_id", "session_id"]] = "new"
        scores = Ranker.load("stored", workdir=target).score(rows, events[is_late])
        rows.assign(score=scores).to_parquet(target / "scored.parquet")


def snapshot(target):
    """Of the stored bundle of format 2 after its activity, with little room to keep it small."""
    stored = Path(__file__).with_name("format-2")
    origin.UNDO_EVENTS = 1_000
    handle._LIVE_ROOM = 10
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        store = open_store(None, Path(folder), "stored")
        events = pd.read_parquet(stored / "activity.parquet")
        traffic.fill(store, events.sort_values(["timestamp", "position"]))
        path = traffic.Version(store, Ranker.load("stored", workdir=stored), Path(folder)).save()
        target.mkdir()
        (target / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


def business(target):
    """A workdir with an objective, a whole catalog, rules, changed items and an A/B test."""
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        with pipeline(shops.write(Path(folder), objective={"value": "price"})) as stages:
            run_gate(stages)
        ignored = shutil.ignore_patterns(".*", "*.html")
        shutil.copytree(Path(folder, "work", "models"), target / "models", ignore=ignored)
        for path in target.rglob("*.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))
    main(["experiment", "start", "shop", "engine", "v1", "--split=0.5", f"--workdir={target}"])
    items = shops.ITEMS[:8]
    requests = [{"query": shops.QUERY | {"user_id": f"u{n}"}, "items": items} for n in range(6)]
    hide = {"action": "hide", "items": {"in_stock": 0}}
    with in_process(target, log=str(target / "log")) as api:
        api.put("/rules", json=[hide, {"action": "cap", "by": "family", "most": 2, "within": 4}])
        changes = [{"id": items[0], "in_stock": 0}, {"id": items[1], "price": 500}]
        posted(api, "/items", items=changes)
        for request in requests:
            search_id = posted(api, "/rank", **request)["search_id"]
            posted(api, "/events", search_id=search_id, id=items[1], event="sale", revenue=500)
        answers = [
            {"request": request, "items": posted(api, "/rank", **request, record=False)["items"]}
            for request in requests
        ]
    (target / "answers.json").write_text(json.dumps(answers))
    for path in [*target.rglob("*lock"), *target.rglob("logs.json")]:  # they belong to a machine
        path.unlink()


def trained_into(target, write):
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        with pipeline(write(Path(folder))) as stages:
            run_gate(stages)
        ignored = shutil.ignore_patterns(".*", "*.html", "held_out")
        shutil.copytree(Path(folder, "work", "models"), target / "models", ignore=ignored)
        for path in target.rglob("*.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))


def of_orders(target):
    """A model with every kind and its purchases, and rules with every condition."""
    trained_into(target, lambda folder: orders.write(folder, orders.lines(200)))
    items = {"title": {"contains": "refill"}, "price": {"not": {"same": True}}}
    rules = parse_rules([{"action": "hide", "items": items}])
    RuleHistory(Registry(target, "shop")).save(rules, TESTER, None)
    query = {"customer": "c1", "sku": "machine-3-1", "time": orders.NOW.isoformat()}
    requests = [{"query": query, "kind": kind, "limit": 5} for kind in KINDS[1:]]
    with in_process(target) as api:
        answers = [
            {"request": own, "items": posted(api, "/recommend", **own, record=False)["items"]}
            for own in requests
        ]
    (target / "answers.json").write_text(json.dumps(answers))
    shutil.rmtree(target / "store", ignore_errors=True)
    for path in target.rglob("*lock"):
        path.unlink()


def recommender(target):
    """A workdir with a recommender, a log of its answers, and the roll-up of that log."""
    trained_into(target, lambda folder: views.write(folder, views.views(600)))
    time = views.after(0).isoformat()
    queries = [{"session": "a", "item": "003"}, {"session": "b", "item": views.COLD}, {}]
    requests = [{"query": query | {"time": time}, "limit": 5} for query in queries]
    with in_process(target, log=str(target / "log")) as api:
        for request in requests:
            answer = posted(api, "/recommend", **request)
            view = {"item": answer["items"][0]["id"], "event": "purchase", "revenue": 10}
            posted(api, "/events", search_id=answer["search_id"], time=time, **view)
        answers = [
            {"request": own, "items": posted(api, "/recommend", **own, record=False)["items"]}
            for own in requests
        ]
    (target / "answers.json").write_text(json.dumps(answers))
    roll_up(Registry(target, "shop"), [target / "log"])
    for path in [*target.rglob("*lock"), *target.rglob("logs.json")]:  # they belong to a machine
        path.unlink()


def visitors(target):
    """Before there is a model: the arms of users who logged in, their log, and its roll-up."""
    registry = Registry(target, "shop")
    start_experiment(registry, "engine:no-rules", "engine", TESTER, 0.5)
    arms = {}
    with in_process(target, log=str(target / "log")) as api:
        for number in range(12):
            session = {"session_id": f"s{number}"}
            answer = posted(api, "/rank", query=session, items=["a", "b"])
            sale = {"event": "purchase", "item_id": "a", "order_id": number, "revenue": 10}
            sale |= session | {"user_id": f"u{number}", "search_id": answer["search_id"]}
            posted(api, "/events", **sale)
            arms[f"u{number}"] = answer["arms"][0]
    (target / "arms.json").write_text(json.dumps(arms))
    roll_up(registry, [target / "log"])
    for path in [*target.rglob("*lock"), *target.rglob("logs.json")]:  # they belong to a machine
        path.unlink()


def watched(target):
    """The files around the versions v1 and v2, which are both that of `business-1`."""
    registry = Registry(target, "shop")
    for label in ("v1", "v2"):
        shutil.copytree(
            Path(__file__).with_name("business-1") / "models/shop/v1", registry.folder / label
        )
        promote(registry, label)
    history = RuleHistory(registry)
    history.save(parse_rules([{"action": "bury", "items": {"id": "00001"}}]), TESTER, None, True)
    with in_process(target, log=str(target / "log")) as api:
        hide = {"action": "hide", "items": {"id": shops.ITEMS[1]}}
        items = [{"id": id, "price": 10 + place} for place, id in enumerate(shops.ITEMS[:3])]
        for user in range(30):
            query = shops.QUERY | {"user_id": f"u{user}"}
            answer = posted(api, "/rank", query=query, items=items, rules=[hide])
            posted(api, "/events", search_id=answer["search_id"], item_id="00002", event="click")
        (service,) = registry.folder.glob("services/*.json")
        shutil.copy(service, target / "service.json")
    start_experiment(registry, "v2", "v2:rules-1", TESTER, 0.5)
    for path in [target / "store", *(version.path for version in registry.versions())]:
        shutil.rmtree(path)
    for path in [*target.rglob("*lock"), *target.rglob("logs.json")]:  # they belong to a machine
        path.unlink()


def bucket(target):
    """The objects of a registry with the version of `format-2`, of its log, and of a snapshot."""
    from benchmarks.cluster import LOG, REGISTRY, running_cluster

    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder = Path(folder)
        shutil.copytree(Path(__file__).with_name("format-2") / "models", folder / "models")
        with running_cluster(folder) as cluster:
            os.environ[LOCATION] = REGISTRY
            keeper.SNAPSHOT_SECONDS = 0
            (registry := Registry(folder, "stored")).upload()
            with in_process(folder, model="stored", log=LOG, store=cluster.store) as api:
                api.put("/rules", json=[{"action": "hide", "items": {"id": "00001"}}])
                for user in ("u1", "u2", "u3"):
                    query = shops.QUERY | {"user_id": user}
                    posted(api, "/rank", query=query, items=[{"id": "00002", "price": 3}])
                    api.service.buckets.upload(is_last=True)
                    if user == "u2":
                        api.service.recorder.bucket_log.tidy(before=math.inf, expiry=0)
                api.delete("/users/u1")
                eventually(lambda: Bucket(LOG).objects("_snapshots"))
            roll_up(registry, log_folders(registry))
            for key, *_ in (source := Bucket("s3://shop")).objects():
                Bucket(f"file://{target.absolute()}").write(key, source.read(key))


def with_lessons(target):
    """Format 7, a log with added items and with none, and its roll-up."""
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder = Path(folder)
        with in_process(folder / "work", log=str(folder / "traffic")) as api:
            additions.shop_for_a_day(api)
        config = edit(additions.write_config(folder), train={"rounds": 10, "refit": False})
        config.write_text(config.read_text().replace("[activity]", ""))
        with pipeline(config) as stages:
            run_gate(stages)
        ignored = shutil.ignore_patterns(".*", "*.html", "services", "logs.json")
        shutil.copytree(folder / "work" / "models", target / "models", ignore=ignored)
    with in_process(target, log=str(target / "log")) as api:
        texts = ["Trainers", "blck sofa", "zzzz"]
        answers = {text: additions.search(api, text, add=3)["items"] for text in texts}
    (target / "answers.json").write_text(json.dumps(answers, indent=1))
    roll_up(Registry(target, "shop"), [target / "log"])
    shutil.rmtree(target / "store")
    for path in [*target.rglob("*lock"), *target.rglob("logs.json")]:  # they belong to a machine
        path.unlink()


def console(target):
    """Before a model: undone rules, sales in two currencies, a failed training, and a logout."""
    registry, history = Registry(target, "shop"), RuleHistory(Registry(target, "shop"))
    for base, id in enumerate("bc"):
        history.save(parse_rules([{"action": "hide", "items": {"id": id}}]), TESTER, base)
    history.restore(None, TESTER, 2)
    with in_process(target, log=str(target / "log")) as api:
        for user, currency in enumerate(["EUR", "EUR", "USD"]):
            answer = posted(api, "/rank", query={"user_id": user}, items=["a", "b", "c"])
            posted(api, "/events", search_id=answer["search_id"], item_id="a", event="click")
            sale = {"item_id": "a", "event": "purchase", "revenue": 10, "currency": currency}
            posted(api, "/events", user_id=user, **sale)
    with suppress(ClickrankError), trainings.noted(registry):
        raise ClickrankError("The log has no rows.")
    log_out(registry, "a cookie", expires=4e9)
    roll_up(registry, [target / "log"])
    check_drift(registry, PastChanges([]))
    shutil.rmtree(target / "store")
    for path in [*target.rglob("*lock"), *target.rglob("logs.json")]:  # they belong to a machine
        path.unlink()


def with_changes(target):
    """Format 5: a catalog with the changes from a service's log."""
    release = Path(__file__).with_name("release-9146fbb")
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder = Path(folder)
        shutil.copytree(release / "log", folder / "log")
        shops.SHOP.catalog[:20].drop(columns="price").to_parquet(folder / "items.parquet")
        data = {"interactions": "log", "format": "clickrank", "items": "items.parquet"}
        config = edit(folder / "config.toml", name="stored", data=data, gate={"enabled": False})
        edit(config, columns={"query": ["keywords"], "item": "product_id", "user": "user_id"})
        edit(config, train={"rounds": 10, "refit": False, "params": {"min_child_weight": 0}})
        with pipeline(config) as stages:
            run_gate(stages)
        ignored = shutil.ignore_patterns(".*", "*.html")
        shutil.copytree(folder / "work" / "models", target / "models", ignore=ignored)
        shutil.copy(config, target)
    query = json.loads((release / "answers.json").read_text())["requests"][0]["query"]
    rows = pd.DataFrame({"product_id": shops.ITEMS[3:], "price": 30} | query)
    rows = rows.assign(score=Ranker.load("stored", workdir=target).score(rows))
    rows.to_parquet(target / "scored.parquet")


def with_every_encoder(target):
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder, rows = Path(folder), every_kind_of_column(queries=120)
        shutil.copytree(DATA, folder, dirs_exist_ok=True)
        rows.drop_duplicates("item")[["item", "size"]].to_csv(folder / "items.csv", index=False)
        entries = [case.entry(lambda path: path.name) for case in CASES] + CHAINS
        params = {"colsample_bytree": 0.05, "min_child_weight": 0, "max_depth": 2}
        config = parquet_project(folder, rows.drop(columns="size"), name="stored", features=entries)
        edit(config, data={"items": "items.csv"}, gate={"enabled": False})
        edit(config, train={"params": params, "rounds": 150, "early_stopping": 0})
        assert python("-m", "flows.train", "--config", config, "--workdir", folder).returncode == 0
        shutil.copytree(
            folder / "models", target / "models", ignore=shutil.ignore_patterns(".*", "*.html")
        )
        for name in ("config.toml", "brands.csv", "vectors.txt"):
            shutil.copy(folder / name, target)
        shutil.copytree(folder / "embedder", target / "embedder")
        for path in target.rglob("lineage.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))
        rows = rows[:40].drop(columns=["grade", "size"])
        rows.assign(score=Ranker.load("stored", workdir=target).score(rows)).to_parquet(
            target / "scored.parquet"
        )


if __name__ == "__main__":
    kinds = {"activity": with_activity, "snapshot": snapshot, "business": business}
    kinds |= {"recommender": recommender, "visitors": visitors, "changes": with_changes}
    kinds |= {"watched": watched, "orders": of_orders, "lessons": with_lessons, "bucket": bucket}
    kinds["console"] = console
    kinds.get("".join(sys.argv[2:]), with_every_encoder)(Path(sys.argv[1]))
