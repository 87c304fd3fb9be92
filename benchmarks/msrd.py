"""MSRD's rated film searches: ranking them, and what a few hundred add to a thin log of clicks.

The queries with `crc32 % 10 < 2` are held out. The clicks are simulated from the other ratings.
"""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import PUBLIC_DATA, print_table, scratch, trained, write_config
from clickrank.evaluation.metrics import ndcg

CATALOG = ["id", "title", "genres", "director", "actors", "year", "votes", "rating", "popularity"]
RATED_QUERIES = 600
ROLES = {"query": "query", "item": "doc_id", "label": "grade"}
DATA = {"interactions": "log.parquet", "items": "films.parquet"}


def load(folder: Path, validation: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and the held-out judgments. It writes the catalog.

    With `validation`, one of the eight training tenths is held out instead.
    """
    source = PUBLIC_DATA / "msrd"
    films = pd.read_json(source / "movies-corpus.jsonl.gz", lines=True, dtype={"id": str})
    films[CATALOG].rename(columns={"id": "doc_id"}).to_parquet(folder / "films.parquet")
    rows = pd.read_csv(
        source / "movies-judgments.tsv.gz", sep="\t", dtype=str, keep_default_na=False
    )
    rows = rows[["query", "doc_id", "grade"]].astype({"grade": int})
    rows = rows.drop_duplicates(["query", "doc_id"]).sort_values("query", kind="stable")
    tenth = rows["query"].map(lambda query: zlib.crc32(query.encode()) % 10)
    first, last = (2, 2) if validation else (0, 1)
    return rows[tenth > last], rows[tenth.between(first, last)]


def rated_config(folder: Path, training: pd.DataFrame) -> Path:
    training.to_parquet(folder / "log.parquet")
    return write_config(folder / "rated.toml", data=DATA, columns=ROLES)


def with_mixed_grades(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.groupby("query")["grade"].transform("nunique") > 1]


def simulated_clicks(rated: pd.DataFrame, n_searches: int, seed: int) -> pd.DataFrame:
    """Half of the relevant films are clicked, and one in twenty of the others."""
    random = np.random.default_rng(seed)
    asked = pd.DataFrame({"query": random.choice(rated["query"].unique(), n_searches)})
    rows = asked.reset_index(names="search").merge(rated)
    chance = np.where(rows["grade"] > 0, 0.5, 0.05)
    return rows.assign(grade=(random.random(len(rows)) < chance).astype(int))


def measured(config: Path, held_out: pd.DataFrame) -> float:
    scores = trained(config).score(held_out.drop(columns="grade"))
    return mean_ndcg(held_out, scores)


def mean_ndcg(rows: pd.DataFrame, scores: np.ndarray) -> float:
    return float(ndcg(pd.factorize(rows["query"])[0], rows["grade"].to_numpy(), scores).mean())


def main() -> None:
    with scratch() as folder:
        training, held_out = load(folder)
        held_out = with_mixed_grades(held_out)
        votes = pd.read_parquet(folder / "films.parquet").set_index("doc_id")["votes"]
        scores = {
            "random order": mean_ndcg(held_out, np.zeros(len(held_out))),
            "the most votes first": mean_ndcg(
                held_out, votes.reindex(held_out["doc_id"]).fillna(0).to_numpy()
            ),
            "clickrank": measured(rated_config(folder, training), held_out),
        }
        print_table(["ranker", "NDCG@10"], [[name, f"{own:.3f}"] for name, own in scores.items()])

        rows = []
        for n_searches in (100, 1_000):
            found: dict[int, list[float]] = {0: [], 1: [], 5: []}
            for seed in range(2):
                simulated_clicks(training, n_searches, seed).to_parquet(folder / "log.parquet")
                chosen = np.random.default_rng([seed, 1]).choice(
                    training["query"].unique(), RATED_QUERIES
                )
                training[training["query"].isin(chosen)].to_parquet(folder / "rated.parquet")
                for weight, own in found.items():
                    judgments = {"files": "rated.parquet", "weight": weight}
                    columns = ROLES | {"search": "search"}
                    config = write_config(
                        folder / "b.toml", data=DATA, columns=columns, judgments=judgments
                    )
                    own.append(measured(config, held_out))
            rows.append([f"{n_searches:,}", *(f"{np.mean(own):.3f}" for own in found.values())])
        print_table(["searches with clicks", "weight 0", "weight 1", "weight 5"], rows)


if __name__ == "__main__":
    main()
