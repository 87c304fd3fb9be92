"""Sends held-out news searches and clicks through the service, with a kill in the middle."""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import pandas as pd
import psutil

from benchmarks import news
from benchmarks.common import published, scratch
from clickrank import Ranker


class Call(NamedTuple):
    route: str
    body: dict[str, Any]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(port: int, process: subprocess.Popen, seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)
    raise RuntimeError(f"This did not start: {process.args}")


@contextmanager
def running_service(
    model: Path | str, workdir: Path, *flags: str
) -> Iterator[tuple[httpx.Client, psutil.Popen]]:
    port = free_port()
    command = [sys.executable, "-m", "flows.cli", "api", "--model", str(model), "--port", str(port)]
    with (
        psutil.Popen([*command, "--workdir", workdir, *flags], stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            wait_for(port, server)
            client.get("/health").raise_for_status()
            yield client, server
        finally:
            server.terminate()


def wait_until_served(client: httpx.Client, version: str, seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while (health := client.get("/health").json())["model"] != version:
        if time.monotonic() > deadline or health["status"] != "ok":
            raise RuntimeError(f"{version} is not served: {health}")
        time.sleep(0.1)


@contextmanager
def running_redis(folder: Path) -> Iterator[tuple[str, subprocess.Popen]]:
    port = free_port()
    program = shutil.which("valkey-server") or "redis-server"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(port, server)
            yield f"redis://127.0.0.1:{port}/0", server
        finally:
            server.terminate()


def calls(
    shown: pd.DataFrame,
    touches: pd.DataFrame,
    search: str,
    item: str,
    time: str,
    own: Sequence[str] = (),
) -> list[Call]:
    """A request per search, and one for the events between two. `own` are the items' columns."""
    timed = []
    for _, group in groupby(_records(shown), lambda row: row[search]):
        rows = list(group)
        query = {name: value for name, value in rows[0].items() if name not in (item, *own)}
        items = [{"id": row[item]} | {name: row[name] for name in own} for row in rows]
        timed.append((query[time], "/rank", {"query": query, "items": items}))
    timed += [(row[time], "/events", row) for row in _records(touches)]
    found = []
    for route, run in groupby(sorted(timed, key=lambda entry: entry[0]), lambda entry: entry[1]):
        bodies = [body for *_, body in run]
        found += [Call(route, b) for b in (bodies if route == "/rank" else [{"events": bodies}])]
    return found


def replay(client: httpx.Client, traffic: Sequence[Call]) -> dict[tuple[str, str], float]:
    """The scores, by search id and item."""
    scores = {}
    for route, body in traffic:
        answer = client.post(route, json=body).raise_for_status().json()
        if answer["warnings"] or answer.get("rejected"):
            raise RuntimeError(f"The service answered {answer}.")
        scores |= {(answer["search_id"], i["id"]): i["score"] for i in answer.get("items", ())}
    return scores


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(rows.to_json(orient="records", date_format="iso"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--share", type=float, default=1, help="use only this early share of the log"
    )
    with scratch() as folder:
        data = news.News.prepare(folder, share=parser.parse_args().share)
        model, rows = published(data.configs()[news.WITH_ACTIVITY]), data.held_out
        shown = news.candidates(rows)
        clicks = shown[rows["grade"] > 0].assign(event="click")
        traffic, found = calls(shown, clicks, news.SEARCH, news.ITEM, news.TIME), {}
        for half in (traffic[: len(traffic) // 2], traffic[len(traffic) // 2 :]):
            with running_service(model, folder) as (client, server):
                found |= replay(client, half)
                server.kill()
        live = np.array(
            [found[str(s), i] for s, i in zip(rows[news.SEARCH], rows[news.ITEM], strict=True)]
        )
        whole = Ranker.load(model).score(shown, activity=data.log)
    gaps = np.abs(live - whole)
    print(f"{rows['search_id'].nunique():,} searches, {len(rows):,} scores")
    print(
        f"{(gaps > 1e-6).sum():,} differ by over 1e-6; the largest difference is {gaps.max():.2g}"
    )
    print(f"NDCG@10: {data.ndcg(live).mean():.4f} live, {data.ndcg(whole).mean():.4f} from the log")


if __name__ == "__main__":
    main()
