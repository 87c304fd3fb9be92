"""The simulated shop as a benchmark: train on clicks, and measure against true relevance."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.contest import Contest
from benchmarks.problem import Problem, has_mixed_grades
from clickrank.evaluation.metrics import ndcg
from clickrank.simulation.shop import Shop

SEARCHES = 10_000


def shop_config(shop: Shop, folder: Path) -> Path:
    return shop.write(folder, SEARCHES, days=1)


def shop_problem(shop: Shop) -> Problem:
    """The same searches as in the config's log, with the last 15% for validation."""
    rows = shop.searches(SEARCHES).drop(columns="relevance")
    late = rows["timestamp"] > rows["timestamp"].quantile(0.85)
    return Problem(rows, late, shop.catalog, ["user_id", "keywords", "device"])


def true_ndcg(shop: Shop, score: Callable[[pd.DataFrame], np.ndarray] | None) -> float:
    """On 2,000 new searches. Without a scorer, of the order in which they were shown.

    The scorer gets the rows in that order, which is the engine's rank for a model that uses it.
    """
    rows = shop.searches(2_000, day=1)
    candidates = rows.drop(columns=["position", "relevance", "grade"])
    scores = score(candidates) if score else -rows["position"].to_numpy()
    return np.nanmean(
        ndcg(pd.factorize(rows["search_id"])[0], rows["relevance"].to_numpy(), scores)
    )


def contest(folder: Path, validation: bool = False) -> Contest:
    shop = Shop(seed=1)
    rows = shop.searches(2_000, day=2 if validation else 1)
    rows = rows.assign(grade=rows["relevance"]).drop(columns=["position", "relevance"])
    held_out = rows[has_mixed_grades(rows)]

    def for_rivals() -> tuple[Problem, pd.DataFrame]:
        attributes = ["product_id", "category", "brand", "tags"]
        encoded = [[*by, name] for by in ([], ["user_id"], ["keywords"]) for name in attributes]
        return replace(shop_problem(shop), encoded=encoded), held_out.drop(columns="grade")

    return Contest(shop_config(shop, folder), held_out, for_rivals)
