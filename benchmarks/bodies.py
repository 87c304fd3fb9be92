"""Whether a call's time and memory grow in step with its body, up to the service's limits.

Each kind of body is sent at its usual size, at ten times that, and as large as the limits allow.
The service has a model and a log, and runs in this process. Run: python -m benchmarks.bodies
"""

import json
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi.testclient import TestClient

from benchmarks.common import print_table, published, scratch, seconds, write_config
from clickrank.service.access import Access
from clickrank.service.http.app import create_app
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shop import Shop

QUERY = {"keywords": "cheap bags", "device": "phone", "user_id": None}
REPEATS = 3
Body = dict[str, Any]


def ranking(size: int, fields: Callable[[int], Body]) -> Body:
    return {"query": QUERY, "items": [{"id": f"{n:05}"} | fields(n) for n in range(size)]}


def alike(size: int) -> Body:
    return ranking(size, lambda n: {f"f{k}": n for k in range(15)})


def unlike(size: int) -> Body:
    return ranking(size, lambda n: {f"f{(n + k) % 110}": n for k in range(15)})


def apart(size: int) -> Body:
    return ranking(size, lambda n: {f"f{n}_{k}": n for k in range(15)})


def families(size: int) -> Body:
    return ranking(size, lambda n: {"brand": f"b{n // 2}"})


def caps(size: int) -> list[Body]:
    """None of them makes another idle."""
    return [{"action": "cap", "by": "brand", "most": n + 1, "within": n + 9} for n in range(size)]


def events(size: int) -> Body:
    view = {"event": "click", "product_id": "00001"}
    return {"events": [view | {"user_id": f"u{n}", f"f{n % 900}": 1} for n in range(size)]}


def batch(size: int) -> Body:
    click = {"type": "track", "event": "Product Clicked", "timestamp": "2026-03-01T00:00:00Z"}
    return {"batch": [click | {"userId": n, "properties": {"sku": n}} for n in range(size)]}


def changes(size: int) -> Body:
    return {"items": [{"id": f"{n:05}", "price": n, f"f{n % 900}": 1} for n in range(size)]}


KINDS: list[tuple[str, str, Callable[[int], Body], tuple[int, ...]]] = [
    ("items with the same 15 fields", "/rank", alike, (100, 1_000)),
    ("items with 15 of 110 fields", "/rank", unlike, (100, 1_000)),
    ("items with 15 fields of their own", "/rank", apart, (100, 1_000)),
    ("items, with 100 caps", "/rank", lambda n: families(n) | {"rules": caps(100)}, (100, 1_000)),
    ("events with 1 of 900 fields", "/events", events, (200, 2_000, 20_000)),
    ("events of Segment", "/events", batch, (130, 1_300, 13_000)),
    ("changes with 1 of 900 fields", "/items", changes, (200, 2_000, 20_000)),
]


def logged_bytes(log: Path) -> int:
    return sum(file.stat().st_size for file in log.glob("2*"))


def measured(api: TestClient, route: str, body: Body, log: Path) -> list[Any]:
    data = json.dumps(body, separators=(",", ":")).encode()

    def send() -> int:
        headers = {"content-type": "application/json"}
        return api.post(route, content=data, headers=headers).status_code

    before = logged_bytes(log)
    status = send()
    written = logged_bytes(log) - before
    fastest = seconds(send, REPEATS)
    tracemalloc.start()
    send()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sizes = [f"{n / 1e3:,.0f}" for n in (len(data), written, peak)]
    return [status, *sizes, f"{1e3 * fastest:,.1f}"]


def main() -> None:
    rows = []
    with scratch() as folder:
        config = Shop(items=1_000, users=100, list_length=10).write(folder, searches=1_000, days=1)
        write_config(config, config, activity={}, train={"rounds": 30, "refit": False})
        with_model = {"model": str(published(config)), "workdir": str(folder / "work")}
        log = folder / "traffic"
        settings = Settings(**with_model, log=str(log), deadline_ms=0)
        with TestClient(create_app(Service(settings), Access.of(settings))) as api:
            for name, route, body, sizes in KINDS:
                for size in sizes:
                    rows.append([route, f"{size:,} {name}", *measured(api, route, body(size), log)])
        late = Settings(model="none", workdir=str(folder / "late"), log=str(log), deadline_ms=1e-6)
        with TestClient(create_app(Service(late), Access.of(late))) as api:
            api.put("/rules", json=caps(1_000)).raise_for_status()
            for size in (100, 1_000):
                name = f"{size:,} items, late, with 1,000 stored caps"
                rows.append(["/rank", name, *measured(api, "/rank", families(size), log)])
    print_table(["route", "body", "status", "KB sent", "KB logged", "peak KB", "ms"], rows)


if __name__ == "__main__":
    main()
