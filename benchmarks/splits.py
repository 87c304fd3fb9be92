"""How often an A/B test by revenue gives a verdict, if it is read on 30 simulated days."""

import numpy as np

from benchmarks.common import print_table
from clickrank.experiments.intervals import compare_means

DAYS = 30
VISITORS = 30_000
VISITS_A_DAY = 2_000
RUNS = 400
ORDERS = {
    "log-normal, sigma 2": lambda random, size: random.lognormal(3, 2, size),
    "Pareto, shape 1.1": lambda random, size: 20 * (1 + random.pareto(1.1, size)),
}


def verdict(random: np.random.Generator, orders: str, share: float, lift: float) -> int | None:
    """Visitors return, some far more often than others, and add to their revenue."""
    arms = (random.random(VISITORS) < share).astype(int)
    habits = random.lognormal(0, 1, VISITORS)
    revenue = np.zeros(VISITORS)
    has_come = np.zeros(VISITORS, bool)
    for _ in range(DAYS):
        visits = random.choice(VISITORS, VISITS_A_DAY, p=habits / habits.sum())
        buyers = visits[random.random(len(visits)) < 0.03 * (1 + lift * arms[visits])]
        has_come[visits] = True
        np.add.at(revenue, buyers, ORDERS[orders](random, len(buyers)))
        if (winner := compare_means(revenue[has_come], arms[has_come]).winner) is not None:
            return winner
    return None


def main() -> None:
    random = np.random.default_rng(0)
    rows = []
    for orders in ORDERS:
        for share in (0.5, 0.95):
            equal = [verdict(random, orders, share, 0) for _ in range(RUNS)]
            lifted = [verdict(random, orders, share, 0.5) for _ in range(RUNS // 4)]
            false = sum(winner is not None for winner in equal)
            rows.append(
                [orders, share, f"{false} of {RUNS}", f"{lifted.count(1)} of {len(lifted)}"]
            )
    print_table(["orders", "split", "false verdicts", "a lift of 50% found"], rows)


if __name__ == "__main__":
    main()
