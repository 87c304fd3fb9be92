"""Simulated logs for the speed benchmarks. Training runs fixed rounds, without a refit."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import write_config
from clickrank.simulation.shop import Shop

LONG_SHOP = Shop(items=20_000, users=50_000)
EVENTS_PER_SEARCH = 21
COMMON_CATEGORIES, STRANDED_CATEGORIES = 5_205, 825


def long_log(folder: Path, events: int, days: int = 30) -> Path:
    """The position correction is off, so that NDCG on clicks compares with the baseline's."""
    config = LONG_SHOP.write(folder, events // EVENTS_PER_SEARCH, days)
    train = {"rounds": 100, "early_stopping": 0, "refit": False}
    return write_config(config, config, train=train, position={"correct": False})


def with_default_training(config: Path, **sections: dict) -> Path:
    """With early stopping, the position correction and a refit."""
    settings = tomllib.loads(config.read_text())
    del settings["train"], settings["position"]
    return write_config(
        config.with_name("-".join(["defaults", *sections]) + ".toml"), **settings | sections
    )


def wide_log(folder: Path) -> Path:
    """100,000 rows with a list of categories. Some occur only in searches without a click."""
    random, searches, length, items = np.random.default_rng(0), 5_000, 20, 10_000
    categories = random.integers(COMMON_CATEGORIES, size=(items + STRANDED_CATEGORIES, 5))
    categories[:COMMON_CATEGORIES, 0] = np.arange(COMMON_CATEGORIES)
    categories[items:, 0] = COMMON_CATEGORIES + np.arange(STRANDED_CATEGORIES)
    price = random.lognormal(3, 0.5, len(categories)).round(2)
    appeal = random.normal(0, 0.4, categories.max() + 1)[categories].sum(axis=1) - np.log(price) + 3
    shown = np.array([random.choice(items, length, replace=False) for _ in range(searches)])
    clicked = appeal[shown] + random.normal(size=shown.shape) > 1.8
    idle = random.choice(searches * 2 // 3, STRANDED_CATEGORIES, replace=False)
    shown[idle, 0], clicked[idle] = np.arange(items, len(categories)), False

    (folder / "logs").mkdir(parents=True)
    search = np.repeat(np.arange(searches), length)
    log = {"search_id": search, "time": 1_735_689_600 + search, "product_id": shown.ravel()}
    log["event"] = np.where(clicked.ravel(), "click", "view")
    pd.DataFrame(log).to_csv(folder / "logs" / "log.csv", index=False)
    ids = np.arange(len(price)).astype(str)
    catalog = {"product_id": ids, "price": price, "productCategories": list(categories)}
    pd.DataFrame(catalog).to_parquet(folder / "catalog.parquet")
    return write_config(
        folder / "wide.toml",
        name="wide",
        data={"interactions": "logs", "items": "catalog.parquet"},
        columns={"search": "search_id", "item": "product_id", "event": "event", "time": "time"},
        labels={"events": {"view": 0, "click": 1}},
        train={"rounds": 50, "early_stopping": 0, "refit": False},
    )
