"""A simulated shop whose true relevance is known, for the demo, tests and benchmarks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

CATEGORIES = ["bags", "books", "cameras", "chairs", "lamps", "phones", "shoes", "tents"]
STYLES = ["cheap", "best", "new"]
KEYWORDS = [f"{style} {category}" for style in STYLES for category in CATEGORIES]
TAGS = ["eco", "sale", "gift", "bulky", "handmade", "classic", "imported", "refurbished"]
EVENTS = ["view", "click", "add_to_cart", "sale"]
RELEVANCE_EDGES = [0.6, 1.4, 2.1, 2.8]  # in appeal
CLICK_CHANCE = np.array([0.03, 0.1, 0.25, 0.55, 0.95])
"""For someone who looks at an item, by its true relevance."""
START = pd.Timestamp("2025-01-01", tz="UTC")
N_BRANDS = 25

CONFIG = """\
name = "shop"

[data]
interactions = "logs"
items = "catalog.parquet"

[columns]
search = "search_id"
query = ["keywords", "device"]
item = "product_id"
event = "event"
user = "user_id"
time = "timestamp"
position = "position"

[labels]
events = { view = 0, click = 1, add_to_cart = 2, sale = 3 }
"""


@dataclass(frozen=True)
class Shop:
    seed: int = 0
    items: int = 600
    users: int = 1_000
    list_length: int = 20
    bias: float = 1.0
    """The chance that position p is looked at is p ** -bias."""
    old_ranker: Literal["margin", "shuffled", "strong"] = "margin"
    """Favours the shop's margin, orders at random, or nearly knows the truth."""
    drift: float = 0.0
    """How far the items' appeal moves in a day, as an angle in radians."""

    @cached_property
    def catalog(self) -> pd.DataFrame:
        random, n = self.random(1), self.items
        return pd.DataFrame(
            {
                "product_id": [f"{number:05}" for number in range(n)],
                "category": np.array(CATEGORIES)[self._category],
                "brand": [f"brand {number}" for number in self._brand],
                "price": random.lognormal(3.5, 0.6, n).round(2),
                "rating": np.clip(random.normal(4, 0.5, n), 1, 5).round(1),
                "margin": random.uniform(0.05, 0.6, n).round(2),
                "tags": [random.choice(TAGS, random.integers(4), False).tolist() for _ in range(n)],
            }
        )

    def searches(self, count: int, day: int = 0) -> pd.DataFrame:
        """One day's lists: a row per shown item, with its true `relevance` and its `grade`."""
        random, length = self.random(2, day), self.list_length
        wanted = random.integers(len(CATEGORIES), size=(count, 1))
        style = random.integers(len(STYLES), size=(count, 1))
        user = random.integers(self.users, size=(count, 1))
        item = self.matches(wanted, length, random)
        appeal = self.appeal(item, wanted, style, user, day)
        order = np.argsort(-self._old_scores(item, appeal, random), axis=1)
        item, appeal = np.take_along_axis(item, order, 1), np.take_along_axis(appeal, order, 1)
        relevance = np.digitize(appeal, RELEVANCE_EDGES)
        position = np.arange(1, length + 1)
        clicked = random.random(item.shape) < CLICK_CHANCE[relevance] / position**self.bias
        carted = clicked & (random.random(item.shape) < 0.1 + 0.08 * relevance)
        sold = carted & (random.random(item.shape) < 0.5)
        seconds = day * 86_400 + np.sort(random.integers(86_000, size=count))
        search = np.repeat(np.arange(count), length)
        return pd.DataFrame(
            {
                "search_id": pick([f"s{day}-{number}" for number in range(count)], search),
                "timestamp": START + pd.to_timedelta(seconds[search], "s"),
                "user_id": pick([f"u{number}" for number in range(self.users)], user[search]),
                "keywords": pick(KEYWORDS, (style * len(CATEGORIES) + wanted)[search]),
                "device": pick(["phone", "desktop"], random.integers(2, size=count)[search]),
                "product_id": self.item_ids(item),
                "position": np.tile(position, count),
                "relevance": relevance.ravel(),
                "grade": (clicked.astype(int) + carted + sold).ravel(),
            }
        )

    def write(self, folder: Path, searches: int = 6_000, days: int = 6) -> Path:
        """Daily logs, the catalog and a config. Returns the config's path."""
        logs = ((day, self.searches(searches // days, day)) for day in range(days))
        return write_files(folder, self.catalog, logs, CONFIG)

    def item_ids(self, item: np.ndarray) -> ExtensionArray:
        return pick(self.catalog["product_id"].tolist(), item)

    def matches(self, wanted: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
        """For a column of wanted categories, a row of different items each."""
        # The catalog is sorted by category, so a walk from the wanted one mostly finds matches.
        per_category, count = self.items // len(CATEGORIES), len(wanted)
        steps = random.integers(1, max(2, 2 * per_category // length), (count, length)).cumsum(1)
        first = wanted * per_category + random.integers(
            -per_category // 2, per_category // 2, (count, 1)
        )
        return (first + steps) % self.items

    @cached_property
    def _category(self) -> np.ndarray:
        return np.arange(self.items) * len(CATEGORIES) // self.items

    @cached_property
    def _brand(self) -> np.ndarray:
        return self.random(3).integers(N_BRANDS, size=self.items)

    def appeal(
        self, item: np.ndarray, wanted: np.ndarray, style: np.ndarray, user: np.ndarray, day: int
    ) -> np.ndarray:
        random, catalog, angle = self.random(4), self.catalog, self.drift * day
        quality = np.array([np.cos(angle), np.sin(angle)]) @ random.normal(0, 0.5, (2, self.items))
        tag_appeal = dict(zip(TAGS, random.normal(0, 0.25, len(TAGS)), strict=True))
        quality += random.normal(0, 0.3, N_BRANDS)[self._brand]
        quality += [sum(tag_appeal[tag] for tag in tags) for tags in catalog["tags"]]
        relative_price = ((np.log(catalog["price"].to_numpy()) - 3.5) / 0.6)[item]
        relative_rating = ((catalog["rating"].to_numpy() - 4) / 0.5)[item]
        favourite = random.integers(N_BRANDS, size=self.users)[user] == self._brand[item]
        return (
            quality[item]
            + 1.3 * (self._category[item] == wanted)
            - np.where(style == STYLES.index("cheap"), 0.7, 0.15) * relative_price
            + np.where(style == STYLES.index("best"), 0.7, 0.25) * relative_rating
            + 1.0 * favourite
        )

    def _old_scores(
        self, item: np.ndarray, appeal: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        noise = random.normal(size=item.shape)
        if self.old_ranker == "margin":
            return 6 * self.catalog["margin"].to_numpy()[item] + 0.25 * appeal + 0.5 * noise
        return appeal + 0.3 * noise if self.old_ranker == "strong" else noise

    def random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


def write_files(
    folder: Path, catalog: pd.DataFrame, days: Iterable[tuple[Any, pd.DataFrame]], config: str
) -> Path:
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    catalog.to_parquet(folder / "catalog.parquet")
    for day, searches in days:
        as_events(searches).to_csv(folder / "logs" / f"day-{day:02}.csv", index=False)
    (folder / "shop.toml").write_text(config)
    return folder / "shop.toml"


def as_events(searches: pd.DataFrame) -> pd.DataFrame:
    """What the shop logs: a view of each item, and an event for each further step."""
    steps = [
        searches[searches["grade"] >= grade].assign(
            event=event, timestamp=pd.col("timestamp") + pd.Timedelta(seconds=20 * grade)
        )
        for grade, event in enumerate(EVENTS)
    ]
    events = pd.concat(steps).sort_values("timestamp", kind="stable", ignore_index=True)
    return events.drop(columns=["relevance", "grade"])


def pick(names: list[str], codes: np.ndarray) -> ExtensionArray:
    return pd.array(names, dtype="str").take(codes.ravel())
