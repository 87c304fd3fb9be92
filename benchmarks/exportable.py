"""NDCG@10 of the default plan, and of the part of it that a search engine can run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.common import print_table, scratch, write_config
from benchmarks.homedepot import ITEM, TITLE, HomeDepot, candidates
from benchmarks.ranklens import LastLists
from benchmarks.shop import shop_config, true_ndcg
from clickrank import Ranker
from clickrank.config import load_config
from clickrank.export import EngineModel
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.simulation.shop import Shop

Task = tuple[Path, Callable[..., float]]


def shop(folder: Path) -> Task:
    return shop_config(Shop(1), folder), partial(true_ndcg, Shop(1))


def homedepot(folder: Path) -> Task:
    """The titles move to a catalog, since only a catalog's columns can be exported."""
    data = HomeDepot.prepare(folder)
    items = pd.concat([data.training, data.held_out])[[ITEM, TITLE]].drop_duplicates(ITEM)
    items.to_csv(folder / "items.csv", index=False)
    data.training.drop(columns=TITLE).to_csv(folder / "judgments.csv", index=False)
    config = write_config(data.config, data.config, data={"items": "items.csv"}, features=[])
    return config, lambda score: data.ndcg(score(candidates(data.held_out))).mean()


def ranklens(folder: Path) -> Task:
    data = LastLists.prepare(folder)
    return data.configs()["default plan"], data.ndcg


def main() -> None:
    rows = []
    for task in (shop, homedepot, ranklens):
        with scratch() as folder, Cache.open(folder / "work") as cache:
            (config, judge), row = task(folder), [task.__name__]
            for plan in (True, "exportable"):
                write_config(config, config, default_features=plan)
                bundle = Pipeline(load_config(config), cache).publish().path
                row.append(f"{judge(Ranker.load(bundle).score):.4f}")
            row += [f"{judge(lambda frame: pd.Series(0.0, frame.index).to_numpy()):.4f}"]
            rows.append([*row, len(EngineModel.load(bundle, "solr").fields)])
            print(*rows[-1], flush=True)
    print_table(["data", "default plan", "exportable", "random order", "fields"], rows)


if __name__ == "__main__":
    main()
