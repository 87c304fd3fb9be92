"""Starts, promotions and memory behind much simulated traffic. `benchmarks.latency` runs this.

The traffic is recorded by the service's own code, without HTTP or scoring, which would take hours.
"""

import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil

from benchmarks.common import OPERATOR, add_version, print_table, scratch
from benchmarks.replay import running_service
from clickrank.catalog.cells import BatchCells
from clickrank.gate.promotions import promote, roll_back
from clickrank.model.registry import Registry
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shop import KEYWORDS
from clickrank.traffic.records import Answer

PER_SECOND = 50
ITEMS = 100
CATALOG = [f"{number:05}" for number in range(2_000)]
VISITORS = 1_000_000
START = datetime(2025, 2, 1, tzinfo=UTC).timestamp()
REPEATS = 3
BURST = 500_000
_CLICKS_AT_ONCE = 50
_EVENTS_AT_ONCE = 1_000


def first_item(number: np.ndarray | int) -> np.ndarray | int:
    return number * 37 % (len(CATALOG) - ITEMS)


def add_traffic(workdir: Path, searches: range, **flags: str) -> None:
    """Each search shows 100 items to the next of a million visitors, who clicks the first."""
    service = Service(Settings(model="shop", workdir=str(workdir), **flags))
    ranks = list(range(1, ITEMS + 1))
    clicks = []
    for number in searches:
        moment = datetime.fromtimestamp(START + number / PER_SECOND, UTC).isoformat()
        query = {"user_id": f"v{number % VISITORS}", "keywords": KEYWORDS[number % len(KEYWORDS)]}
        items = CATALOG[first_item(number) :][:ITEMS]
        answer = Answer(
            time=moment,
            search_id=f"s{number}",
            model="shop@v1",
            query=query,
            items=items,
            engine_ranks=ranks,
        )
        assert not service.record(answer)
        click = {"event": "click", "search_id": f"s{number}", "product_id": items[0]}
        clicks.append(click | {"timestamp": moment})
        if len(clicks) == _CLICKS_AT_ONCE:
            assert service.events.take([clicks]).accepted == len(clicks)
            clicks = []
        # Snapshots are rarer here than in a service, except for the last ones.
        if number % 100_000 == 0 or (searches.stop - number < 10_000 and number % 500 == 0):
            service.save()
        if number % 2_000 == 0:
            service.catch_up()
            service.trim()
    service.close()


def two_versions(model: Path, workdir: Path, name: str = "shop") -> Registry:
    """The second differs in its digest, so that it has no snapshot of its own."""
    registry = Registry(workdir, name)
    for _ in range(2):
        add_version(registry, model)
    with (registry.folder / "v2" / "bundle.json").open("a") as manifest:
        manifest.write("\n")
    promote(registry, registry.version("v1"), OPERATOR)
    return registry


def swap_seconds(client: httpx.Client, change: Callable[[], object], name: str) -> float:
    started = time.perf_counter()
    change()
    while (health := client.get("/health").json())["model"] != name:
        assert health["status"] == "ok", health
        time.sleep(0.02)
    assert health["status"] == "ok", health
    return time.perf_counter() - started


def measure(registry: Registry) -> list[float]:
    """The seconds of a start, a promotion and a rollback, and the gigabytes after the start."""
    started = time.perf_counter()
    with running_service("shop", registry.workdir) as (client, server):
        start = time.perf_counter() - started
        gigabytes = psutil.Process(server.pid).memory_info().rss / 1e9
        promotion = swap_seconds(
            client, lambda: promote(registry, registry.version("v2"), OPERATOR), "shop@v2"
        )
        rollback = swap_seconds(client, lambda: roll_back(registry, OPERATOR), "shop@v1")
        server.kill()
    return [start, promotion, rollback, gigabytes]


def starts_and_swaps(model: Path) -> None:
    rows = []
    with scratch() as workdir:
        registry = two_versions(model, workdir)
        done = 0
        for searches in (0, 100_000, 1_000_000):
            add_traffic(workdir, range(done, searches))
            done = searches
            runs = [measure(registry) for _ in range(REPEATS)]
            *seconds, gigabytes = map(statistics.median, zip(*runs, strict=True))
            rows.append([f"{searches:,}", *(f"{s:.2f} s" for s in seconds), f"{gigabytes:.2f} GB"])
    print_table(["searches and visitors", "start", "promotion", "rollback", "memory"], rows)


def after_a_burst(model: Path) -> None:
    """The service is killed as soon as it has taken the last event."""
    rows = []
    for n_events in (0, BURST):
        starts = []
        for _ in range(REPEATS):
            with scratch() as workdir:
                two_versions(model, workdir)
                with running_service("shop", workdir) as (client, server):
                    started = time.perf_counter()
                    for first in range(0, n_events, _EVENTS_AT_ONCE):
                        client.post("/events", json=_clicks(first)).raise_for_status()
                    burst = time.perf_counter() - started
                    server.kill()
                started = time.perf_counter()
                with running_service("shop", workdir):
                    starts.append(time.perf_counter() - started)
        rows.append([f"{n_events:,} in {burst:.0f} s", f"{statistics.median(starts):.2f} s"])
    print_table(["events before the kill", "start"], rows)


def _clicks(first: int) -> list[dict[str, object]]:
    return [
        {"event": "click", "user_id": f"v{n}", "product_id": CATALOG[n % len(CATALOG)]}
        for n in range(first, first + _EVENTS_AT_ONCE)
    ]


def a_day(model: Path) -> None:
    """After a restart, each item's clicks must be the sum that the traffic gives."""
    searches = PER_SECOND * 86_400
    with scratch() as workdir:
        two_versions(model, workdir)
        add_traffic(workdir, range(searches))
        service = Service(Settings(model="shop", workdir=str(workdir)))
        loaded = service.model.active.current
        end = pd.Timestamp(START + 86_400, unit="s", tz="UTC")
        query = {"user_id": "v0", "keywords": KEYWORDS[0], "device": "phone", "timestamp": end}
        frame = pd.DataFrame(query | {"product_id": CATALOG})
        cells = BatchCells(loaded.ranker.reader.read(frame), loaded.ranker.bundle.catalogs.values())
        names = loaded.ranker.activity_columns
        found = dict(zip(names, loaded.keeper.activity.read(cells), strict=True))
        trained = dict(zip(names, loaded.ranker.bundle_memory.read(cells), strict=True))
        health = service.health()
        service.close()
    numbers = np.arange(searches)
    weights = 0.5 ** ((86_400 - numbers / PER_SECOND) / (7 * 86_400))
    expected = np.bincount(first_item(numbers), weights, len(CATALOG))
    expected += trained["activity.item_clicks_7d"]
    error = np.abs(found["activity.item_clicks_7d"] - expected).max() / expected.max()
    print(f"{searches:,} searches: the items' clicks are off by at most {error:.1g}", end="; ")
    touches = found["activity.user_all_touches"][0] - trained["activity.user_all_touches"][0]
    print(f"the first visitor has {touches:.0f} of {-(-searches // VISITORS)} clicks", end="; ")
    print(f"/health is {health.status}")
