"""Verdicts on simulated visitors: team-draft interleaving beside an A/B split."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.common import print_table
from clickrank.experiments.intervals import sequential_lift
from clickrank.experiments.shuffles import team_draft
from clickrank.simulation.shop import CATEGORIES, CLICK_CHANCE, RELEVANCE_EDGES, STYLES, Shop

SHOP = Shop(list_length=10)
GAPS = {"large": (1.5, 0.5), "small": (1.0, 0.85)}
"""Each arm orders by the true appeal, plus noise of this size."""


@dataclass(frozen=True)
class Lists:
    """A pool of searches to draw from: the chance of a click at each place."""

    chances: np.ndarray
    teams: np.ndarray

    def clicks(self, count: int, random: np.random.Generator) -> np.ndarray:
        """A row per search, of each arm's clicks."""
        drawn = random.integers(len(self.teams), size=count)
        chances, teams = self.chances[drawn], self.teams[drawn]
        clicked = random.random(chances.shape) < chances
        return np.stack([(clicked & (teams == arm)).sum(axis=1) for arm in (0, 1)], axis=1)

    @property
    def lift(self) -> float:
        return float(self.chances[self.teams == 1].sum() / self.chances[self.teams == 0].sum() - 1)


def simulate(noises: tuple[float, float], count: int, seed: int = 0) -> tuple[Lists, Lists]:
    """The same searches interleaved, and split."""
    random = np.random.default_rng(seed)
    sizes = len(CATEGORIES), len(STYLES), SHOP.users
    wanted, style, user = (random.integers(size, size=(count, 1)) for size in sizes)
    appeal = SHOP.appeal(SHOP.matches(wanted, SHOP.list_length, random), wanted, style, user, 0)
    if_seen = CLICK_CHANCE[np.digitize(appeal, RELEVANCE_EDGES)]
    # Each search comes twice, with the arms' errors exchanged, so equal arms are exactly equal.
    errors = random.normal(size=(2, *appeal.shape))
    errors = np.concatenate([errors, errors[::-1]], axis=1)
    appeal, if_seen = np.tile(appeal, (2, 1)), np.tile(if_seen, (2, 1))
    orders = [np.argsort(-appeal - n * error) for n, error in zip(noises, errors, strict=True)]
    drafts = [team_draft(first, second, random) for first, second in zip(*orders, strict=True)]
    mixed, teams = map(np.array, zip(*drafts, strict=True))
    seen = np.arange(1, SHOP.list_length + 1) ** -SHOP.bias

    def chances(order: np.ndarray) -> np.ndarray:
        return np.take_along_axis(if_seen, order, 1) * seen

    arms = np.repeat([0, 1], mixed.size).reshape(-1, SHOP.list_length).astype(np.int8)
    return Lists(chances(mixed), teams), Lists(np.concatenate([*map(chances, orders)]), arms)


def first_verdict(lists: Lists, readings: list[int], seed: int) -> tuple[int | None, float]:
    """The winner, and the searches by then. Each search has a visitor of its own."""
    random, clicks = np.random.default_rng(seed), np.empty((0, 2))
    for count in readings:
        clicks = np.concatenate([clicks, lists.clicks(count - len(clicks), random)])
        if (winner := sequential_lift(clicks, np.arange(count)).winner) is not None:
            return winner, count
    return None, np.inf


def false_verdicts(runs: int = 400) -> Iterator[list[str]]:
    daily = list(range(300, 9_001, 300))
    for name, noises in {"different orders": (1.0, 1.0), "the same order": (0.0, 0.0)}.items():
        lists = simulate(noises, 50_000)[0]
        wrong = sum(first_verdict(lists, daily, seed)[0] is not None for seed in range(runs))
        yield [name, f"{wrong} of {runs} ({wrong / runs:.1%})"]


def searches_needed(runs: int = 31) -> Iterator[list[str]]:
    readings = [round(50 * 1.15**step) for step in range(72)]
    for name, noises in GAPS.items():
        methods, medians, found = simulate(noises, 50_000), [], []
        for lists in methods:
            verdicts = [first_verdict(lists, readings, seed) for seed in range(runs)]
            medians.append(np.median([count for _, count in verdicts]))
            found.append(f"{sum(winner == 1 for winner, _ in verdicts)} of {runs}")
        cells = [f"{median:,.0f} ({right})" for median, right in zip(medians, found, strict=True)]
        lifts = [f"{lists.lift:+.1%}" for lists in methods[::-1]]
        yield [name, *lifts, *cells, f"{medians[1] / medians[0]:.1f}x"]


def main() -> None:
    print_table(["equal rankers", "false verdicts in 30 daily readings"], list(false_verdicts()))
    needs = [f"{method}: median searches (better one found)" for method in ("interleaving", "A/B")]
    print_table(["gap", "A/B lift", "interleaved lift", *needs, "ratio"], list(searches_needed()))


if __name__ == "__main__":
    main()
