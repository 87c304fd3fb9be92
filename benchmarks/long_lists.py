"""A simulated shop logs all 100 ranked items, and its visitors see only the first ten."""

import numpy as np

from benchmarks.common import print_table, published, scratch, write_config
from benchmarks.shop import true_ndcg
from clickrank import Ranker
from clickrank.simulation.shop import Shop, as_events

SEARCHES = 700
SEEDS = (1, 2, 3)
SEEN = 10
AS_THE_SERVICE_TRAINS = {"columns": {"engine_rank": "position"}, "activity": {}}
VARIANTS = {
    "all 100 logged, with `position.depth = 0`": (100, {"depth": 0}),
    "all 100 logged": (100, {}),
    "only the ten logged": (SEEN, {}),
}


def measure(shop: Shop, logged: int, position: dict[str, int]) -> float:
    rows = shop.searches(SEARCHES)
    rows["grade"] *= rows["position"] <= SEEN
    with scratch() as folder:
        config = shop.write(folder, 1, days=1)
        log = as_events(rows[rows["position"] <= logged])
        log.to_csv(folder / "logs" / "day-00.csv", index=False)
        ranker = Ranker.load(
            published(write_config(config, config, position=position, **AS_THE_SERVICE_TRAINS))
        )
    return true_ndcg(shop, ranker.score)


def main() -> None:
    shops = [Shop(seed, list_length=100) for seed in SEEDS]
    rows = []
    for name, variant in VARIANTS.items():
        scores = [measure(shop, *variant) for shop in shops]
        rows.append([name, *(f"{score:.3f}" for score in [*scores, np.mean(scores)])])
    print_table(["true NDCG@10", *(f"seed {seed}" for seed in SEEDS), "mean"], rows)


if __name__ == "__main__":
    main()
