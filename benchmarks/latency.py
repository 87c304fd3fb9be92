"""`Ranker.score` and the service on 100 RankLens candidates, beside a bare booster."""

import argparse
import itertools
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import pandas as pd
import psutil
import xgboost

from benchmarks.common import print_table, scratch, write_config
from benchmarks.ranklens import LastLists
from benchmarks.replay import published, running_service
from clickrank import Ranker

REQUESTS, TURN, CLIENTS, BATCH = 1_000, 100, 8, 100


class Latency(NamedTuple):
    """In milliseconds."""

    p50: float
    p99: float
    booster: float


def latency(work: Callable[[int], Any], then: Callable[[int, Any], Any] | None = None) -> Latency:
    """The work and the bare booster take turns, since a shared machine's speed drifts.

    The first turn of each is a warm-up. `then` is not timed.
    """
    times, bare_times, predict = [], [], bare_booster()
    for start in range(0, REQUESTS, TURN):
        for number in range(start, start + TURN):
            started = time.perf_counter()
            result = work(number)
            times.append(time.perf_counter() - started)
            if then:
                then(number, result)
        bare_times += timeit.repeat(predict, number=1, repeat=TURN)
    p50, p99 = 1_000 * np.quantile(times[TURN:], [0.5, 0.99])
    return Latency(p50, p99, 1_000 * float(np.median(bare_times[TURN:])))


@cache
def bare_booster() -> Callable[[], Any]:
    random = np.random.default_rng(0)
    X, y = random.normal(size=(5_000, 30)).astype(np.float32), random.integers(2, size=5_000)
    booster = xgboost.train(
        {"objective": "rank:ndcg"}, xgboost.DMatrix(X, y, group=[50] * 100), 200
    )
    return partial(booster.inplace_predict, X[:100])


def rank(client: httpx.Client, rows: dict[str, Any]) -> httpx.Response:
    return client.post("/rank", json=rows).raise_for_status()


def one_at_a_time(client: httpx.Client, bodies: list[dict[str, Any]], clicks: bool) -> Latency:
    def click(number: int, response: httpx.Response) -> None:
        answer = response.json()
        event = {
            "event": "click",
            "search_id": answer["search_id"],
            "item_id": answer["items"][0]["id"],
        }
        client.post("/events", json=event | bodies[number]["query"]).raise_for_status()

    return latency(lambda number: rank(client, bodies[number]), click if clicks else None)


def under_load(client: httpx.Client, bodies: list[dict[str, Any]]) -> str:
    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        times = list(pool.map(lambda body: rank(client, body).elapsed.total_seconds(), bodies))
    rate, (p50, p99) = (
        len(bodies) / (time.perf_counter() - started),
        np.quantile(times, [0.5, 0.99]),
    )
    return f"{rate:.0f} requests a second, p50 {1_000 * p50:.0f} ms, p99 {1_000 * p99:.0f} ms"


def batches(items: np.ndarray) -> Iterator[list[dict[str, Any]]]:
    """Clicks of 100,000 visitors, each with its own time."""
    random = np.random.default_rng(0)
    while True:
        users, now = random.integers(100_000, size=BATCH).tolist(), pd.Timestamp.now("UTC")
        yield [
            {"event": "click", "user_id": f"v{user}", "item_id": item, "timestamp": now.isoformat()}
            for user, item in zip(users, random.choice(items, BATCH), strict=True)
        ]


def intake(client: httpx.Client, process: psutil.Process, items: np.ndarray, events: int) -> str:
    started, stream, megabytes = time.perf_counter(), batches(items), []
    for _ in range(5):
        for batch in itertools.islice(stream, events // 5 // BATCH):
            receipt = client.post("/events", json={"events": batch}).raise_for_status().json()
            assert receipt["accepted"] == BATCH, receipt
        megabytes.append(f"{process.memory_info().rss / 1e6:.0f}")
    rate = events / (time.perf_counter() - started)
    return f"{rate:,.0f} a second; MB after each fifth of {events:,}: {', '.join(megabytes)}"


def models(data: LastLists) -> dict[str, Path]:
    plain = data.configs()["default plan"]
    with_activity = write_config(plain.with_name("activity.toml"), plain, activity={})
    return {"default plan": published(plain), "with activity": published(with_activity)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="how many to post")
    events = parser.parse_args().events
    with scratch() as folder:
        data = LastLists.prepare(folder)
        plain, with_activity = models(data).values()
        users, films = data.training["user_id"].unique(), data.items["item_id"]
        frames = [
            pd.DataFrame({"user_id": users[n], "item_id": films.sample(100, random_state=n).array})
            for n in range(REQUESTS)
        ]
        bodies = [
            {"query": {"user_id": rows["user_id"][0]}, "items": rows["item_id"].tolist()}
            for rows in frames
        ]
        score, notes = Ranker.load(plain).score, []
        found = {"`Ranker.score`, default plan": latency(lambda n: score(frames[n]))}
        with running_service(plain, folder / "plain") as (client, _):
            found["`/rank`, default plan"] = one_at_a_time(client, bodies, clicks=False)
        log = ["--log", str(folder / "log")]
        with running_service(with_activity, folder / "one", *log) as (client, process):
            found["`/rank` with activity and logging"] = one_at_a_time(client, bodies, clicks=True)
            notes.append(f"{CLIENTS} clients, one worker: {under_load(client, bodies)}")
            notes.append(f"`/events`: {intake(client, process, films.to_numpy(), events)}")
        with running_service(with_activity, folder / "two", *log, "--workers", "2") as (client, _):
            under_load(client, bodies[:300])  # until both have started
            notes.append(f"{CLIENTS} clients, two workers: {under_load(client, bodies)}")
    rows = [
        [name, *(f"{ms:.2f} ms" for ms in times), f"{times.p50 / times.booster:.1f}×"]
        for name, times in found.items()
    ]
    print_table(["", "p50", "p99", "the bare booster's p50", "ratio"], rows)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
