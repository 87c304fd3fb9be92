"""What `clickrank evaluate --log` says of a change, against running it on a simulated shop.

python -m benchmarks.estimates [SEED]
"""

import shutil
import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import OPERATOR, print_table, scratch, write_config
from benchmarks.site import NEXT_PAGE, PAGE, Body, requests
from clickrank.catalog.changes import logged_changes
from clickrank.config import load_config
from clickrank.gate.promotions import promote
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import Naming, update
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.release import release
from clickrank.replay.earnings import Difference
from clickrank.replay.estimate import Budget, Estimate, Log, estimate
from clickrank.rules.rule import parse_rules
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shop import CLICK_CHANCE, Shop
from clickrank.traffic.records import Reported

SEED = 2
"""The estimator was developed on seed 1."""
LOGGED = 10_000
PROBES = 1_000
LIST_LENGTH = 30
LARGE = 0.05
SALE_CHANCE = (0.1 + 0.08 * np.arange(len(CLICK_CHANCE))) * 0.5
"""After a click, by true relevance."""
PLACES = np.arange(LIST_LENGTH) % PAGE + 1
PAGES = np.arange(LIST_LENGTH) // PAGE
TRAININGS: list[tuple[int, dict[str, Any]]] = [
    (1_500, {}),
    (12_000, {}),
    (250, {}),
    (4_000, {"position": {"correct": False}}),
    (4_000, {"columns": {"ignore": ["price", "rating"]}}),
    (4_000, {"columns": {"ignore": ["category", "keywords"], "query": ["device"]}}),
    (4_000, {"train": {"rounds": 3}}),
    (4_000, {}),
]
"""Each version's searches and settings. The first is live."""


class Change(NamedTuple):
    name: str
    version: str = "v1"
    rules: list[Body] | None = None
    lifts_unshown: bool = False
    """Whether it brings up items wherever the model has them, and so from unseen pages."""


def changes(shop: Shop) -> Iterator[Change]:
    def share(column: str, bound: str, part: float) -> tuple[str, Body]:
        edge = shop.catalog[column].quantile(part if bound == "max" else 1 - part)
        end = "lowest" if bound == "max" else "highest"
        return f"{end} {part:.0%} by {column}", {column: {bound: float(edge)}}

    for number in range(2, len(TRAININGS) + 1):
        yield Change(f"v{number}", f"v{number}")
    groups = [
        share("rating", "max", 0.3),
        share("rating", "min", 0.3),
        share("price", "max", 0.3),
        share("price", "min", 0.3),
        share("margin", "min", 0.2),
        ("five brands", {"brand": [f"brand {n}" for n in range(5)]}),
    ]
    for name, items in groups:
        yield Change(f"hide {name}", rules=[{"action": "hide", "items": items}])
        yield Change(f"boost {name} by 3", rules=[_boost(items, 3)])
    for name, items in [share("rating", "min", 0.5), share("price", "max", 0.15), groups[4]]:
        yield Change(f"bury {name}", rules=[{"action": "bury", "items": items}])
        yield Change(f"boost {name} by 0.2", rules=[_boost(items, 0.2)])
    for column, bound in [
        ("rating", "max"),
        ("rating", "min"),
        ("price", "min"),
        ("margin", "min"),
    ]:
        name, items = share(column, bound, 0.05)
        for position in (1, 4):
            pin = {"action": "pin", "items": items, "position": position}
            yield Change(f"pin {name} at {position}", rules=[pin], lifts_unshown=True)
    for by, most, within in [("brand", 1, 10), ("category", 2, 6), ("category", 1, 3)]:
        cap = {"action": "cap", "by": by, "most": most, "within": within}
        yield Change(f"cap {by} at {most} of {within}", rules=[cap])
    for version, (name, items) in zip(["v2", "v3", "v5", "v8"], groups, strict=False):
        yield Change(f"{version}, boost {name} by 2", version, [_boost(items, 2)])
    for version, (name, items) in zip(["v2", "v4"], groups[3:], strict=False):
        yield Change(f"{version}, hide {name}", version, [{"action": "hide", "items": items}])


def _boost(items: Body, factor: float) -> Body:
    return {"action": "boost", "items": items, "factor": factor}


def train_versions(shop: Shop, folder: Path) -> Registry:
    registry = Registry(folder / "work", "shop")
    for searches, sections in TRAININGS:
        shutil.rmtree(folder / "logs", ignore_errors=True)
        config = shop.write(folder, searches, days=2)
        write_config(config, config, gate={"enabled": False, "watch": 0}, **sections)
        with Cache.open(registry.workdir) as cache:
            release(Pipeline(load_config(config), cache))
    promote(registry, registry.version("v1"), OPERATOR)
    return registry


def serving(registry: Registry, model: str, **settings: Any) -> closing[Service]:
    return closing(Service(Settings(model=model, workdir=str(registry.workdir), **settings)))


def write_log(shop: Shop, service: Service, count: int, stops: bool) -> None:
    """A quarter turn each page. With `stops`, they read down the page until their first click.

    Sales come without a search id.
    """
    random = shop.random(7)
    prices = shop.catalog.set_index("product_id")["price"].to_dict()
    for body, relevance in requests(shop, count, 10):
        query = body["query"]
        events: list[Body] = []
        for page in range(min(random.geometric(1 - NEXT_PAGE), LIST_LENGTH // PAGE)):
            now = datetime.fromtimestamp(query["timestamp"] + 30 * page, UTC).isoformat()
            answer = service.answer(body | {"query": query, "offset": PAGE * page}, now)
            query = query | {"search_id": answer["search_id"]}
            for place, item in enumerate(answer["items"], 1):
                grade = relevance[item["id"]]
                if random.random() >= CLICK_CHANCE[grade] / (1 if stops else place):
                    continue
                event = {"product_id": item["id"], "user_id": query["user_id"], "timestamp": now}
                events.append(event | {"event": "click", "search_id": answer["search_id"]})
                if random.random() < SALE_CHANCE[grade]:
                    events.append(event | {"event": "sale", "revenue": prices[item["id"]]})
                if stops:
                    break
            if stops and events:
                break
        if events:
            service.record(Reported(time=now, events=events))


def really_earned(shop: Shop, registry: Registry, change: Change) -> np.ndarray:
    """Clicks and revenue on new searches through the service, for each kind of shopper.

    It adds up their chances instead of drawing them, so the truth has next to no noise.
    """
    prices = shop.catalog.set_index("product_id")["price"].to_dict()
    totals = np.zeros((2, 2))
    with serving(registry, f"shop@{change.version}") as service:
        for body, relevance in requests(shop, PROBES, 11):
            asked = body | {"limit": None, "record": False, "rules": change.rules or []}
            ids = [item["id"] for item in service.answer(asked)["items"]]
            grades = np.array([relevance[id] for id in ids], int)
            chances = CLICK_CHANCE[grades]
            worth = SALE_CHANCE[grades] * [prices[id] for id in ids]
            reached = NEXT_PAGE ** PAGES[: len(ids)]
            no_click_yet = np.cumprod([1, *(1 - chances)])[:-1]
            for stops, looks in enumerate([1 / PLACES[: len(ids)], no_click_yet]):
                clicks = reached * looks * chances
                totals[stops] += clicks.sum(), clicks @ worth
    return totals


def scored(results: list[tuple[Change, float, Difference]]) -> list[str]:
    """A change that lifts unshown items may be "cannot tell"; for any other, that is wrong."""
    held = sum(found.low <= truth <= found.high for _, truth, found in results)
    large = [result for result in results if abs(result[1]) >= LARGE]
    right = wrong = excused = 0
    for change, truth, found in large:
        right += found.verdict == ("more" if truth > 0 else "less")
        wrong += found.verdict == ("less" if truth > 0 else "more")
        excused += found.verdict == "cannot tell" and change.lifts_unshown
    errors = [abs(found.change - truth) for _, truth, found in results]
    widths = [(found.high - found.low) / 2 for _, _, found in results]
    return [
        f"{held} of {len(results)}",
        f"{right} of {len(large) - excused}",
        str(wrong),
        str(excused),
        f"{np.median(errors):.1%}",
        f"±{np.median(widths):.1%}",
    ]


def estimated(registry: Registry, folder: Path, tried: list[Change]) -> Iterator[Estimate]:
    """As the command does, but with one roll-up for all."""
    days = Days(registry, in_memory=True)
    update(days, Naming(registry), [folder])
    log = Log(registry, [folder], days, partial(logged_changes, [folder]))
    for change in tried:
        draft = parse_rules(change.rules) if change.rules else None
        yield estimate(log, registry.current(), registry.version(change.version), draft, Budget())


def main(seed: int = SEED) -> None:
    shop = Shop(seed, list_length=LIST_LENGTH)
    summary = []
    with scratch() as folder:
        registry = train_versions(shop, folder)
        baseline = really_earned(shop, registry, Change("as it is"))
        tried = list(changes(shop))
        truths = [really_earned(shop, registry, change) / baseline - 1 for change in tried]
        for stops, shoppers in enumerate(["look less further down", "stop at their first click"]):
            log = folder / f"traffic-{stops}"
            with serving(registry, "shop", log=str(log), explore=0.1) as service:
                write_log(shop, service, LOGGED, bool(stops))
            estimates = list(estimated(registry, log, tried))
            for number, outcome in enumerate(["clicks", "revenue"]):
                results = [
                    (change, truth[stops, number], found.differences[outcome])
                    for change, truth, found in zip(tried, truths, estimates, strict=True)
                ]
                rows = [[c.name, *(f"{x:+.1%}" for x in (t, *d))] for c, t, d in results]
                print_table(
                    [f"{outcome}; they {shoppers}", "true", "estimate", "low", "high"], rows
                )
                summary.append([shoppers, outcome, *scored(results)])
    header = ["interval holds", "sign right", "wrong sign", "excused", "median error", "interval"]
    print_table(["shoppers", "of", *header], summary)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
