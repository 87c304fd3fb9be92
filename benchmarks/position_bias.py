"""NDCG@10 against true relevance on the simulated shop, where attention is 1 / position."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.common import print_table, running_prefect, scratch, write_config
from benchmarks.rivals import rival
from benchmarks.shop import shop_config, shop_problem, true_ndcg
from clickrank import Ranker
from clickrank.simulation.shop import Shop

SEEDS = (1, 2, 3)
SIZES = [{"num_iterations": 100, "num_leaves": leaves} for leaves in (8, 31)]
VARIANTS: dict[str, dict[str, Any]] = {
    "clickrank, correction off": {"position": {"correct": False}},
    "clickrank": {},
    "clickrank with engine_rank": {"columns": {"engine_rank": "position"}},
}


def measure(shop: Shop) -> list[float]:
    from flows.train import train

    problem = shop_problem(shop)
    lightgbm = [
        true_ndcg(
            shop, rival("LightGBM", replace(problem, context=context), shop.seed, starts=SIZES)
        )
        for context in (problem.context, problem.context[1:])
    ]
    scores = [true_ndcg(shop, None), max(lightgbm)]  # with or without the user, as suits it best
    with scratch() as folder:
        config = shop_config(shop, folder)
        for sections in VARIANTS.values():
            variant = write_config(folder / "variant.toml", config, **sections)
            model = train(str(variant), str(folder / "work"))["model"]
            scores.append(true_ndcg(shop, Ranker.load(model).score))
    return scores


def main() -> None:
    rows = []
    with running_prefect():
        for old_ranker in ("margin", "shuffled", "strong"):
            scores = [measure(Shop(seed, old_ranker=old_ranker)) for seed in SEEDS]
            rows.append([old_ranker, *(f"{mean:.3f}" for mean in np.mean(scores, axis=0))])
    print_table(["old ranker", "logged order", "LightGBM, corrected", *VARIANTS], rows)


if __name__ == "__main__":
    main()
