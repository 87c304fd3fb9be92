"""What a request costs the service, beside a bare booster; its capacity; and its recovery.

python -m benchmarks.latency [requests] [business] [capacity] [training] [watch] [events]
    [replicas] [recovery] [burst] [day]
"""

import argparse
import json
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import xgboost

from benchmarks import homedepot, recovery
from benchmarks.common import OPERATOR, ROOT, print_table, published, scratch, write_config
from benchmarks.load import Caller, as_new_search, load
from benchmarks.ranklens import LastLists
from benchmarks.replay import running_redis, running_service
from benchmarks.workloads import long_log
from clickrank import Ranker
from clickrank.gate.promotions import promote, roll_back
from clickrank.simulation.shop import KEYWORDS, Shop

ITEMS = 100
VISITORS = 300
TURNS = 10
TURN = 200
CALLERS = 8
BATCH = 100
LARGE_CATALOG = 2_000_000
Body = dict[str, Any]


@dataclass
class Models:
    """Each is trained once, and kept in the folder."""

    folder: Path

    @cached_property
    def films(self) -> LastLists:
        return LastLists.prepare(self.folder)

    def ranklens(self, **sections: Any) -> Path:
        def config() -> Path:
            plain = self.films.configs()["default plan"]
            return write_config(plain.with_name("films.toml"), plain, **sections)

        return self._kept("-".join(["films", *sections]), config)

    def text(self) -> Path:
        return self._kept("text", lambda: homedepot.HomeDepot.prepare(self.folder).config)

    def shop(self, catalog_items: int = 0) -> Path:
        """The catalog may have further items, which no search has shown yet."""

        def config() -> Path:
            shop = Shop(items=2_000, users=VISITORS)
            path = shop.write(self.folder / f"shop-{catalog_items}", searches=6_000)
            if catalog_items:
                catalog = shop.catalog.iloc[np.arange(catalog_items) % shop.items]
                catalog["product_id"] = [f"{number:05}" for number in range(catalog_items)]
                catalog.to_parquet(path.with_name("catalog.parquet"))
            return write_config(path, path, activity={})

        return self._kept(f"shop-{catalog_items}", config)

    def film_requests(self) -> list[Body]:
        users = self.films.training["user_id"].unique()
        films = self.films.items["item_id"]
        return [
            {
                "query": {"user_id": users[number % VISITORS]},
                "items": films.sample(ITEMS, random_state=number).tolist(),
            }
            for number in range(TURNS * TURN)
        ]

    def text_requests(self) -> list[Body]:
        # An engine's answer holds each item once.
        rows = homedepot.HomeDepot.prepare(self.folder).held_out
        rows = rows.drop_duplicates(homedepot.ITEM, ignore_index=True)
        items = rows[[homedepot.ITEM, homedepot.TITLE]].rename(columns={homedepot.ITEM: "id"})
        starts = np.random.default_rng(0).integers(len(rows) - ITEMS, size=TURNS * TURN)
        return [
            {
                "query": {homedepot.QUERY: rows[homedepot.QUERY][start]},
                "items": items[start : start + ITEMS].to_dict("records"),
            }
            for start in starts
        ]

    def _kept(self, name: str, config: Callable[[], Path]) -> Path:
        if not (path := self.folder / "models" / name / "v1").exists():
            shutil.copytree(published(config()), path)
        return path


def shop_requests(catalog_items: int) -> list[Body]:
    random = np.random.default_rng(0)
    return [
        {
            "query": {
                "user_id": f"u{number % VISITORS}",
                "keywords": KEYWORDS[number % len(KEYWORDS)],
                "device": "phone",
            },
            "items": [f"{item:05}" for item in random.choice(catalog_items, ITEMS, replace=False)],
        }
        for number in range(TURNS * TURN)
    ]


@cache
def bare_booster() -> Callable[[], Any]:
    """200 trees of depth 6 on one thread, and a ready 100 × 30 matrix."""
    random = np.random.default_rng(0)
    X = random.normal(size=(5_000, 30)).astype(np.float32)
    rows = xgboost.DMatrix(X, random.integers(2, size=5_000), group=[50] * 100)
    booster = xgboost.train({"objective": "rank:ndcg", "max_depth": 6, "nthread": 1}, rows, 200)
    return partial(booster.inplace_predict, X[:100])


def cpu_seconds(process: psutil.Process) -> float:
    """With its children's, which write the snapshots."""
    return sum(process.cpu_times()[:4])


def cost(work: Callable[[int], Any], clock: Callable[[], float]) -> list[str]:
    """The work and the bare booster take turns, since a shared machine's speed drifts."""
    predict = bare_booster()
    own = bare = 0.0
    for start in range(0, TURNS * TURN, TURN):
        started = clock()
        for number in range(start, start + TURN):
            work(number)
        own += clock() - started
        started = time.thread_time()
        for _ in range(TURN):
            predict()
        bare += time.thread_time() - started
    own, bare = (1_000 * seconds / (TURNS * TURN) for seconds in (own, bare))
    return [f"{own:.2f} ms", f"{bare:.2f} ms", f"{own / bare:.1f}×"]


def give_histories(caller: Caller, bodies: list[Body]) -> None:
    """Afterwards each visitor has 200 impressions and 20 clicks."""
    for body in bodies[: 2 * VISITORS]:
        answer = json.loads(caller.post("/rank", body))
        click = {"event": "click", "search_id": answer["search_id"]}
        clicks = [click | {"item_id": item["id"]} for item in answer["items"][:10]]
        caller.post("/events", {"events": clicks})


@contextmanager
def logging_service(model: Path | str, folder: Path, *flags: str) -> Iterator[tuple[int, Any]]:
    with running_service(model, folder, "--log", str(folder / "log"), *flags) as (client, server):
        yield client.base_url.port, server


def encoded(bodies: list[Body]) -> list[bytes]:
    return [json.dumps(body).encode() for body in bodies]


def server_cost(model: Path, bodies: list[Body]) -> list[str]:
    with scratch() as folder, logging_service(model, folder) as (port, server):
        caller = Caller(port)
        give_histories(caller, bodies)
        data = encoded(bodies)
        return cost(partial(send_another, caller, data, 0), partial(cpu_seconds, server))


def requests(models: Models) -> None:
    films = models.film_requests()
    with_field = [b | {"items": [{"id": i, "vote_avg": 7.5} for i in b["items"]]} for b in films]
    active = models.ranklens(activity={})
    cases = {
        "RankLens": (active, films),
        "RankLens, each item with a field of its own": (active, with_field),
        "RankLens, a model without activity": (models.ranklens(), films),
        "the simulated shop": (models.shop(), shop_requests(2_000)),
        "the same with 2 million items": (models.shop(LARGE_CATALOG), shop_requests(LARGE_CATALOG)),
        "Home Depot text search, titles in the request": (models.text(), models.text_requests()),
    }
    rows = [[f"`/rank`: {name}", *server_cost(*case)] for name, case in cases.items()]
    frames = [pd.DataFrame(body["query"] | {"item_id": body["items"]}) for body in films]
    for name, model in {"without activity": models.ranklens(), "with activity": active}.items():
        score = Ranker.load(model).score
        found = cost(lambda n, score=score: score(frames[n]), time.process_time)
        rows.append([f"`Ranker.score`: RankLens, {name}", *found])
    print_table(["CPU time", "a request", "the bare booster", "ratio"], rows)


def business(models: Models) -> None:
    """A hundred rules, of which most match some item, and changes to the catalog."""
    random = np.random.default_rng(0)
    rules: list[Body] = [{"action": "cap", "by": "brand", "most": 2, "within": 10}]
    for number in range(33):
        item = {"id": f"{random.integers(2_000):05}"}
        when = {"keywords": KEYWORDS[number % len(KEYWORDS)]}
        rules.append({"action": "pin", "items": item, "position": 1 + number % 3, "when": when})
        conditions = {"brand": f"brand {number % 25}", "margin": {"min": number / 60}}
        rules.append({"action": "boost", "items": conditions, "factor": 1.2})
        prices = {"price": {"min": 100 + 3 * number, "max": 101 + 3 * number}}
        rules.append({"action": "hide" if number % 2 else "bury", "items": prices})
    bodies = shop_requests(2_000)
    data = encoded(bodies)
    rows = []
    with scratch() as folder:
        recovery.two_versions(models.shop(), folder)
        with logging_service("shop", folder) as (port, server):
            caller = Caller(port)
            give_histories(caller, bodies)

            def measure(name: str) -> None:
                work = partial(send_another, caller, data, len(rows))
                rows.append([name, *cost(work, partial(cpu_seconds, server))])

            measure("no rules")
            caller.post("/rules", {"rules": rules}, "PUT")
            measure("100 rules")
            caller.post("/rules", {"rules": []}, "PUT")
            changes = [{"id": f"{n:05}", "price": n % 97, "rating": 4} for n in range(100_000)]
            batches = encoded(
                [{"items": changes[n : n + 1_000]} for n in range(0, len(changes), 1_000)]
            )
            started = time.perf_counter()
            accepted = sum(json.loads(caller.post("/items", b))["accepted"] for b in batches)
            rate = accepted / (time.perf_counter() - started)
            measure("no rules, and every item's price and rating changed")
    print_table(["CPU time of `/rank`", "a request", "the bare booster", "ratio"], rows)
    print(f"`/items` in batches of 1,000, with two fields each: {rate:,.0f} a second")


def send_another(caller: Caller, data: list[bytes], round: int, number: int) -> None:
    caller.post("/rank", as_new_search(data[number], f"{round}-{number}"))


def capacity(models: Models) -> None:
    """A minute at half of capacity has two snapshots or so."""
    bodies = models.film_requests()
    data = encoded(bodies)
    with scratch() as folder:
        registry = recovery.two_versions(models.ranklens(activity={}), folder, "films")
        with logging_service("films", folder) as (port, _):
            give_histories(Caller(port), bodies)
            print(f"one worker, {CALLERS} callers:", full := load([port], data, 5_000, CALLERS))
            rate = full.per_second / 2
            print("a minute at half of that:", load([port], data, int(60 * rate), 50, rate))
            threading.Timer(15, promote, [registry, registry.version("v2"), OPERATOR]).start()
            threading.Timer(40, roll_back, [registry, OPERATOR]).start()
            print("with a promotion and a rollback:", load([port], data, int(60 * rate), 50, rate))
            print("200 callers at once:", load([port], data, 5_000, 200))


def beside_training(models: Models) -> None:
    """Half a minute at 100 requests a second, while a million simulated events are trained on."""
    bodies = shop_requests(2_000)
    data = encoded(bodies)
    with scratch() as folder, logging_service(models.shop(), folder) as (port, _):
        give_histories(Caller(port), bodies)
        config = long_log(folder / "long", 1_000_000)
        write_config(config, config, train={"rounds": 5_000})
        script = f"from benchmarks.common import *; published(Path({str(config)!r}))"
        print("alone:", load([port], data, 3_000, 50, 100))
        for name, prefix in {"beside a training": [], "with nice": ["nice"]}.items():
            shutil.rmtree(config.with_name("work"), ignore_errors=True)
            with subprocess.Popen([*prefix, sys.executable, "-c", script], cwd=ROOT) as training:
                print(f"{name}:", load([port], data, 3_000, 50, 100))
                training.terminate()


def watched(models: Models) -> None:
    """A request's cost and the worker's memory, before a promotion and during its watch."""
    bodies = shop_requests(2_000)
    data = encoded(bodies)
    rows = []
    with scratch() as folder:
        registry = recovery.two_versions(models.shop(), folder)
        with logging_service("shop", folder) as (port, server):
            caller = Caller(port)
            give_histories(caller, bodies)
            for name in ("one version", "a watch"):
                work = partial(send_another, caller, data, len(rows))
                figures = cost(work, partial(cpu_seconds, server))
                rows.append([name, *figures, f"{server.memory_info().rss / 1e9:.2f} GB"])
                if len(rows) == 1:
                    promote(registry, registry.version("v2"), OPERATOR)
                    time.sleep(10)  # the service loads it
    print_table(["CPU time of `/rank`", "a request", "the bare booster", "ratio", "memory"], rows)


def events(models: Models) -> None:
    """Clicks of 100,000 visitors, each with its own time."""
    random = np.random.default_rng(0)
    films = models.films.items["item_id"].to_numpy()
    times = iter(pd.date_range(end=pd.Timestamp.now("UTC"), periods=600_000, freq="ms"))

    def batch(size: int) -> Body:
        pairs = zip(random.integers(100_000, size=size), random.choice(films, size), strict=True)
        rows = [{"event": "click", "user_id": f"v{user}", "item_id": film} for user, film in pairs]
        return {"events": [row | {"timestamp": next(times).isoformat()} for row in rows]}

    with scratch() as folder, logging_service(models.ranklens(activity={}), folder) as (port, _):
        caller = Caller(port)
        for size in (BATCH, 10 * BATCH):
            batches = encoded([batch(size) for _ in range(300_000 // size)])
            started = time.perf_counter()
            accepted = sum(json.loads(caller.post("/events", b))["accepted"] for b in batches)
            rate = accepted / (time.perf_counter() - started)
            print(f"`/events` in batches of {size:,}: {rate:,.0f} a second")


def replicas(models: Models) -> None:
    """Two services on one Redis. While one answers, the other only applies its answers."""
    bodies = models.film_requests()
    data = encoded(bodies)
    model = models.ranklens(activity={})
    with (
        scratch() as folder,
        running_redis(folder) as (url, _),
        logging_service(model, folder / "a", "--store", url) as (first, answering),
        logging_service(model, folder / "b", "--store", url) as (second, applying),
    ):
        give_histories(Caller(first), bodies)
        before = cpu_seconds(answering), cpu_seconds(applying)
        alone = load([first], data, count := 10_000, CALLERS)
        time.sleep(1)
        making = 1_000 * (cpu_seconds(answering) - before[0]) / count
        following = 1_000 * (cpu_seconds(applying) - before[1]) / count
        print(f"making an answer {making:.2f} ms, applying it {following:.3f} ms", end=" ")
        print(f"({following / making:.0%})")
        print("one replica:", alone)
        print("two replicas:", load([first, second], data, count, 2 * CALLERS))


def main() -> None:
    parts: dict[str, Callable[[Models], None]] = {
        "requests": requests,
        "business": business,
        "capacity": capacity,
        "training": beside_training,
        "watch": watched,
        "events": events,
        "replicas": replicas,
        "recovery": lambda models: recovery.starts_and_swaps(models.shop()),
        "burst": lambda models: recovery.after_a_burst(models.shop()),
        "day": lambda models: recovery.a_day(models.shop()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--models", type=Path, help="a folder to keep the trained models in")
    options = parser.parse_args()
    for name in set(options.parts) - set(parts):
        parser.error(f"there is no part {name!r}")
    with scratch() as folder:
        models = Models(options.models or folder)
        models.folder.mkdir(exist_ok=True)
        for name in options.parts:
            parts[name](models)


if __name__ == "__main__":
    main()
