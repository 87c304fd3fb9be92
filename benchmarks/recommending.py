"""A recommender on simulated shops: reranking search, how training scales, and a request's cost.

python -m benchmarks.recommending [rerank] [scale] [orders] [requests]
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.common import (
    day_one_config,
    print_table,
    published,
    running_prefect,
    scratch,
    write_config,
)
from benchmarks.latency import TURN, TURNS, VISITORS, cost, cpu_seconds, encoded, logging_service
from benchmarks.load import Caller, as_new_search
from clickrank import Ranker
from clickrank.config import load_config
from clickrank.evaluation.metrics import ndcg
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.release import release
from clickrank.simulation.orders import order_lines
from clickrank.simulation.sessions import Sessions
from clickrank.simulation.shop import CLICK_CHANCE, START, as_events

ROLES = {"item": "product_id", "session": "session_id", "user": "user_id", "time": "timestamp"}


def rerank() -> None:
    """Six days of views, carts and orders train it. It then serves, and its log trains the next."""
    simulation = Sessions()
    searches, pages = simulation.log(sessions=6_000, days=12)
    events = pd.concat([as_events(searches).query("event != 'view'"), pages.assign(event="view")])
    launch, takeover = START + pd.Timedelta("6D"), START + pd.Timedelta("10D")
    random = np.random.default_rng(0)
    with scratch() as folder, running_prefect() as server:
        from flows.train import train

        events[events["timestamp"] < launch][[*ROLES.values(), "event"]].to_parquet(
            folder / "a.parquet"
        )
        simulation.shop.catalog.to_parquet(folder / "items.parquet")
        data = {"interactions": "a.parquet", "items": "items.parquet"}
        views = write_config(
            folder / "views.toml", name="shop", data=data, columns=ROLES, recommend={}
        )
        server.run(train, config=str(views), workdir=str(folder))

        rows = []
        with logging_service("shop", folder) as (port, _):
            caller = Caller(port)
            for start, end in ((launch, takeover), (takeover, takeover + pd.Timedelta("2D"))):
                if start == takeover:
                    data = {"interactions": "log", "items": "items.parquet"}
                    result = server.run(
                        train, config=str(day_one_config(folder, data=data)), workdir=str(folder)
                    )
                    print(f"The day-one recipe's model was {result['gate']['outcome']}.")
                    time.sleep(10)
                own, viewed = (
                    rows[rows["timestamp"].between(start, end)] for rows in (searches, pages)
                )
                model, values = _served(caller, own, viewed, random)
                rows.append([model, *(f"{value:.3f}" for value in values)])
    print_table(["model", "true NDCG@10", "the engine's", "the best rated first"], rows)


def _served(
    caller: Caller, searches: pd.DataFrame, pages: pd.DataFrame, random: np.random.Generator
) -> tuple[str, np.ndarray]:
    """Shoppers click by true relevance, and look at position p with a chance of 1 / p."""
    ratings = Sessions().shop.catalog.set_index("product_id")["rating"]
    views = pages.assign(event="view", timestamp=pages["timestamp"].map(pd.Timestamp.isoformat))
    n_sent, found = 0, []
    for _, rows in searches.groupby("search_id", sort=False):
        first = rows.iloc[0]
        if (n_due := int(pages["timestamp"].searchsorted(first["timestamp"]))) > n_sent:
            caller.post("/events", {"events": views[n_sent:n_due].to_dict("records")})
            n_sent = n_due
        query = first[["user_id", "session_id", "keywords", "device"]].to_dict()
        query["timestamp"] = first["timestamp"].isoformat()
        answer = json.loads(
            caller.post("/rank", {"query": query, "items": rows["product_id"].tolist()})
        )
        order = [item["id"] for item in answer["items"]]
        relevance = rows.set_index("product_id")["relevance"]
        chances = CLICK_CHANCE[relevance[order]] / np.arange(1, len(order) + 1)
        later = (first["timestamp"] + pd.Timedelta("20s")).isoformat()
        click = {"event": "click", "search_id": answer["search_id"], "timestamp": later}
        clicked = np.array(order)[random.random(len(order)) < chances]
        caller.post("/events", {"events": [click | {"item_id": id} for id in clicked]})
        orders = order, relevance.index, ratings[order].sort_values(ascending=False).index
        scores = -np.arange(len(order))
        found.append([ndcg(0 * scores, relevance[own].to_numpy(), scores)[0] for own in orders])
    return answer["model"], np.nanmean(found, axis=0)


def browsing(n_events: int, n_items: int, length: int = 5) -> pd.DataFrame:
    """Visits that start at a popular item, and wander among its neighbours."""
    random = np.random.default_rng(0)
    visits = n_events // length
    starts = (n_items * random.random((visits, 1)) ** 2).astype(int)
    items = (starts + random.integers(-8, 9, (visits, length)).cumsum(axis=1)) % n_items
    seconds = np.linspace(0, 30 * 86_400, visits)[:, None] + 20 * np.arange(length)
    return pd.DataFrame(
        {
            "session_id": np.arange(visits).repeat(length),
            "product_id": items.ravel(),
            "timestamp": START + pd.to_timedelta(seconds.ravel().round(), "s"),
        }
    )


def _config(folder: Path, log: pd.DataFrame, **sections: dict) -> Path:
    log.to_parquet(folder / "log.parquet")
    columns = {role: name for role, name in (ROLES | {"order": "order_id"}).items() if name in log}
    sections = {"data": {"interactions": "log.parquet"}, "columns": columns} | sections
    return write_config(folder / "a.toml", **{"recommend": {"moments": 10_000}} | sections)


def _prepare(config: Path) -> list[str]:
    with Cache.open(config.parent / "work") as cache:
        started = time.perf_counter()
        pipeline = Pipeline(load_config(config), cache)
        pipeline.activity()
        pipeline.recommending()
    seconds = time.perf_counter() - started
    return [
        f"{seconds:.1f} s",
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB",
    ]


def scale() -> None:
    """Of the stages that grow with the log. The later ones see only the sample of moments."""
    usual = browsing(1_000_000, 50_000)
    logs = {
        "1 million events": usual,
        "10 million": browsing(10_000_000, 50_000),
        "1 million, a tenth in one visit": usual.assign(
            session_id=usual["session_id"].mask(usual.index % 10 == 0, -1)
        ),
        "1 million, one item in every visit": usual.assign(
            product_id=usual["product_id"].mask(usual.index % 5 == 0, 0)
        ),
        "1 million, 2,000 items and visits of 50": browsing(1_000_000, 2_000, 50).pipe(
            lambda log: log.assign(
                product_id=np.random.default_rng(0).permutation(log["product_id"])
            )
        ),
    }
    rows = []
    for name, log in logs.items():
        with scratch() as folder, ProcessPoolExecutor(1, get_context("forkserver")) as pool:
            rows.append([name, *pool.submit(_prepare, _config(folder, log)).result()])
    print_table(["log", "time", "peak memory"], rows)


def _train(config: Path) -> list[str]:
    with Cache.open(config.parent / "work") as cache:
        started = time.perf_counter()
        print(release(Pipeline(load_config(config), cache)))
        print({stage.name: round(stage.seconds) for stage in cache.records})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [f"{time.perf_counter() - started:.0f} s", f"{peak:.1f} GB"]


def _loaded(workdir: Path) -> list[str]:
    """A process that has answered for a customer, and of that the table of purchases."""
    ranker = Ranker.load("model", workdir=workdir)
    ranker.recommend(pd.DataFrame({"user_id": [1]}), kind="again")
    assert ranker.bundle.recommending
    sizes = (
        psutil.Process().memory_info().rss,
        ranker.bundle.recommending.neighbours.purchases.nbytes,
    )
    return [f"{size / 1e9:.2f} GB" for size in sizes]


def orders() -> None:
    """All stages and the gate, on ten million lines of a million customers and 50,000 items."""
    items = np.arange(50_000)
    with scratch() as folder:
        catalog = {"product_id": items, "category": [f"c{n}" for n in items % 2_000]}
        pd.DataFrame(catalog).to_parquet(folder / "items.parquet")
        config = _config(
            folder,
            order_lines(items % 2_000, 5_000_000, 1_000_000, START),
            data={"interactions": "log.parquet", "items": "items.parquet"},
            recommend={},
        )
        row = []
        for work, path in ((_train, config), (_loaded, folder / "work")):
            with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
                row += pool.submit(work, path).result()
    print_table(["training", "peak memory", "a ranker's memory", "of that, purchases"], [row])


def requests() -> None:
    """With a million items in the catalog, and visitors who have touched 20."""
    n_items = 1_000_000
    random = np.random.default_rng(0)
    with scratch() as folder:
        ids = np.arange(n_items)
        catalog = {
            "product_id": ids,
            "brand": (ids // 50).astype(str),
            "category": [f"c{n}" for n in random.integers(100, size=n_items)],
            "price": random.lognormal(3, 1, n_items),
        }
        pd.DataFrame(catalog).to_parquet(folder / "items.parquet")
        data = {"interactions": "log.parquet", "items": "items.parquet"}
        model = published(_config(folder, browsing(3_000_000, n_items), data=data))
        visits = browsing(20 * VISITORS, n_items, 20).drop(columns="timestamp").astype(str)
        visits["session_id"] = "new " + visits["session_id"]
        queries = [{"query": {"session_id": f"new {n % VISITORS}"}} for n in range(TURNS * TURN)]
        listed = [
            own | {"items": random.choice(n_items, 100).astype(str).tolist()} for own in queries
        ]
        filtered = [own | {"filter": {"category": f"c{n % 100}"}} for n, own in enumerate(queries)]
        kinds = {"/rank": listed, "/recommend": queries, "/recommend with a filter of 1%": filtered}
        with logging_service(model, folder) as (port, server):
            caller = Caller(port)
            caller.post("/events", {"events": visits.to_dict("records")})
            process = psutil.Process(server.pid)
            rows = []
            for name, asked in kinds.items():
                route, bodies = name.split()[0], encoded(asked)

                def ask(number: int, route: str = route, bodies: list[bytes] = bodies) -> None:
                    caller.post(route, as_new_search(bodies[number], f"{id(bodies)}-{number}"))

                rows.append([name, *cost(ask, lambda: cpu_seconds(process))])
    print_table(["route", "CPU time", "bare booster", "ratio"], rows)


def main() -> None:
    parts = {"rerank": rerank, "scale": scale, "orders": orders, "requests": requests}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all")
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
