"""The simulated shop of `benchmarks.nights`, with a fault each day. That module runs this.

The service has two workers and a real Redis. The engine is stale, and goes on sending items that
are sold out or deleted. The shop counts its own revenue, and looks at every answer.
"""

import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import redis

from benchmarks.common import OPERATOR, day_one_config
from benchmarks.load import Caller
from benchmarks.replay import running_redis, running_service
from benchmarks.site import Body, Site, requests
from clickrank.gate.promotions import promote, roll_back
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import roll_up
from clickrank.simulation.shop import Shop

HIDE = [{"name": "sold out", "action": "hide", "items": {"in_stock": 0}}]
_VISITS_PER_CONNECTION = 20


@dataclass
class Result:
    ndcg: list[float]
    """Of the engine's order, and after each night."""
    nights: list[tuple[str, str]] = field(default_factory=list)
    """The day's faults, and the gate's outcome."""
    gone_shown: int = 0
    revenue: float = 0
    monitored_revenue: float = 0

    @property
    def worst_fall(self) -> float:
        return float(max(-np.diff(self.ndcg).min(), 0))

    @property
    def failed_trainings(self) -> int:
        return sum(outcome.startswith("failed") for _, outcome in self.nights)


class Month:
    def __init__(self, shop: Shop, folder: Path, stack: ExitStack):
        self.shop = shop
        self.folder = folder
        self.registry = Registry(folder / "work", "shop")
        self.config = day_one_config(folder, data={"items": "catalog.parquet"})
        self.catalog = shop.catalog.assign(in_stock=1).set_index("product_id")
        self.random = shop.random(8)
        self.day = 0
        self.is_export_cut = False
        self.exported_as_sold_out: set[str] = set()
        """Only the catalog's file says so, so they are gone once a model of it is promoted."""
        self.store, self.redis = stack.enter_context(running_redis(folder))
        self._service = stack.enter_context(ExitStack())
        self.site = Site(Caller(0), Caller(0), is_messy=True, prices=self.catalog["price"].copy())
        self.start()
        self.client.put("/rules", json=HIDE).raise_for_status()

    def start(self) -> None:
        flags = ["--log", str(self.folder / "traffic"), "--store", self.store, "--workers", "2"]
        flags += ["--explore", "0.1", "--deadline", "0"]
        service = running_service("shop", self.registry.workdir, *flags)
        self.client, self.server = self._service.enter_context(service)
        self.wait_for_workers()

    def kill(self) -> None:
        for process in [self.server, *self.server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._service.close()

    def wait_for_workers(self) -> None:
        """Until many new connections in a row, and so both workers, have the current version."""
        current = self.registry.current()
        deadline = time.monotonic() + 120
        in_a_row = 0
        while in_a_row < 20:
            ready = self.client.get("/ready", headers={"Connection": "close"})
            is_current = ready.json().get("model") == (str(current) if current else None)
            in_a_row = in_a_row + 1 if ready.is_success and is_current else 0
            if time.monotonic() > deadline:
                raise RuntimeError(f"{current} is not served: {ready.text}")
            time.sleep(0.05)
        self.reconnect()

    def reconnect(self) -> None:
        self.site.caller = self.site.crawler = Caller(self.client.base_url.port)

    def visits(self, bodies: list[tuple[Body, dict[str, int]]]) -> None:
        for number, (body, relevance) in enumerate(bodies):
            if number % _VISITS_PER_CONNECTION == 0:
                self.reconnect()
            self.site.visit(body, relevance, self.random)

    def item_in_stock(self) -> str:
        return str(self.random.choice(self.catalog.index[self.catalog["in_stock"] == 1]))

    def sell_out(self) -> str:
        item = self.item_in_stock()
        self.client.post("/items", json={"items": [{"id": item, "in_stock": 0}]}).raise_for_status()
        self.catalog.loc[item, "in_stock"] = 0
        self.site.gone.add(item)
        return item

    def send_anyway(self, route: str, body: Body) -> None:
        """The service may take it or refuse it, but not fail."""
        response = self.client.post(route, json=body)
        if response.status_code not in (200, 413, 422):
            raise RuntimeError(f"{route} answered {response.status_code}: {response.text}")

    def night(self) -> str:
        from flows.train import train

        rows = self.catalog[: len(self.catalog) // 20] if self.is_export_cut else self.catalog
        rows.reset_index().to_parquet(self.folder / "catalog.parquet")
        self.is_export_cut = False
        try:
            outcome = train(str(self.config), str(self.registry.workdir))["gate"]["outcome"]
        except Exception as error:
            return f"failed: {error}"
        self.wait_for_workers()
        if outcome == "promoted":
            self.site.gone |= self.exported_as_sold_out
        return str(outcome)

    def monitored_revenue(self) -> float:
        roll_up(self.registry, [self.folder / "traffic"])
        return sum(day.summary.revenue for day in Days(self.registry).contents.days.values())


def _query(month: Month) -> Body:
    return next(requests(month.shop, 1, month.day))[0]["query"]


def odd_values(month: Month) -> None:
    item = month.item_in_stock()
    month.send_anyway("/rank", {"query": _query(month) | {"keywords": ["a", "b"]}, "items": [item]})
    month.send_anyway("/events", {"event": "click", "product_id": item, "timestamp": [1]})


def a_thousand_tags(month: Month) -> None:
    item = {"id": month.item_in_stock(), "tags": [f"tag {number}" for number in range(1_001)]}
    month.send_anyway("/items", {"items": [item]})
    month.send_anyway("/rank", {"query": _query(month), "items": [item]})


def a_field_for_each_event(month: Month) -> None:
    event = {"event": "view", "product_id": month.item_in_stock()}
    month.send_anyway("/events", {"events": [event | {f"f{n}": 1} for n in range(20_000)]})


def huge_requests(month: Month) -> None:
    items = [{"id": f"x{n}"} | {f"f{n}.{field}": 1 for field in range(15)} for n in range(1_000)]
    month.send_anyway("/rank", {"query": _query(month), "items": items})
    caps = [{"action": "cap", "by": "brand", "most": 1 + n, "within": 2 + n} for n in range(1_000)]
    ids = [f"x{number}" for number in range(1_000)]
    month.send_anyway("/rank", {"query": _query(month), "items": ids, "rules": caps})
    month.send_anyway("/events", {"batch": [{"type": "page", "userId": "x"}] * 20_001})


def a_bad_feed(month: Month) -> None:
    rows = [{"id": month.item_in_stock(), f"day {month.day} field {n}": 1} for n in range(1_000)]
    month.send_anyway("/items", {"items": rows})


def a_sold_out_item_is_deleted(month: Month) -> None:
    item = month.sell_out()
    month.client.delete(f"/items/{item}").raise_for_status()
    month.catalog = month.catalog.drop(item)


def a_cut_off_export(month: Month) -> None:
    month.is_export_cut = month.registry.current() is not None


def a_rollback(month: Month) -> None:
    """For a while. The version before knows nothing of what last night's export sold out."""
    current = month.registry.current()
    if current and len(month.registry.pointer().history) > 1:
        roll_back(month.registry, OPERATOR)
        month.wait_for_workers()
        month.visits(list(requests(month.shop, 60, month.day)))
        promote(month.registry, current, OPERATOR)
        month.wait_for_workers()


def redis_and_the_service_lose_everything(month: Month) -> None:
    month.kill()
    with redis.Redis.from_url(month.store) as client:
        client.flushall()
    month.start()


def redis_freezes(month: Month) -> None:
    """Meanwhile comes a sale without a time or an id, which is sent until it is taken."""
    sale = {"event": "purchase", "product_id": month.item_in_stock(), "user_id": "patient"}
    month.redis.send_signal(signal.SIGSTOP)
    try:
        statuses = []
        while len(statuses) < 3 and 200 not in statuses:
            statuses.append(month.client.post("/events", json=sale | {"revenue": 100}).status_code)
    finally:
        month.redis.send_signal(signal.SIGCONT)
    time.sleep(1.5)
    if 200 not in statuses:
        month.client.post("/events", json=sale | {"revenue": 100}).raise_for_status()
    month.site.revenue["patient"] += 100


def a_user_is_erased(month: Month) -> None:
    """The best customer, whose revenue then leaves the monitor."""
    ((user, _),) = month.site.revenue.most_common(1) or [("nobody", 0)]
    month.client.delete(f"/users/{user}", params={"column": "user_id"}).raise_for_status()
    del month.site.revenue[user]
    places = ["--log", month.folder / "traffic", "--workdir", month.registry.workdir]
    subprocess.run(
        [sys.executable, "-m", "flows.cli", "scrub", *places], check=True, capture_output=True
    )
    month.wait_for_workers()


def a_kill(month: Month) -> None:
    month.kill()
    month.start()


FAULTS: list[Callable[[Month], None]] = [
    odd_values,
    a_thousand_tags,
    a_field_for_each_event,
    huge_requests,
    a_bad_feed,
    a_sold_out_item_is_deleted,
    a_cut_off_export,
    a_rollback,
    redis_and_the_service_lose_everything,
    redis_freezes,
    a_user_is_erased,
    a_kill,
]


def run(
    shop: Shop, folder: Path, days: list[list[Callable[[Month], None]]], searches: int, probes: int
) -> Result:
    """`days` has each day's faults, which come at noon."""
    with ExitStack() as stack:
        month = Month(shop, folder, stack)
        odd_values(month)  # before there is a model
        result = Result([month.site.true_ndcg(shop, 0, probes)])
        for month.day, faults in enumerate(days):
            month.sell_out()
            quiet = month.item_in_stock()
            month.catalog.loc[quiet, "in_stock"] = 0
            month.exported_as_sold_out.add(quiet)
            bodies = list(requests(shop, searches, month.day))
            month.visits(bodies[: searches // 2])
            for fault in faults:
                fault(month)
            month.visits(bodies[searches // 2 :])
            names = ", ".join(fault.__name__.replace("_", " ") for fault in faults)
            result.nights.append((names, month.night()))
            month.reconnect()
            result.ndcg.append(month.site.true_ndcg(shop, month.day + 1, probes))
            print(month.day + 1, *result.nights[-1], f"{result.ndcg[-1]:.3f}", sep="; ", flush=True)
        result.gone_shown = month.site.counts["gone items shown"]
        result.revenue = month.site.revenue.total()
        result.monitored_revenue = month.monitored_revenue()
    return result


def drawn(shop: Shop, nights: int) -> list[list[Callable[[Month], None]]]:
    """One fault a night, and each fault before any comes again."""
    random = shop.random(9)
    rounds = [random.permutation(len(FAULTS)) for _ in range(-(-nights // len(FAULTS)))]
    return [[FAULTS[number]] for number in np.concatenate(rounds)[:nights]]
