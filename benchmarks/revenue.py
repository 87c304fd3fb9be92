"""`[objective]` on the simulated shop, judged by true revenue and true sales.

Beside it is a loss that weighs by value: the same pipeline, with each gain times price ** weight.
"""

import numpy as np
import pandas as pd

from benchmarks.common import print_table, published, scratch, write_config
from benchmarks.shop import SEARCHES, shop_config
from clickrank import Ranker
from clickrank.evaluation.metrics import Ranking
from clickrank.simulation.shop import CLICK_CHANCE, Shop

SEEDS = (1, 2, 3)
WEIGHTS = (0, 0.25, 0.5, 1)


def true_ndcgs(shop: Shop, ranker: Ranker) -> list[float]:
    """By each item's expected revenue per look, and by its expected sales, on new searches."""
    rows = shop.searches(2_000, day=1)
    scores = ranker.score(rows.drop(columns=["position", "relevance", "grade"]))
    relevance = rows["relevance"].to_numpy()
    sales = CLICK_CHANCE[relevance] * (0.1 + 0.08 * relevance)
    prices = rows.merge(shop.catalog, how="left")["price"].to_numpy()
    queries = pd.factorize(rows["search_id"])[0]
    rankings = (Ranking.of(queries, gains, scores) for gains in (sales * prices, sales))
    return [np.divide(*ranking.dcg(ranking.grades, 10)).mean() for ranking in rankings]


def calibrated(shop: Shop) -> list[list[float]]:
    with scratch() as folder:
        config = shop_config(shop, folder)
        configs = (
            write_config(config, config, objective={"value": "price", "weight": w}) for w in WEIGHTS
        )
        return [true_ndcgs(shop, Ranker.load(published(each))) for each in configs]


def by_weighted_loss(shop: Shop, weight: float) -> list[float]:
    rows = shop.searches(SEARCHES).drop(columns="relevance")
    prices = rows.merge(shop.catalog, how="left")["price"].to_numpy()
    gains = (2.0 ** rows["grade"] - 1) * (prices / np.median(prices)) ** weight
    rows["grade"] = np.ceil(2 * gains).clip(upper=31).astype(int)  # XGBoost takes whole labels
    with scratch() as folder:
        rows.to_parquet(folder / "log.parquet")
        shop.catalog.to_parquet(folder / "catalog.parquet")
        roles = {"search": "search_id", "query": ["keywords", "device"], "item": "product_id"}
        roles |= {"label": "grade", "user": "user_id", "time": "timestamp", "position": "position"}
        config = write_config(
            folder / "shop.toml",
            data={"interactions": "log.parquet", "items": "catalog.parquet"},
            columns=roles,
            train={"params": {"ndcg_exp_gain": False}},
        )
        return true_ndcgs(shop, Ranker.load(published(config)))


def main() -> None:
    shops = [Shop(seed) for seed in SEEDS]
    found = np.mean([calibrated(shop) for shop in shops], axis=0)
    rows = [[f"weight {weight}", *scores] for weight, scores in zip(WEIGHTS, found, strict=True)]
    for weight in (0.5, 1):
        scores = np.mean([by_weighted_loss(shop, weight) for shop in shops], axis=0)
        rows.append([f"a weighted loss instead, weight {weight}", *scores])
    cells = [[name, *(f"{score:.3f}" for score in scores)] for name, *scores in rows]
    print_table(["true NDCG@10", "by revenue", "by sales"], cells)


if __name__ == "__main__":
    main()
