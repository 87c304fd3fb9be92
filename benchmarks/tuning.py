"""How often tuning keeps a change on pure noise, where it should keep none."""

import argparse

import numpy as np
import pandas as pd

from benchmarks.common import print_table, scratch, write_config
from clickrank.config import load_config
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.tuning.search import TOGETHER, Trial, Tuner

QUERIES, LIST_LENGTH, ROUNDS = 200, 8, 30


def noise(seed: int) -> pd.DataFrame:
    random, size = np.random.default_rng(seed), QUERIES * LIST_LENGTH
    columns = {
        "search": np.repeat(np.arange(QUERIES), LIST_LENGTH),
        "item": np.concatenate([random.permutation(40)[:LIST_LENGTH] for _ in range(QUERIES)]),
        "grade": (random.random(size) < 0.25).astype(int),
        "colour": random.choice(list("abcdef"), size),
    }
    return pd.DataFrame(columns | {f"number{n}": random.normal(size=size) for n in range(3)})


def trials_on(rows: pd.DataFrame, max_trials: int) -> list[Trial]:
    with scratch() as folder, Cache.open(folder / "work") as cache:
        rows.to_parquet(folder / "log.parquet")
        config = write_config(
            folder / "config.toml",
            data={"interactions": "log.parquet"},
            columns={"search": "search", "item": "item", "label": "grade"},
            train={"rounds": ROUNDS},
        )
        search = Tuner(Pipeline(load_config(config), cache))
        search.run(max_trials=max_trials)
        return search.trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--trials", type=int, default=10, help="in each run")
    options, rows = parser.parse_args(), []
    for seed in range(options.runs):
        trials = trials_on(noise(seed), options.trials)
        outcomes = [trial.outcome for trial in trials if trial.change != TOGETHER]
        rows.append([seed, len(outcomes), *map(outcomes.count, ("not confirmed", "kept"))])
        print(*rows[-1], flush=True)
    print_table(["seed", "changes tried", "promising, but not confirmed", "kept"], rows)
    print(f"\nNothing was kept in {sum(not row[-1] for row in rows)} of {len(rows)} runs.")


if __name__ == "__main__":
    main()
