"""`Ranker.score` and the API on 100 RankLens candidates, beside a bare booster."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable

import httpx
import numpy as np
import pandas as pd
import xgboost

from benchmarks.common import print_table, running_prefect, scratch
from benchmarks.ranklens import LastLists
from clickrank import Ranker

REQUESTS = 1_000


def milliseconds(work: Callable[[int], object]) -> np.ndarray:
    """The median and the 99th percentile, after a warm-up."""
    times = []
    for number in range(REQUESTS):
        started = time.perf_counter()
        work(number)
        times.append(time.perf_counter() - started)
    return 1_000 * np.quantile(times[REQUESTS // 10 :], [0.5, 0.99])


def bare_booster() -> np.ndarray:
    random = np.random.default_rng(0)
    X, y = random.normal(size=(5_000, 30)).astype(np.float32), random.integers(2, size=5_000)
    booster = xgboost.train(
        {"objective": "rank:ndcg"}, xgboost.DMatrix(X, y, group=[50] * 100), 200
    )
    return milliseconds(lambda _: booster.inplace_predict(X[:100]))


def through_the_api(model: str, requests: list[pd.DataFrame]) -> np.ndarray:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "flows.cli",
        "api",
        "--model",
        model,
        "--port",
        str(port),
    ]
    bodies = [
        {"query": {"user_id": rows["user_id"][0]}, "items": rows["item_id"].tolist()}
        for rows in requests
    ]
    patient = httpx.HTTPTransport(retries=8)
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=patient) as client,
    ):
        try:
            return milliseconds(lambda n: client.post("/rank", json=bodies[n]).raise_for_status())
        finally:
            server.terminate()


def main() -> None:
    with scratch() as folder:
        data = LastLists.prepare(folder)
        with running_prefect():
            from flows.train import train

            models = {n: train(str(c), str(folder / n))["model"] for n, c in data.configs().items()}
        users, films = data.training["user_id"].unique(), data.items["item_id"]
        requests = [
            pd.DataFrame({"user_id": users[n], "item_id": films.sample(100, random_state=n).array})
            for n in range(REQUESTS)
        ]
        found = {"bare booster, 200 trees, 100 × 30": bare_booster()}
        for name, model in models.items():
            score = Ranker.load(model).score
            found[f"`Ranker.score`, {name}"] = milliseconds(
                lambda n, score=score: score(requests[n])
            )
            found[f"`POST /rank`, {name}"] = through_the_api(model, requests)
    bare = next(iter(found.values()))[0]
    rows = [
        [n, f"{p50:.2f} ms", f"{p99:.2f} ms", f"{p50 / bare:.0f}×"]
        for n, (p50, p99) in found.items()
    ]
    print_table(["", "p50", "p99", "p50 over the booster's"], rows)


if __name__ == "__main__":
    main()
