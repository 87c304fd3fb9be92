"""The watch of a new version on the simulated shop: what it takes back, how soon, and what not.

The first table goes through the service and the monitor. The others need millions of visitors, and
draw their clicks from a pool of interleaved lists, which the monitor's test then reads.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from benchmarks.common import OPERATOR, add_version, print_table, published, scratch, write_config
from benchmarks.site import requests
from clickrank import Ranker
from clickrank.config.sections import Gate
from clickrank.experiments.intervals import sequential_loss
from clickrank.experiments.shuffles import SHARED, team_draft
from clickrank.gate.promotions import promote
from clickrank.model.registry import Registry
from clickrank.monitoring.watch import GROSS_LOSS, TOLERATED_LOSS, check_watch
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shop import CLICK_CHANCE, Shop
from clickrank.simulation.shoppers import Shopper
from clickrank.traffic.records import Reported, now

SHOP = Shop(seed=1)
SEEDS = 6
POOL = 20_000
READING = 250
"""Visitors in all, between two runs of the monitor."""
SHARE = Gate().watch


def visitors_until_taken_back(good: Path, bad: Path, seed: int) -> int | None:
    """Each visitor makes one search."""
    random = np.random.default_rng(seed)
    with scratch() as folder:
        registry, log = Registry(folder, "shop"), folder / "traffic"
        for bundle in (good, bad):
            promote(registry, add_version(registry, bundle), OPERATOR)
        with closing(Service(Settings(model="shop", workdir=str(folder), log=str(log)))) as service:
            for number, (body, relevance) in enumerate(requests(SHOP, 8_000, 10 + seed), 1):
                body["query"]["user_id"] = f"visitor {number}"
                if events := Shopper(body, relevance).events(service.answer(body), random):
                    service.record(Reported(time=now(), events=events))
                if number % READING == 0 and check_watch(registry, [log]).outcome == "rolled_back":
                    return number
    return None


@dataclass
class Pool:
    rows: pd.DataFrame

    def scores(self, bundle: Path) -> np.ndarray:
        given = self.rows.drop(columns=["position", "relevance", "grade"])
        return Ranker.load_for_batches(bundle).score(given).reshape(POOL, -1)

    def chances(self, order: np.ndarray) -> np.ndarray:
        """Of a click at each place."""
        if_seen = CLICK_CHANCE[self.rows["relevance"].to_numpy().reshape(POOL, -1)]
        return np.take_along_axis(if_seen, order, 1) / np.arange(1, SHOP.list_length + 1)

    def true_loss(self, trusted: np.ndarray, challenger: np.ndarray) -> float:
        """Of clicks, if the challenger served everyone."""
        before, after = (self.chances(np.argsort(-s)).sum() for s in (trusted, challenger))
        return 1 - after / before

    def interleaved(self, trusted: np.ndarray, challenger: np.ndarray) -> "Interleaved":
        random = np.random.default_rng(0)
        pairs = zip(np.argsort(-trusted), np.argsort(-challenger), strict=True)
        orders, teams = map(np.array, zip(*(team_draft(*p, random) for p in pairs), strict=True))
        return Interleaved(self.chances(orders), teams)


@dataclass
class Interleaved:
    chances: np.ndarray
    teams: np.ndarray

    @property
    def loss(self) -> float:
        """As the watch measures it."""
        first, second = (self.chances[self.teams == team].sum() for team in (0, 1))
        return (first - second) / self.chances.sum()

    def taken_back_at(self, readings: range, seed: int, tolerated: float) -> float:
        """After how many visitors in all, or never."""
        random = np.random.default_rng(seed)
        drawn = random.integers(POOL, size=round(SHARE * readings[-1]))
        clicked = random.random(self.chances[drawn].shape) < self.chances[drawn]
        teams = self.teams[drawn]
        clicks = np.stack([(clicked & (teams == t)).sum(axis=1) for t in (0, 1, SHARED)], axis=1)
        for count in readings:
            watched = round(SHARE * count)
            if sequential_loss(clicks[:watched], np.arange(watched)).low > tolerated:
                return count
        return np.inf


def equal_versions(pool: Pool, seeds: list[np.ndarray]) -> list[str]:
    """Each promotion is read hourly for a week, with a thousand visitors an hour."""
    week = range(1_000, 168_001, 1_000)
    pairs = [pool.interleaved(*pair) for pair in permutations(seeds, 2)]
    runs = [pairs[run % len(pairs)].taken_back_at(week, run, TOLERATED_LOSS) for run in range(300)]
    largest = max(pair.loss for pair in pairs)
    return ["two seeds on one log", f"{np.isfinite(runs).sum()} of 300", f"{largest:.1%}"]


def worse_versions(pool: Pool, trusted: np.ndarray, base: np.ndarray) -> Iterator[list[str]]:
    """Another seed's scores with noise, which is sized to give each loss."""
    noise = np.random.default_rng(0).normal(size=base.shape)
    measures = {
        "once it serves everyone": lambda size: pool.true_loss(trusted, base + size * noise),
        "as the watch measures it": lambda size: (
            pool.interleaved(trusted, base + size * noise).loss
        ),
    }
    for name, measure in measures.items():
        for loss in (0.05, 0.1):
            size = brentq(lambda s, m=measure, wanted=loss: m(s) - wanted, 0, 10, xtol=1e-3)
            lists = pool.interleaved(trusted, base + size * noise)
            readings = range(1_000, 600_001, 1_000)
            runs = [lists.taken_back_at(readings, seed, TOLERATED_LOSS) for seed in range(31)]
            figures = [f"{np.quantile(runs, q, method='higher'):,.0f}" for q in (0.5, 0.9)]
            losses = pool.true_loss(trusted, base + size * noise), lists.loss
            yield [f"{loss:.0%} {name}", *(f"{each:.1%}" for each in losses), *figures]


def main() -> None:
    with scratch() as folder:
        config = SHOP.write(folder)

        def version(**sections: object) -> Path:
            return published(write_config(folder / "version.toml", config, **sections))

        seeds = [version(split={"seed": n}, train={"params": {"seed": n}}) for n in range(SEEDS)]
        upside_down = version(labels={"events": {"view": 0, "click": 1}}, data=inverted(folder))
        runs = [visitors_until_taken_back(seeds[0], upside_down, seed) for seed in range(5)]
        print_table(["", "visitors in all"], [["upside-down labels", ", ".join(map(str, runs))]])

        pool = Pool(SHOP.searches(POOL, day=7))
        scores = list(map(pool.scores, seeds))
        print_table(["", "taken back", "the largest true gap"], [equal_versions(pool, scores)])
        header = ["a loss of", "true", "in the watch", "visitors in all: median", "nine in ten"]
        print_table(header, list(worse_versions(pool, scores[0], scores[1])))

        others = {
            f"weight {w}": version(objective={"value": "price", "weight": w}) for w in (0.5, 1)
        }
        others["upside-down labels"] = upside_down
        rows = [
            [n, f"{pool.interleaved(scores[0], pool.scores(b)).loss:.1%}"]
            for n, b in others.items()
        ]
        print_table(["against no objective", f"the loss, of {GROSS_LOSS:.0%} tolerated"], rows)


def inverted(folder: Path) -> dict[str, str]:
    """A log in which the items that were passed over have the clicks."""
    rows = pd.concat(SHOP.searches(1_000, day) for day in range(6))
    rows["event"] = np.where(rows["grade"] > 0, "view", "click")
    rows.drop(columns=["relevance", "grade"]).to_parquet(folder / "inverted.parquet")
    return {"interactions": "inverted.parquet"}


if __name__ == "__main__":
    main()
