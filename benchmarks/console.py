"""How fast the console's pages open on a month of traffic, and how quiet the monitor is.

python -m benchmarks.console [pages] [drift] [estimate]
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from benchmarks import homedepot, news
from benchmarks.common import OPERATOR, print_table, scratch, write_config
from benchmarks.latency import encoded, shop_requests
from benchmarks.load import load
from benchmarks.replay import running_service
from clickrank.catalog.changes import PastChanges
from clickrank.gate.promotions import promote
from clickrank.model.registry import Registry
from clickrank.monitoring.drift import check_drift
from clickrank.monitoring.rollup import roll_up
from clickrank.simulation.shop import Shop
from clickrank.traffic.log import SUFFIX, LogWriter
from clickrank.traffic.records import Answer, Reported

DAYS, SHOWN, CHECK_EVERY = 30, 20, 250


def registry_of(config: Path) -> Registry:
    """With the model as its current version."""
    workdir = config.parent / "work"
    command = [sys.executable, "-m", "flows.train", "--config", config, "--workdir", workdir]
    output = subprocess.run([*command, "--json"], capture_output=True, check=False).stdout
    model = Path(json.loads(output)["model"])
    registry = Registry(workdir, model.parent.name)
    promote(registry, registry.version(model.name), OPERATOR)
    return registry


def day_of_lines(start: datetime, count: int) -> Iterator[str]:
    """Of a million visitors and 100,000 queries. Every other search has a click."""
    random = np.random.default_rng(start.toordinal())
    lists = [[f"{n:05}" for n in random.choice(2_000, SHOWN, replace=False)] for _ in range(999)]
    words, users = random.zipf(1.2, count) % 100_000, random.integers(1_000_000, size=count)
    for number, (word, user) in enumerate(zip(words.tolist(), users.tolist(), strict=True)):
        moment = (start + timedelta(number / count)).isoformat()
        id, items = f"{start:%m%d}-{number}", lists[number % len(lists)]
        query = {"keywords": f"words {word}", "device": "phone", "user_id": f"u{user}"}
        answer = {"type": "answer", "time": moment, "search_id": id, "model": "shop@v1"}
        answer |= {"query": query, "items": items, "engine_ranks": list(range(1, SHOWN + 1))}
        yield json.dumps(answer | {"milliseconds": 2})
        if number % 2:
            click = {"search_id": id, "item_id": items[0], "event": "click"}
            yield json.dumps({"type": "events", "time": moment, "events": [click]})


def a_month(folder: Path, searches: int) -> tuple[Registry, Path, datetime]:
    """A model with activity, its log, and that log's first day."""
    config = Shop(items=2_000).write(folder, searches=2_000)
    registry, log = registry_of(write_config(config, config, activity={})), folder / "log"
    log.mkdir()
    first = datetime.now(UTC).replace(hour=0, minute=0, second=0) - timedelta(DAYS)
    for start in (first + timedelta(day) for day in range(DAYS)):
        with gzip.open(log / f"{start:%Y%m%dT%H}{SUFFIX}.gz", "wt", 1) as file:
            file.writelines(f"{line}\n" for line in day_of_lines(start, searches // DAYS))
    return registry, log, first


def estimate() -> None:
    """`clickrank evaluate --log` on a million searches that no monitor has rolled up."""
    with scratch() as folder:
        registry, log, _ = a_month(folder, 1_000_000)
        draft = folder / "draft.json"
        draft.write_text('[{"action": "bury", "items": {"rating": {"max": 3}}}]')
        flags = ["--model", "shop", "--workdir", registry.workdir, "--log", log, "--rules", draft]
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "flows.cli", "evaluate", *flags])
        usage = os.wait4(process.pid, 0)[2]
        print(
            f"That took {time.perf_counter() - started:.0f} s and {usage.ru_maxrss / 1e6:.2f} GB."
        )


def pages(searches: int) -> None:
    with scratch() as folder:
        registry, log, first = a_month(folder, searches)
        started = time.process_time()
        records = roll_up(registry, [log]).records
        size = sum(path.stat().st_size for path in registry.workdir.glob("monitor/*/*/*"))
        seconds = time.process_time() - started
        print(
            f"Rolling up {records:,} records took {seconds:.0f} s of CPU and {size / 1e9:.2f} GB."
        )
        paths = {
            "Overview": "/",
            "Searches": "/console/searches",
            "a common query's searches": "/console/searches?find=words 1",
            "a visitor's searches": "/console/searches?find=u4711",
            "the oldest search, explained": f"/console/search?id={first:%m%d}-1",
            "Try": "/console/try?q.keywords=words 7&q.user_id=u1&q.device=phone",
        } | {name: f"/console/{name.lower()}" for name in ("Rules", "Experiments", "Models")}
        with running_service("shop", registry.workdir, "--log", str(log)) as (client, _):
            rows = [[name, *(opened(client, path) for _ in "12")] for name, path in paths.items()]
            print_table(["page", "first", "again"], rows)
            beside_ranking(client, list(paths.values()))


def opened(client: httpx.Client, path: str) -> str:
    return f"{client.get(path).raise_for_status().elapsed.total_seconds():.2f} s"


def beside_ranking(client: httpx.Client, paths: list[str]) -> None:
    bodies, ports, done = encoded(shop_requests(2_000)), [client.base_url.port], threading.Event()
    longest = 0.0

    def browse() -> None:
        nonlocal longest
        while True:
            for path in paths:
                longest = max(longest, client.get(path).elapsed.total_seconds())
                if done.wait(1):
                    return

    print("/rank alone:", load(ports, bodies, 3_000, 20, 100))
    (browser := threading.Thread(target=browse)).start()
    print("/rank beside a page a second:", load(ports, bodies, 3_000, 20, 100))
    done.set()
    browser.join()
    print(f"The slowest of those pages took {longest:.2f} s.")


def alarms(config: Path, rows: pd.DataFrame, query: list[str], item: str) -> list[object]:
    """The rows are traffic after training, with `search_id`, `grade` and `time`."""
    registry, log = registry_of(config), config.parent / "log"
    own = [name for name in rows if name not in (*query, item, "search_id", "grade", "time")]
    writer, found, checks = LogWriter(log), Counter[str](), 0
    for number, (id, shown) in enumerate(rows.groupby("search_id", sort=False), 1):
        plain = json.loads(shown.drop(columns="time").to_json())
        lists = {name: list(values.values()) for name, values in plain.items()}
        moment = shown["time"].iloc[0].isoformat()
        answer = Answer(
            time=moment,
            search_id=str(id),
            model=None,
            query={name: lists[name][0] for name in query},
            items=lists[item],
            engine_ranks=list(range(1, len(shown) + 1)),
            values={name: lists[name] for name in own},
        )
        writer.append(answer)
        name = {"event": "click", "search_id": str(id)}
        if clicks := [name | {"item_id": own} for own in shown[item][shown["grade"] > 0]]:
            writer.append(Reported(time=moment, events=clicks))
        if number % CHECK_EVERY == 0:
            roll_up(registry, [log])
            drift = check_drift(registry, PastChanges([]), now=shown["time"].iloc[0].timestamp())
            checks += not drift.unchecked
            found.update(finding.text for finding in drift.findings)
    writer.close()
    return [checks, found.total(), "; ".join(list(found)[:3])]


def drift() -> None:
    rows, start = [], pd.Timestamp("2025-01-01", tz="UTC")
    with scratch() as folder:
        data = news.News.prepare(folder)
        later = news.one_row_per_item(data.log[len(data.log) * 4 // 5 :])
        later["time"] = later.pop(news.TIME).dt.tz_localize("UTC")
        query = [news.SEARCH, "user_id", "session_id", "device_type"]
        rows.append(["news", *alarms(data.configs()[news.PLAIN], later, query, news.ITEM)])
    with scratch() as folder:
        depot = homedepot.HomeDepot.prepare(folder)
        later = depot.held_out.assign(search_id=depot.held_out[homedepot.QUERY], time=start)
        later = later.iloc[np.argsort(pd.util.hash_pandas_object(later["search_id"], index=False))]
        rows.append(["Home Depot", *alarms(depot.config, later, [homedepot.QUERY], homedepot.ITEM)])
    with scratch() as folder:
        shop, query = Shop(), ["keywords", "device", "user_id"]
        days = [
            shop.searches(1_000, day).assign(time=start + timedelta(day)) for day in range(50, 80)
        ]
        later = pd.concat(days)[[*query, "product_id", "search_id", "grade", "time"]]
        later = later.merge(shop.catalog, on="product_id", how="left")
        config = shop.write(folder, searches=4_000)
        rows.append(["simulated shop", *alarms(config, later, query, "product_id")])
    print_table(["ordinary traffic", "checks", "findings", "such as"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pages", "drift", "estimate"])
    parser.add_argument("--searches", type=int, default=5_000_000)
    options = parser.parse_args()
    if "pages" in options.parts:
        pages(options.searches)
    if "drift" in options.parts:
        drift()
    if "estimate" in options.parts:
        estimate()


if __name__ == "__main__":
    main()
