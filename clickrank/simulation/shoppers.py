"""Simulated shoppers for `clickrank live`: what they search for, and what they then do."""

import itertools
import json
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from clickrank.simulation import orders
from clickrank.simulation.shop import CLICK_CHANCE, EVENTS, Shop

SHOP = Shop()
SEARCHES_A_DAY = 450
_FIRST_DAY = 100  # of the simulation, so that no search repeats one of training
_PAUSE_SECONDS = 2
_SOLD_OUT, _MISTYPED, _RESTOCKING = 0.06, 0.04, 0.1
"""Shares of the items, of the searches, and of the searches after which the stock changes."""
RULES = [
    {"name": "Sold out", "action": "hide", "items": {"in_stock": 0}},
    {"name": "A mix of brands", "action": "cap", "by": "brand", "most": 2, "within": 6},
]
_COLOURS = ("#2f62d9", "#177245", "#b4531a", "#7a3fb0", "#0e7c86", "#a3295c")
_PICTURE = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 44 44"><rect width="44" height="44" '
    'fill="{0}" opacity=".15"/><text x="22" y="29" text-anchor="middle" font-size="18" '
    'font-family="sans-serif" font-weight="700" fill="{0}">{1}</text></svg>'
)


class Shopper(NamedTuple):
    request: dict[str, Any]
    relevance: dict[str, int]

    def events(self, answer: dict[str, Any], random: np.random.Generator) -> list[dict[str, Any]]:
        """They look at position p with a chance of 1 / p, and choose by true relevance."""
        events = []
        for position, item in enumerate(answer["items"], 1):
            relevance = self.relevance.get(item["id"], 0)
            chances = CLICK_CHANCE[relevance] / position, 0.1 + 0.08 * relevance, 0.5
            for name, chance in zip(EVENTS[1:], chances, strict=True):
                if random.random() > chance:
                    break
                event = {"search_id": answer["search_id"], "item_id": item["id"], "event": name}
                if name == EVENTS[-1]:
                    event["revenue"] = float(SHOP.catalog["price"][int(item["id"])])
                events.append(event)
        return events

    def pages(self, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """What the page of each clicked product asks `/recommend` for, and then their cart."""
        clicked, cart = (
            [event["item_id"] for event in events if event["event"] == name] for name in EVENTS[1:3]
        )
        user = {"user_id": self.request["query"]["user_id"]}
        return [
            {"query": user | {"product_id": ids}, "limit": 6} for ids in [*clicked, cart] if ids
        ]


def shoppers(count: int, day: int) -> Iterator[Shopper]:
    """Some drop a letter, and then the engine finds nothing."""
    random = np.random.default_rng(day)
    for _, rows in SHOP.searches(count, day).groupby("search_id", sort=False):
        query = rows.iloc[0][["keywords", "device", "user_id"]].to_dict()
        ids = rows["product_id"].tolist()
        relevance = dict(zip(ids, rows["relevance"].tolist(), strict=True))
        request = {"query": query, "items": ids}
        if random.random() < _MISTYPED:
            query["keywords"] = query["keywords"][:2] + query["keywords"][3:]
            request |= {"items": [], "add": 8}
        yield Shopper(request, relevance)


def midnight(days_ago: int) -> datetime:
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return today - timedelta(days_ago)


def past_shoppers(days_ago: int, random: np.random.Generator) -> Iterator[tuple[datetime, Shopper]]:
    """One day's, each with their time. Today's end now."""
    n_searches = round(SEARCHES_A_DAY * random.uniform(0.85, 1.15))
    for number, shopper in enumerate(shoppers(n_searches, _FIRST_DAY - days_ago)):
        moment = midnight(days_ago) + timedelta(days=number / n_searches)
        if moment > datetime.now(UTC):
            return
        yield moment, shopper


def keep_shopping(address: str, token: str | None) -> None:
    """Over HTTP, until the process ends."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    random = np.random.default_rng()

    def post(route: str, body: object) -> dict:
        request = urllib.request.Request(address + route, json.dumps(body).encode(), headers)
        with opener.open(request, timeout=10) as reply:
            return json.load(reply)

    for day in itertools.count(_FIRST_DAY + 1):
        for shopper in shoppers(SEARCHES_A_DAY, day):
            time.sleep(_PAUSE_SECONDS)
            with suppress(OSError):  # the service may be starting
                events = shopper.events(post("/rank", shopper.request), random)
                post("/events", {"events": events})
                for request in shopper.pages(events):
                    post("/recommend", request)
                if random.random() < _RESTOCKING:
                    id, in_stock = random.choice(list(shopper.relevance)), int(random.integers(2))
                    post("/items", {"items": [{"id": id, "in_stock": in_stock}]})


def write_shop(folder: Path) -> Path:
    """The demo's files, with each item's title, picture and stock. Returns the config's path."""
    config = SHOP.write(folder, searches=1_200, days=2)
    catalog = SHOP.catalog
    pairs = list(zip(catalog["brand"], catalog["category"], catalog["tags"], strict=True))
    titles = [" ".join([*tags[:1], kind, "by", brand]).capitalize() for brand, kind, tags in pairs]
    pictures = [
        "data:image/svg+xml,"
        + quote(_PICTURE.format(_COLOURS[int(brand[6:]) % 6], kind[:2].title()))
        for brand, kind, _ in pairs
    ]
    in_stock = (np.random.default_rng(0).random(len(catalog)) > _SOLD_OUT).astype(int)
    added = {"title": titles, "image": pictures, "in_stock": in_stock}
    catalog.assign(**added).to_parquet(folder / "catalog.parquet")
    ignoring = config.read_text().replace("[columns]", f"[columns]\nignore = {list(added)}")
    config.write_text(f"{ignoring}\n[activity]\n")
    return config


def write_orders(folder: Path) -> Path:
    """The same shop's orders, beside the files of `write_shop`. Returns their config's path."""
    groups = SHOP.catalog.groupby(["category", "brand"]).ngroup().to_numpy()
    lines = orders.order_lines(groups, 5_000, SHOP.users, pd.Timestamp(midnight(7)))
    lines["product_id"] = SHOP.item_ids(lines["product_id"].to_numpy())
    lines["user_id"] = "u" + lines["user_id"].astype("string")
    lines.to_csv(folder / "orders.csv", index=False)
    (folder / "orders.toml").write_text(orders.CONFIG)
    return folder / "orders.toml"
