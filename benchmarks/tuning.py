"""How often tuning keeps a change on pure noise, where it should keep none."""

import argparse

import numpy as np
import pandas as pd

from benchmarks.common import print_table, scratch, write_config
from clickrank.config import load_config
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.tuning.search import TOGETHER, Search, Trial

QUERIES, LIST_LENGTH = 300, 8


def noise(seed: int) -> pd.DataFrame:
    random, size = np.random.default_rng(seed), QUERIES * LIST_LENGTH
    columns = {
        "search": np.repeat(np.arange(QUERIES), LIST_LENGTH),
        "item": np.concatenate([random.permutation(40)[:LIST_LENGTH] for _ in range(QUERIES)]),
        "grade": (random.random(size) < 0.25).astype(int),
        "colour": random.choice(list("abcdef"), size),
    }
    return pd.DataFrame(columns | {f"number{n}": random.normal(size=size) for n in range(3)})


def trials_on(rows: pd.DataFrame) -> list[Trial]:
    """The search has no time limit, so it tries all that it proposes."""
    with scratch() as folder, Cache.open(folder / "work") as cache:
        rows.to_parquet(folder / "log.parquet")
        config = write_config(
            folder / "config.toml",
            data={"interactions": "log.parquet"},
            columns={"search": "search", "item": "item", "label": "grade"},
        )
        search = Search(Pipeline(load_config(config), cache))
        search.run()
        return search.trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    rows = []
    for seed in range(parser.parse_args().runs):
        outcomes = [t.outcome for t in trials_on(noise(seed)) if t.change != TOGETHER]
        rows.append([seed, len(outcomes), *map(outcomes.count, ("not confirmed", "kept"))])
    print_table(["seed", "changes tried", "promising, but not confirmed", "kept"], rows)
    print(f"\nNothing was kept in {sum(not row[-1] for row in rows)} of {len(rows)} runs.")


if __name__ == "__main__":
    main()
