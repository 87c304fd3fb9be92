"""NDCG@10 of clickrank, LightGBM, CatBoost and item popularity, on the same splits."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import print_table, running_prefect, scratch, write_config
from benchmarks.ranklens import LastLists
from benchmarks.rivals import LIBRARIES, Problem, Scorer, popularity, rival
from benchmarks.shop import shop_config, shop_problem, true_ndcg
from clickrank import Ranker
from clickrank.onboarding.simulation import Shop

Contest = tuple[Path, Problem, Callable[[Scorer], float]]


def ranklens(folder: Path, seed: int) -> Contest:
    data = LastLists.prepare(folder)
    lists = data.training.drop_duplicates("search_id").sort_values("timestamp", kind="stable")
    last = lists[lists.duplicated("user_id")].groupby("user_id").tail(1)["search_id"]
    items = data.items.drop(columns=["title", "description"])
    problem = Problem(data.training, data.training["search_id"].isin(last), items, ["user_id"])
    return data.configs()["default plan"], problem, data.ndcg


def shop(folder: Path, seed: int) -> Contest:
    return shop_config(Shop(seed), folder), shop_problem(Shop(seed)), partial(true_ndcg, Shop(seed))


def race(contest: Contest, seed: int, minutes: float) -> dict[str, float]:
    from flows.train import train
    from flows.tune import tune

    config, problem, judge = contest
    workdir = str(config.parent / "work")
    write_config(config, config, split={"seed": seed}, train={"params": {"seed": seed}})
    configs = {"defaults": str(config), "tuned": tune(str(config), workdir, minutes)["config"]}
    scorers = {
        f"clickrank, {n}": Ranker.load(train(c, workdir)["model"]).score for n, c in configs.items()
    }
    scorers |= {f"{name}, tuned": rival(name, problem, seed, 60 * minutes) for name in LIBRARIES}
    return {
        name: judge(score)
        for name, score in (scorers | {"popularity": popularity(problem)}).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="each ranker's time to tune")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, rows = parser.parse_args(), []
    with running_prefect():
        for data in (ranklens, shop):
            results = []
            for seed in range(1, arguments.seeds + 1):
                with scratch() as folder:
                    results.append(race(data(folder, seed), seed, arguments.minutes))
                print(
                    data.__name__,
                    seed,
                    {n: round(float(v), 4) for n, v in results[-1].items()},
                    flush=True,
                )
            scores = np.array([list(result.values()) for result in results]).T
            rows.append(
                [data.__name__, *(f"{s.mean():.3f} ({s.min():.3f}–{s.max():.3f})" for s in scores)]
            )
    print_table(["mean (range)", *results[0]], rows)


if __name__ == "__main__":
    main()
