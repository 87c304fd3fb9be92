"""The Yandex click sample: what the position correction costs on raw clicks, and what it earns.

Raw clicks reward copying the order that was shown. The weighted NDCG divides each click by the
attention that its position gets, as clickrank estimates it from the training searches.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.common import PUBLIC_DATA, print_table, scratch, write_config
from clickrank import Ranker
from clickrank.config import load_config
from clickrank.evaluation.metrics import NDCG, WEIGHTED, measure, normalised
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline

COLUMNS = {
    "search": "search_id",
    "query": ["query"],
    "item": "url",
    "position": "position",
    "label": "grade",
    "categorical": ["query"],
}


def read_searches() -> pd.DataFrame:
    """A search is written `query<tab>url,url,... : clicked url , ...`, and ends with `;`."""
    files = [PUBLIC_DATA / "yandex" / name for name in ("trainSample", "testSample")]
    lines = (line for file in files for line in file.read_text().splitlines())
    searches = (search for line in lines for search in line.split(";") if ":" in search)
    rows = []
    for number, search in enumerate(searches):
        shown, _, clicks = search.partition(":")
        (query, urls), clicked = shown.split(), clicks.replace(",", " ").split()
        rows += [
            (number, f"q{query}", f"u{url}", position, int(url in clicked))
            for position, url in enumerate(urls.split(","), 1)
        ]
    return pd.DataFrame(rows, columns=["search_id", "query", "url", "position", "grade"])


def lightgbm_scores(training: pd.DataFrame, held_out: pd.DataFrame, correct: bool) -> np.ndarray:
    types = {name: pd.CategoricalDtype(training[name].unique()) for name in ("query", "url")}

    def features(rows: pd.DataFrame) -> pd.DataFrame:
        known = {n: rows[n].where(rows[n].isin(t.categories)) for n, t in types.items()}
        return pd.DataFrame(known).astype(types)

    rows = lightgbm.Dataset(
        features(training),
        training["grade"],
        group=training.groupby("search_id", sort=False).size(),
        position=training["position"].to_numpy(np.int32) if correct else None,
    )
    model = lightgbm.train({"objective": "lambdarank", "verbose": -1}, rows)
    return np.asarray(model.predict(features(held_out)))


def measured(
    folder: Path, training: pd.DataFrame, held_out: pd.DataFrame
) -> Iterator[tuple[str, pd.Series]]:
    training.to_parquet(folder / "log.parquet")
    scores = {"the order shown": -held_out["position"].to_numpy(float)}
    with Cache.open(folder / "work") as cache:
        for correct, name in ((False, "no correction"), (True, "corrected")):
            sections = {"data": {"interactions": "log.parquet"}, "position": {"correct": correct}}
            config = write_config(folder / "config.toml", None, columns=COLUMNS, **sections)
            pipeline = Pipeline(load_config(config), cache)
            ranker = Ranker.load(pipeline.publish().path)
            scores[f"clickrank, {name}"] = ranker.score(held_out[["search_id", "query", "url"]])
            scores[f"LightGBM, {name}"] = lightgbm_scores(training, held_out, correct)
        assert pipeline.target_encode().attention, "clicks in this log follow position"
        attention = pipeline.target_encode().attention.at(held_out["position"].to_numpy())
    lists = pd.factorize(held_out["search_id"])[0], held_out["grade"].to_numpy()
    for name, values in scores.items():
        yield name, normalised([measure(*lists, values, attention)])[[NDCG, WEIGHTED]].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=5, help="random splits of the searches")
    parser.add_argument("--searches", type=int, default=10_000, help="to train on, in each split")
    options = parser.parse_args()
    rows, found = read_searches(), defaultdict(list)
    mixed = rows.groupby("search_id")["grade"].transform("nunique") > 1
    for seed in range(options.splits):
        random = np.random.default_rng(seed)
        chosen = random.choice(rows["search_id"].unique(), options.searches, replace=False)
        trains = rows["search_id"].isin(chosen)
        with scratch() as folder:
            for name, metrics in measured(folder, rows[trains], rows[~trains & mixed]):
                found[name].append(metrics)
    table = [
        [name, *(f"{m.mean():.4f} ({m.min():.4f} to {m.max():.4f})" for m in np.transpose(runs))]
        for name, runs in found.items()
    ]
    print_table(["ranker", "NDCG@10 on raw clicks (range)", "weighted NDCG@10 (range)"], table)


if __name__ == "__main__":
    main()
