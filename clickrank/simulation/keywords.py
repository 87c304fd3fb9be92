"""The simulated shop with a keyword engine, whose shoppers make typos and use other words."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from clickrank.simulation.shop import CATEGORIES, RELEVANCE_EDGES, STYLES, Shop

KINDS = {
    "bags": {"backpack": "rucksack", "suitcase": "luggage", "handbag": "purse"},
    "books": {"novel": "fiction", "cookbook": "recipes", "atlas": "maps"},
    "cameras": {"camcorder": "video recorder", "webcam": "zoom cam", "tripod": "camera stand"},
    "chairs": {"sofa": "couch", "stool": "bar seat", "armchair": "recliner"},
    "lamps": {"flashlight": "torch", "chandelier": "ceiling light", "lantern": "camping light"},
    "phones": {"smartphone": "mobile", "earphones": "earbuds", "charger": "power adapter"},
    "shoes": {"sneakers": "trainers", "sandals": "flip flops", "boots": "wellies"},
    "tents": {"canopy": "gazebo", "hammock": "hanging bed", "tarpaulin": "groundsheet"},
}
"""For each category, the words of the catalog, and what else shoppers call those things."""
COLOURS = ["black", "white", "green", "yellow", "purple", "orange"]
RESULTS = 30
_OF_ANOTHER_KIND, _OF_ANOTHER_COLOUR = -4.0, -0.7  # in appeal


class Wish(NamedTuple):
    user: str
    typed: str
    meant: str
    """In the catalog's words, which they may think of at a second try."""
    relevance: np.ndarray
    """Of each item of the catalog."""


@dataclass(frozen=True)
class KeywordShop:
    shop: Shop
    typos: float = 0.15
    synonyms: float = 0.15
    """Each is a share of the searches."""

    @cached_property
    def catalog(self) -> pd.DataFrame:
        catalog, random = self.shop.catalog, self.shop.random(11)
        kinds = [random.choice(list(KINDS[category])) for category in catalog["category"]]
        colours = random.choice(COLOURS, len(catalog))
        titles = [f"{colour.title()} {kind}" for colour, kind in zip(colours, kinds, strict=True)]
        return catalog.assign(title=titles, colour=colours)

    def search(self, text: str) -> list[str]:
        """The engine needs every word in the title, and favours the shop's margin."""
        words = set(text.lower().split())
        return [id for id, title in self._by_margin if words <= title][:RESULTS]

    def wishes(self, count: int, day: int) -> Iterator[Wish]:
        random, catalog = self.shop.random(12, day), self.catalog
        items = np.arange(len(catalog))
        kinds = np.array([title.split()[1] for title in catalog["title"]])
        categories = random.integers(len(CATEGORIES), size=(count, 1))
        users = random.integers(self.shop.users, size=(count, 1))
        style = np.full((count, 1), STYLES.index("new"))
        appeals = self.shop.appeal(np.tile(items, (count, 1)), categories, style, users, day)
        for category, user, appeal in zip(categories[:, 0], users[:, 0], appeals, strict=True):
            names = KINDS[CATEGORIES[category]]
            kind = random.choice(list(names))
            colour = [random.choice(COLOURS)] if random.random() < 0.5 else []
            words = [*colour, names[kind] if random.random() < self.synonyms else kind]
            if random.random() < self.typos:
                place = random.integers(len(words))
                words[place] = mistyped(words[place], random)
            appeal = appeal + _OF_ANOTHER_KIND * (kinds != kind)
            if colour:
                appeal += _OF_ANOTHER_COLOUR * (catalog["colour"].to_numpy() != colour[0])
            typed = " ".join(words)
            typed = typed.capitalize() if random.random() < 0.5 else typed  # as phones do
            meant = " ".join([*colour, kind])
            yield Wish(f"u{user}", typed, meant, np.digitize(appeal, RELEVANCE_EDGES))

    @cached_property
    def _by_margin(self) -> list[tuple[str, set[str]]]:
        catalog = self.catalog.sort_values("margin", ascending=False, kind="stable")
        titles = (set(title.lower().split()) for title in catalog["title"])
        return list(zip(catalog["product_id"], titles, strict=True))


def mistyped(word: str, random: np.random.Generator) -> str:
    """With a letter dropped, doubled, changed, or swapped with the next."""
    place = random.integers(len(word) - 1)
    first, second = word[place], word[place + 1]
    other = chr(ord("a") + random.integers(26))
    typed = [second, first * 2 + second, other + second, second + first][random.integers(4)]
    return word[:place] + typed + word[place + 2 :]
