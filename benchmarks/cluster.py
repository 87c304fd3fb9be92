"""Replicas that share only a bucket and a Redis: a day of mishaps, their calls, and a start.

python -m benchmarks.cluster [mishaps] [calls] [start] [requests]

The bucket is moto's S3-compatible server on loopback, and the shop is simulated.
"""

import argparse
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx
import numpy as np
import psutil

from benchmarks import latency, recovery
from benchmarks.common import (
    OPERATOR,
    ROOT,
    add_version,
    print_table,
    running_prefect,
    scratch,
    write_config,
)
from benchmarks.load import Caller
from benchmarks.replay import free_port, running_redis, running_service, wait_for
from clickrank.gate.promotions import promote
from clickrank.model.registry import LOCATION, Registry
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shop import Shop
from clickrank.simulation.shoppers import shoppers
from clickrank.traffic.log import read_log
from clickrank.traffic.records import Reported

REGISTRY, LOG = "s3://shop/models", "s3://shop/traffic"
_LISTING = re.compile(r"GET /[^/ ]*\?")


@contextmanager
def running_bucket(folder: Path) -> Iterator[subprocess.Popen]:
    """With a bucket `shop`. This process and those that it starts are pointed at it."""
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.s3", str(port)]
    variables = {
        "AWS_ENDPOINT_URL": (address := f"http://127.0.0.1:{port}"),
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        (folder / "bucket.log").open("w") as calls,
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=calls, cwd=ROOT) as server,
        patch.dict(os.environ, variables),
    ):
        try:
            wait_for(port, server)
            httpx.put(f"{address}/shop", trust_env=False, timeout=60).raise_for_status()
            yield server
        finally:
            server.kill()


def seconds_until(check: Callable[[], Any], most: float = 180) -> float:
    started = time.monotonic()
    while time.monotonic() < started + most:
        with suppress(httpx.TransportError):
            if check():
                return time.monotonic() - started
        time.sleep(0.05)
    raise RuntimeError(f"Still not true after {most} s.")


class Replica:
    def __init__(self, folder: Path, store: str):
        """It starts in an empty folder, and is ready when this returns."""
        folder.mkdir()
        port = free_port()
        command = [sys.executable, "-m", "flows.cli", "api", "--model", "shop", "--port", str(port)]
        command += [
            "--registry",
            REGISTRY,
            "--log",
            LOG,
            "--store",
            store,
            "--workdir",
            str(folder),
        ]
        self.process = psutil.Popen(command, cwd=ROOT)
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.accepted: dict[str, float] = {}
        """When it took each event."""
        try:
            self.start_seconds = seconds_until(lambda: self.client.get("/ready").is_success)
        except RuntimeError:
            self.stop(signal.SIGKILL)
            raise

    def get(self, route: str) -> dict[str, Any]:
        return self.client.get(route).raise_for_status().json()

    def stop(self, how: int = signal.SIGTERM) -> None:
        if self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait()
        self.client.close()


@dataclass
class Cluster:
    folder: Path
    store: str
    bucket: subprocess.Popen
    ready: list[Replica] = field(default_factory=list)
    started: list[Replica] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    n_requests: int = 0
    _balancer: threading.Lock = field(default_factory=threading.Lock)
    _names: Iterator[int] = field(default_factory=itertools.count)

    def add(self) -> Replica:
        replica = Replica(self.folder / f"replica-{next(self._names)}", self.store)
        self.started.append(replica)
        self.ready.append(replica)
        return replica

    def remove(self, replica: Replica, how: int = signal.SIGTERM) -> None:
        with self._balancer:
            self.ready.remove(replica)
        replica.stop(how)

    def train(self, interactions: list[str], *flags: str) -> Path:
        """In an empty workdir, which it returns."""
        config = self.folder / "shop" / "clickrank.toml"
        if not config.exists():
            config = Shop().write(config.parent, searches=1_000).rename(config)
        sections = {"train": {"rounds": 30}, "gate": {"enabled": False}, "activity": {}}
        write_config(config, config, data={"interactions": interactions}, **sections)
        workdir = self.folder / f"trainer-{next(self._names)}"
        places = "--config", config, "--workdir", workdir, "--registry", REGISTRY
        command = [sys.executable, "-m", "flows.train", *places, *flags]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return workdir

    def seconds_to_agree(self, route: str, key: str, value: Any) -> float:
        return seconds_until(lambda: all(own.get(route)[key] == value for own in self.ready))

    @contextmanager
    def traffic(self) -> Iterator[None]:
        """Ten shoppers a second. The search goes to one replica, and its events to the next."""
        stop = threading.Event()

        def shop() -> None:
            random = np.random.default_rng(0)
            for number, shopper in enumerate(itertools.cycle(shoppers(2_000, day=9))):
                if stop.wait(0.1):
                    return
                with self._balancer:
                    first, second = (self.ready[(number + n) % len(self.ready)] for n in (0, 1))
                    if answer := self._post(first, "/rank", shopper.request):
                        events = shopper.events(answer, random)
                        events = [e | {"event_id": f"{number}-{n}"} for n, e in enumerate(events)]
                        if events and self._post(second, "/events", {"events": events}):
                            second.accepted |= {own["event_id"]: time.time() for own in events}

        with ThreadPoolExecutor(1) as thread:
            shopping = thread.submit(shop)
            try:
                yield
            finally:
                stop.set()
            shopping.result()

    def _post(self, replica: Replica, route: str, body: Any) -> dict[str, Any] | None:
        self.n_requests += 1
        try:
            return replica.client.post(route, json=body).raise_for_status().json()
        except httpx.HTTPError as error:
            self.failures.append(f"{route}: {error!r}")
            return None


@contextmanager
def running_cluster(folder: Path) -> Iterator[Cluster]:
    with running_bucket(folder) as bucket, running_redis(folder) as (store, _):
        cluster = Cluster(folder, store, bucket)
        try:
            yield cluster
        finally:
            for replica in cluster.started:
                replica.stop(signal.SIGKILL)


def _add_rules(replica: Replica, names: list[str]) -> None:
    """Each by reading the rules and saving them again, as an editor does."""
    for name in names:
        rule = {"name": name, "action": "bury", "items": {"id": name}}

        def is_saved(rule: dict[str, Any] = rule) -> bool:
            stored = replica.get("/rules")
            reply = replica.client.put("/rules", json=stored | {"rules": [*stored["rules"], rule]})
            return reply.status_code != 409 and reply.raise_for_status().is_success

        seconds_until(is_saved)


def go_through_mishaps(folder: Path, pause_seconds: float = 60) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    with running_cluster(folder) as cluster:
        cluster.train(["logs"])
        first_three = [cluster.add() for _ in range(3)]
        with cluster.traffic():
            for replica in first_three:
                cluster.add()
                cluster.remove(replica)
            cluster.train(["logs", LOG], "--no-promote")
            cluster.remove(killed := cluster.ready[0], signal.SIGKILL)
            killed_at = time.time()
            cluster.add()

            promotion = {"version": "v2", "current": "v1"}
            cluster.ready[0].client.post("/models/shop/promote", json=promotion).raise_for_status()
            seen["seconds to agree on a promotion"] = cluster.seconds_to_agree(
                "/health", "model", "shop@v2"
            )
            with ThreadPoolExecutor(2) as editors:
                names = [[f"{editor}{number}" for number in range(3)] for editor in "ab"]
                list(editors.map(_add_rules, cluster.ready[:2], names))
            seen["seconds to agree on rules"] = cluster.seconds_to_agree("/rules", "revision", 6)
            seen["rules"] = sorted(rule["name"] for rule in cluster.ready[2].get("/rules")["rules"])

            cluster.bucket.send_signal(signal.SIGSTOP)
            said = cluster.seconds_to_agree("/health", "status", "stale")
            time.sleep(max(pause_seconds - said, 0))
            seen["seconds to say that the bucket is down"] = said
            seen["served meanwhile"] = [own.get("/ready")["model"] for own in cluster.ready]
            cluster.bucket.send_signal(signal.SIGCONT)
            seen["seconds to be well again"] = cluster.seconds_to_agree("/health", "status", "ok")
        for replica in cluster.ready[:]:
            cluster.remove(replica)
        (copy,) = cluster.train(["logs", LOG]).glob("buckets/*/training")
    records = (record for record in read_log(copy) if isinstance(record, Reported))
    trained = Counter(event["event_id"] for record in records for event in record.events)
    accepted = {id for replica in cluster.started for id in replica.accepted}
    lost = [killed_at - at for id, at in killed.accepted.items() if id not in trained]
    return seen | {
        "requests": cluster.n_requests,
        "failures": cluster.failures,
        "events": len(accepted),
        "events in training twice": sum(count > 1 for count in trained.values()),
        "events lost with the killed replica": len(lost),
        "seconds before the kill of the oldest": max(lost, default=0),
        "events lost otherwise": len(accepted - trained.keys() - killed.accepted.keys()),
        "seconds of the slowest start": max(own.start_seconds for own in cluster.started),
    }


def mishaps(folder: Path) -> None:
    print(json.dumps(go_through_mishaps(folder), indent=1))


def calls(folder: Path, seconds: float = 300) -> None:
    """Of one replica under steady traffic."""
    with running_cluster(folder) as cluster:
        cluster.train(["logs"])
        cluster.add()
        with cluster.traffic(), (folder / "bucket.log").open() as log:
            time.sleep(25)
            log.read()
            time.sleep(seconds)
            lines = log.readlines()
    kinds = (re.search(r"(GET|HEAD|PUT|POST|DELETE) /", line) for line in lines)
    counts = Counter("LIST" if _LISTING.search(kind.string) else kind[1] for kind in kinds if kind)
    print_table(["call", "an hour"], [[k, round(n * 3_600 / seconds)] for k, n in counts.items()])


def start(folder: Path) -> None:
    """Of a replica with an empty disk, behind a million visitors and five minutes more."""
    model = latency.Models(folder).shop()
    with running_cluster(folder) as cluster, patch.dict(os.environ, {LOCATION: REGISTRY}):
        workdir = folder / "first"
        add_version(registry := Registry(workdir, "shop"), model)
        promote(registry, registry.version("v1"), OPERATOR)
        recovery.add_traffic(workdir, range(recovery.VISITORS), store=cluster.store)
        service = Service(
            Settings(model="shop", workdir=str(workdir), store=cluster.store, log=LOG)
        )
        service.share()
        service.close()
        later = range(recovery.VISITORS, recovery.VISITORS + 300 * recovery.PER_SECOND)
        recovery.add_traffic(workdir, later, store=cluster.store)
        rows = []
        for _ in range(recovery.REPEATS):
            replica = cluster.add()
            gigabytes = replica.process.memory_info().rss / 1e9
            status = replica.get("/health")["status"]
            rows.append([f"{replica.start_seconds:.1f} s", f"{gigabytes:.2f} GB", status])
            cluster.remove(replica, signal.SIGKILL)
    print_table(["ready after", "memory", "health"], rows)


def requests(folder: Path) -> None:
    """The same model and requests, with folders and with a bucket, in turns."""
    model, bodies = latency.Models(folder).shop(), latency.shop_requests(2_000)
    places = {"folders": ("", str(folder / "log")), "a bucket": (REGISTRY, LOG)}
    with running_bucket(folder), ExitStack() as stack:
        services = {}
        for name, (location, log) in places.items():
            add_version(registry := Registry(folder / name, "shop", location), model)
            promote(registry, registry.version("v1"), OPERATOR)
            flags = "--registry", location, "--log", log
            client, server = stack.enter_context(running_service("shop", folder / name, *flags))
            latency.give_histories(caller := Caller(client.base_url.port), bodies)
            services[name] = caller, server
        rows, data = [], latency.encoded(bodies)
        for turn, (name, (caller, server)) in enumerate([*services.items()] * 3):
            send = partial(latency.send_another, caller, data, turn)
            rows.append([name, *latency.cost(send, partial(latency.cpu_seconds, server))])
    print_table(["", "CPU time", "the bare booster", "times that"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (mishaps, calls, start, requests)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with running_prefect():
        for name in parser.parse_args().parts:
            with scratch() as folder:
                parts[name](folder)


if __name__ == "__main__":
    main()
