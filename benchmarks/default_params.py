"""What other XGBoost settings would gain over our defaults, on validation lists only."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.common import print_table, scratch, write_config
from benchmarks.ranking_quality import DATA
from clickrank import Ranker
from clickrank.config import load_config
from clickrank.evaluation.statistics import paired_difference
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline

CHANGES: list[dict[str, Any]] = [
    {"seed": 1},  # what luck alone gives
    {"objective": "rank:pairwise"},
    {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 2},
    {"lambdarank_normalization": False},
    {"lambdarank_score_normalization": False},
    {"subsample": 0.7},
    {"colsample_bytree": 0.35},
    {"max_depth": 6},
]


def list_scores(module: str) -> Iterator[np.ndarray]:
    """Each list's NDCG@10 under the defaults, and then under each change."""
    with scratch() as folder, Cache.open(folder / "work") as cache:
        contest = import_module(f"benchmarks.{module}").contest(folder, validation=True)
        for params in [{}, *CHANGES]:
            train = {"params": params, "refit": False}
            config = load_config(write_config(contest.config, contest.config, train=train))
            ranker = Ranker.load(Pipeline(config, cache).publish().path)
            yield contest.ndcg(ranker.score(contest.candidates, contest.activity))


def main() -> None:
    rows = [[", ".join(f"`{name} = {value}`" for name, value in c.items())] for c in CHANGES]
    for title, module in DATA.values():
        default, *others = list_scores(module)
        for row, scores in zip(rows, others, strict=True):
            gain = paired_difference(scores, default)
            row.append(f"{gain.mean:+.3f}" + " \\*" * (gain.low * gain.high > 0))
        print(f"{title}: {default.mean():.4f}", *(row[-1] for row in rows), flush=True)
    print_table(["gain in NDCG@10", *(title for title, _ in DATA.values())], rows)
    print("\n* Its 95% interval excludes 0.")


if __name__ == "__main__":
    main()
