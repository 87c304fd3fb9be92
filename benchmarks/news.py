"""EB-NeRD news impressions: train on the first four fifths by time, and score the rest.

A search may see every event before it, those of earlier held-out searches too.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

from benchmarks.common import PUBLIC_DATA, ROOT, print_table, running_prefect, scratch, write_config
from clickrank import Ranker
from clickrank.evaluation.metrics import ndcg
from clickrank.evaluation.statistics import interval

SEARCH, TIME = "impression_id", "impression_time"
ITEM, CLICKED = "article_ids_inview", "article_ids_clicked"
COLUMNS = [SEARCH, TIME, "user_id", "session_id", "device_type", ITEM, CLICKED]
PLAIN, WITH_ACTIVITY = "clickrank without [activity]", "clickrank"
RIVAL_PARAMS = {
    "LightGBM": {"learning_rate": 0.05, "num_iterations": 1_000, "min_data_in_leaf": 100},
    "CatBoost": {"learning_rate": 0.1, "iterations": 1_000},
}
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


def recent_click_rate(data: News) -> np.ndarray:
    """Over the day that ends just before the search, with 20 showings at the overall rate added."""
    shown = one_row_per_item(data.log)
    totals = shown[[TIME, ITEM]].assign(
        clicks=shown.groupby(ITEM)["grade"].cumsum(), showings=shown.groupby(ITEM).cumcount() + 1
    )

    def before(days: int) -> pd.DataFrame:
        asked = data.held_out[[ITEM]].assign(
            **{TIME: data.held_out[TIME] - pd.Timedelta(days=days)}
        )
        found = pd.merge_asof(asked, totals, on=TIME, by=ITEM, allow_exact_matches=False)
        return found[["clicks", "showings"]].fillna(0)

    day = before(0) - before(1)
    return (
        (day["clicks"] + 20 * data.training["grade"].mean()) / (day["showings"] + 20)
    ).to_numpy()


def rival_scores(data: News, ranker: Ranker) -> Scores:
    from benchmarks.rivals import Problem, rival

    def with_activity(rows: pd.DataFrame) -> pd.DataFrame:
        found = ranker.features(candidates(rows), activity=data.log)
        percentiles = found.groupby(rows["search_id"]).rank(pct=True).add_suffix("_percentile")
        return rows.join(found.join(percentiles).add_prefix("activity_"))

    def fitted(inputs: str, problem: Problem, held_out: pd.DataFrame) -> Scores:
        for library, params in RIVAL_PARAMS.items():
            yield f"{library}, {inputs}", rival(library, problem, 0, starts=[params])(held_out)

    rows = data.training
    searches = rows["search_id"].unique()
    is_late = rows["search_id"].isin(searches[round(len(searches) * 0.85) :])
    raw = Problem(rows, is_late, rows[[ITEM]], ["user_id", "device_type"])
    yield from fitted("raw columns", raw, data.held_out)

    # Without the ids: most held-out articles are newer than the training rows.
    described = with_activity(rows)
    context = ["device_type", *described.columns.difference(rows.columns)]
    problem = Problem(described, is_late, rows[[ITEM]], context, item_is_feature=False)
    yield from fitted("our activity features", problem, with_activity(data.held_out))


def all_scores(data: News, rivals: bool) -> Scores:
    frame = candidates(data.held_out)
    yield "random order", np.zeros(len(frame))  # tied scores count as the mean over all orders
    yield "the click rate over the last day", recent_click_rate(data)
    with running_prefect() as server:
        from flows.train import train

        rankers = {}
        for name, config in data.configs().items():
            result = server.run(train, config=str(config), workdir=str(config.with_suffix("")))
            rankers[name] = Ranker.load(result["model"])
    yield PLAIN, rankers[PLAIN].score(frame)
    yield WITH_ACTIVITY, rankers[WITH_ACTIVITY].score(frame, activity=data.log)
    yield "clickrank, no activity passed", rankers[WITH_ACTIVITY].score(frame)
    if rivals:
        yield from rival_scores(data, rankers[WITH_ACTIVITY])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-rivals", action="store_true", help="skip LightGBM and CatBoost")
    parser.add_argument("--validation", action="store_true", help="use only the first four fifths")
    parser.add_argument("--share", type=float, default=1, help="use only this early share of them")
    options = parser.parse_args()
    with scratch() as folder:
        data, rows = News.prepare(folder, options.validation, options.share), []
        print(f"{data.held_out['search_id'].nunique():,} held-out lists")
        for name, scores in all_scores(data, rivals=not options.no_rivals):
            values = data.ndcg(scores)
            rows.append(
                [name, f"{values.mean():.4f}", "{:.4f} to {:.4f}".format(*interval(values))]
            )
            print(*rows[-1][:2], sep=": ", flush=True)
        print_table(["ranker", "NDCG@10", "95% interval"], rows)


if __name__ == "__main__":
    main()
