"""A simulated shop that pins poor items, and one that adds good ones, through the service."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import OPERATOR, add_version, day_one_config, print_table, published, scratch
from benchmarks.site import Body, ndcg_of_lists, requests
from clickrank.gate.promotions import promote
from clickrank.model.registry import Registry
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shop import CATEGORIES, CLICK_CHANCE, Shop

SEEDS = (1, 2, 3)
SEARCHES = 4_000


@contextmanager
def serving(shop: Shop, folder: Path, explore: float) -> Iterator[Service]:
    shop.catalog.to_parquet(folder / "catalog.parquet")
    log = str(folder / "traffic")
    service = Service(
        Settings(model="shop", workdir=str(folder / "work"), log=log, explore=explore)
    )
    try:
        yield service
    finally:
        service.close()


def retrain(service: Service, folder: Path) -> None:
    bundle = published(day_one_config(folder, data={"items": "catalog.parquet"}))
    registry = Registry(folder / "work", "shop")
    promote(registry, add_version(registry, bundle), OPERATOR)
    service.refresh()


def order(service: Service, body: Body, **more: Any) -> tuple[str, list[str]]:
    answer = service.answer(body | more)
    return answer["search_id"], [item["id"] for item in answer["items"]]


def visit(
    service: Service, body: Body, relevance: dict[str, int], random: np.random.Generator
) -> None:
    search_id, shown = order(service, body)
    click = {"event": "click", "search_id": search_id, "timestamp": body["query"]["timestamp"] + 5}
    chances = [CLICK_CHANCE[relevance[item]] / place for place, item in enumerate(shown, 1)]
    clicked = np.array(shown)[random.random(len(shown)) < chances]
    service.events.take([[click | {"product_id": item} for item in clicked.tolist()]])


def with_pins(seed: int, pins: bool) -> float:
    """The model's true NDCG@10 without rules, after a log in which the worst rated came first."""
    shop = Shop(seed)
    poor = {"rating": {"max": float(shop.catalog["rating"].quantile(0.15))}}
    with scratch() as folder, serving(shop, folder, explore=0.1) as service:
        ratings = shop.catalog[["product_id", "rating"]].rename(columns={"product_id": "id"})
        service.items.take([row | {"timestamp": 1e9} for row in ratings.to_dict("records")])
        rule = {"action": "pin", "items": poor, "position": 1}
        service.model.save_rules([rule] * pins, None, OPERATOR)
        random = shop.random(7)
        for body, relevance in requests(shop, SEARCHES, 0):
            visit(service, body | {"limit": None}, relevance, random)
        service.model.save_rules([], None, OPERATOR)
        retrain(service, folder)
        grades = [
            [relevance[item] for item in order(service, body, limit=None, record=False)[1]]
            for body, relevance in requests(shop, 1_000, 1)
        ]
    return ndcg_of_lists(np.array(grades))


def with_new_item(body: Body, relevance: dict[str, int]) -> tuple[Body, dict[str, int], str]:
    """It is as relevant as can be, but its columns look poor, and the engine puts it last."""
    item = f"new {body['query']['keywords'].split()[1]}"
    return body | {"items": [*body["items"], item]}, relevance | {item: len(CLICK_CHANCE) - 1}, item


def new_items(seed: int, explore: float) -> list[float]:
    """Their median position on arrival, and after each of three days and nights."""
    shop = Shop(seed, list_length=40)
    with scratch() as folder, serving(shop, folder, explore) as service:
        random = shop.random(7)
        for body, relevance in requests(shop, SEARCHES // 2, 0):
            visit(service, body, relevance, random)
        retrain(service, folder)
        poor = {"price": 60, "rating": 3.5, "timestamp": 1e9}
        service.items.take([poor | {"id": f"new {n}", "category": n} for n in CATEGORIES])
        positions = []
        for day in range(1, 5):
            probes = [with_new_item(*each) for each in requests(shop, 100, day)]
            found = [order(service, b, limit=None, record=False)[1].index(i) for b, _, i in probes]
            positions.append(np.median(found) + 1)
            if day < 4:
                for each in requests(shop, SEARCHES // 4, day):
                    visit(service, *with_new_item(*each)[:2], random)
                retrain(service, folder)
    return positions


def main() -> None:
    rows = [
        [name, *(f"{with_pins(seed, pins):.3f}" for seed in SEEDS)]
        for name, pins in (("no rule", False), ("poor items pinned first", True))
    ]
    print_table(
        ["true NDCG@10 of the model trained on a log with", *map("seed {}".format, SEEDS)], rows
    )
    rows = [
        [
            f"`--explore {explore}`",
            *np.mean([new_items(seed, explore) for seed in SEEDS[:2]], axis=0),
        ]
        for explore in (0, 0.1)
    ]
    print_table(["a good new item's position", "on arrival", "a day on", "two", "three"], rows)


if __name__ == "__main__":
    main()
