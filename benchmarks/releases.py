"""Default training beside that of an earlier commit: its time, and its NDCG@10 over some seeds.

git worktree add ../earlier 9146fbb
python -m benchmarks.releases ../earlier [--data news long] [--seeds 3] [--lightgbm]
"""

import argparse
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.cells import our_tables
from benchmarks.common import ROOT, print_table, running_prefect, scratch, seconds, write_config
from benchmarks.ranking_quality import DATA
from benchmarks.rivals import LightGBM
from benchmarks.shop import true_ndcg
from benchmarks.speed import Measurement, compare, measure
from benchmarks.workloads import LONG_SHOP, long_log, with_default_training
from clickrank import Ranker
from clickrank.config import load_config
from clickrank.evaluation.statistics import interval
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.simulation.shop import Shop

EARLIER_TREES = {"learning_rate": 0.05, "max_depth": 4, "num_leaves": 16, "feature_fraction": 0.7}


class Trial(NamedTuple):
    config: Path
    ndcg: Callable[[Ranker], np.ndarray]
    """Of each held-out list, or their mean."""


def trial_of(data: str, folder: Path) -> Trial:
    if data == "long":
        config = with_default_training(long_log(folder, 2_000_000))
        return Trial(config, lambda ranker: np.array([true_ndcg(LONG_SHOP, ranker.score)]))
    contest = import_module(f"benchmarks.{DATA[data][1]}").contest(folder)
    return Trial(
        contest.config,
        lambda ranker: contest.ndcg(ranker.score(contest.candidates, contest.activity)),
    )


def trained(checkout: Path, config: Path, workdir: Path, seed: int) -> Measurement:
    """Only the first seed starts with an empty cache."""
    seeded = write_config(config.with_name("seeded.toml"), config, train={"params": {"seed": seed}})
    arguments = "--config", seeded, "--workdir", workdir, "--json"
    return measure("flows.train", *arguments, checkout=checkout)


def lightgbm_seconds(config: Path, workdir: Path, rounds: int) -> float:
    """A fit and a refit on all rows of our ready features, with no validation."""
    with Cache.open(workdir) as cache:
        tables = our_tables(Pipeline(load_config(config), cache))
    params = EARLIER_TREES | {"num_iterations": rounds}
    fits = [
        LightGBM(tables._replace(everything=rows)) for rows in (tables.training, tables.everything)
    ]
    return seconds(lambda: [rival.refit(params) for rival in fits])


def race(data: str, folder: Path, options: argparse.Namespace) -> list[str]:
    trial, checkouts = trial_of(data, folder), {"earlier": options.earlier.resolve(), "now": ROOT}
    runs = {
        name: [trained(checkout, trial.config, folder / name, n) for n in range(options.seeds)]
        for name, checkout in checkouts.items()
    }
    compare(data, **{name: own[0] for name, own in runs.items()})
    rankers = [[Ranker.load_for_batches(run.model) for run in own] for own in runs.values()]
    rounds = [[ranker.bundle.booster.num_boosted_rounds() for ranker in own] for own in rankers]
    print(f"\nRounds: {rounds[0]}, and now {rounds[1]}.")
    if options.lightgbm:
        print(f"LightGBM: {lightgbm_seconds(trial.config, folder / 'now', rounds[0][0]):.1f} s")
    before, after = (np.mean(list(map(trial.ndcg, own)), axis=0) for own in rankers)
    bounds = "{:+.4f} to {:+.4f}".format(*interval(after - before)) if len(after) > 1 else ""
    row = [data, f"{before.mean():.4f}", f"{after.mean():.4f}", bounds]
    print(*row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="a checkout of the commit")
    parser.add_argument("--data", nargs="+", choices=[*DATA, "long"], default=[*DATA, "long"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--lightgbm", action="store_true", help="time it with the earlier rounds")
    options, rows = parser.parse_args(), []
    with running_prefect():
        for checkout in (options.earlier, ROOT):  # a first run compiles code, on a slow new server
            with scratch() as folder:
                config = Shop().write(folder, searches=1_000)
                trained(checkout, write_config(config, config, activity={}), folder / "work", 0)
        for data in options.data:
            with scratch() as folder:
                rows.append(race(data, folder, options))
    print_table(["NDCG@10", "earlier", "now", "the difference's 95% interval"], rows)


if __name__ == "__main__":
    main()
