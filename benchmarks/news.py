"""EB-NeRD news impressions: train on the first four fifths by time, and score the rest.

A search may see every event before it, those of earlier held-out searches too.
Run alone, this shows what `[activity]` adds; `ranking_quality` has the rivals.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

from benchmarks.common import PUBLIC_DATA, ROOT, print_table, running_prefect, scratch, write_config
from benchmarks.contest import Contest
from benchmarks.handmade import counters
from benchmarks.problem import Problem, last_searches
from clickrank import Ranker
from clickrank.evaluation.metrics import ndcg
from clickrank.evaluation.statistics import interval

SEARCH, TIME = "impression_id", "impression_time"
ITEM, CLICKED = "article_ids_inview", "article_ids_clicked"
COLUMNS = [SEARCH, TIME, "user_id", "session_id", "device_type", ITEM, CLICKED]
PLAIN, WITH_ACTIVITY = "clickrank without [activity]", "clickrank"
Scores = Iterator[tuple[str, np.ndarray]]


@dataclass
class News:
    path: Path
    """The training searches, in the log's shape."""
    log: pd.DataFrame
    """Training and held-out searches, one row each, by time."""
    training: pd.DataFrame
    held_out: pd.DataFrame
    """One row per item, like `training`. Only the lists with mixed labels."""

    @classmethod
    def prepare(cls, folder: Path, validation: bool = False, share: float = 1) -> "News":
        files = [PUBLIC_DATA / "news" / f"behaviors_{part}.parquet" for part in ("train", "val")]
        log = pd.concat(pd.read_parquet(file, columns=COLUMNS) for file in files)
        log = log.sort_values([TIME, SEARCH], ignore_index=True)
        log = log.head(len(log) * 4 // 5 if validation else len(log))
        log = log.head(round(len(log) * share))
        cut = len(log) * 4 // 5
        log[:cut].to_parquet(path := folder / "behaviors.parquet")
        later = one_row_per_item(log[cut:])
        mixed = later.groupby("search_id")["grade"].transform("nunique") > 1
        return cls(path, log, one_row_per_item(log[:cut]), later[mixed].reset_index(drop=True))

    def configs(self) -> dict[str, Path]:
        example = tomlkit.parse((ROOT / "examples" / "news.toml").read_text()).unwrap()
        del example["columns"]["ignore"]
        plain = {key: value for key, value in example.items() if key != "activity"}
        return {
            PLAIN: write_config(self.path.with_name("plain.toml"), **plain),
            WITH_ACTIVITY: write_config(self.path.with_name("activity.toml"), **example),
        }

    def ndcg(self, scores: np.ndarray) -> np.ndarray:
        """Of each held-out list."""
        rows = self.held_out
        return ndcg(pd.factorize(rows["search_id"])[0], rows["grade"].to_numpy(), scores)


def one_row_per_item(log: pd.DataFrame) -> pd.DataFrame:
    rows = log.explode(ITEM).drop_duplicates([SEARCH, ITEM], ignore_index=True)
    grades = [int(item in clicked) for item, clicked in zip(rows[ITEM], rows[CLICKED], strict=True)]
    rows = rows.drop(columns=CLICKED).astype(dict.fromkeys([ITEM, "user_id", "device_type"], str))
    return rows.assign(search_id=rows[SEARCH], grade=grades)


def candidates(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=["search_id", "grade"])


def contest(folder: Path, validation: bool = False) -> Contest:
    data = News.prepare(folder, validation)

    def for_rivals() -> tuple[Problem, pd.DataFrame]:
        shown = one_row_per_item(data.log)
        numbers = counters(shown, ITEM, TIME, ["user_id", "session_id"])
        shown = shown.join(numbers)
        rows, context = shown[: len(data.training)], ["device_type", *numbers]
        # Without the ids: most held-out articles are newer than the training rows.
        problem = Problem(rows, last_searches(rows), rows[[ITEM]], context, item_is_feature=False)
        return problem, shown[shown[SEARCH].isin(data.held_out[SEARCH])].drop(columns="grade")

    return Contest(data.configs()[WITH_ACTIVITY], data.held_out, for_rivals, activity=data.log)


def all_scores(data: News) -> Scores:
    frame = candidates(data.held_out)
    yield "random order", np.zeros(len(frame))  # tied scores count as the mean over all orders
    with running_prefect() as server:
        from flows.train import train

        rankers = {}
        for name, config in data.configs().items():
            result = server.run(train, config=str(config), workdir=str(config.with_suffix("")))
            rankers[name] = Ranker.load(result["model"])
    yield PLAIN, rankers[PLAIN].score(frame)
    yield WITH_ACTIVITY, rankers[WITH_ACTIVITY].score(frame, activity=data.log)
    yield "clickrank, no activity passed", rankers[WITH_ACTIVITY].score(frame)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="use only the first four fifths")
    parser.add_argument("--share", type=float, default=1, help="use only this early share of them")
    options = parser.parse_args()
    with scratch() as folder:
        data, rows = News.prepare(folder, options.validation, options.share), []
        print(f"{data.held_out['search_id'].nunique():,} held-out lists")
        for name, scores in all_scores(data):
            values = data.ndcg(scores)
            rows.append(
                [name, f"{values.mean():.4f}", "{:.4f} to {:.4f}".format(*interval(values))]
            )
            print(*rows[-1][:2], sep=": ", flush=True)
        print_table(["ranker", "NDCG@10", "95% interval"], rows)


if __name__ == "__main__":
    main()
