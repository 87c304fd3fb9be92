"""The simulated shop as a benchmark: train on clicks, and measure against true relevance."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.rivals import Problem
from clickrank.evaluation.metrics import ndcg
from clickrank.onboarding.simulation import Shop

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
