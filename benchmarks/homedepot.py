"""Home Depot search relevance: hold out three tenths of the queries, by a hash of their text."""

import argparse
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.common import PUBLIC_DATA, ROOT, print_table, running_prefect, scratch, write_config
from clickrank import Ranker
from clickrank.evaluation.metrics import ndcg
from clickrank.evaluation.statistics import interval

QUERY, ITEM, TITLE = "search_term", "product_uid", "product_title"


@dataclass
class HomeDepot:
    config: Path
    training: pd.DataFrame
    held_out: pd.DataFrame
    """One row per judged item, like `training`. Only the lists with mixed grades."""

    @classmethod
    def prepare(cls, folder: Path, validation: bool = False) -> "HomeDepot":
        """With `validation`, two of the seven training tenths are held out instead."""
        rows = pd.read_csv(PUBLIC_DATA / "homedepot" / "train.csv.zip", encoding="latin-1")
        rows["grade"] = (3 * (rows["relevance"] - 1)).round().astype(int)
        rows = rows[[QUERY, ITEM, TITLE, "grade"]].astype({ITEM: str}).sort_values([QUERY, ITEM])
        tenth = rows[QUERY].map(lambda query: zlib.crc32(query.encode()) % 10)
        first, last = (3, 4) if validation else (0, 2)
        training, held_out = rows[tenth > last], rows[tenth.between(first, last)]
        training.to_csv(folder / "judgments.csv", index=False)
        config = write_config(folder / "homedepot.toml", ROOT / "examples" / "homedepot.toml")
        mixed = held_out.groupby(QUERY)["grade"].transform("nunique") > 1
        return cls(config, training.reset_index(drop=True), held_out[mixed].reset_index(drop=True))

    def ndcg(self, scores: np.ndarray) -> np.ndarray:
        """Of each held-out list."""
        rows = self.held_out
        return ndcg(pd.factorize(rows[QUERY])[0], rows["grade"].to_numpy(), scores)


def candidates(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns="grade")


def trigram_cosine(data: HomeDepot) -> np.ndarray:
    """TF-IDF of the character trigrams within words, fitted on the training titles."""
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    tfidf.fit(data.training[TITLE].unique())
    queries, titles = (tfidf.transform(data.held_out[name]) for name in (QUERY, TITLE))
    return np.asarray(queries.multiply(titles).sum(axis=1)).ravel()


def all_scores(data: HomeDepot) -> Iterator[tuple[str, np.ndarray]]:
    frame = candidates(data.held_out)
    yield "random order", np.zeros(len(frame))  # tied scores count as the mean over all orders
    yield "the TF-IDF cosine of character trigrams", trigram_cosine(data)
    with running_prefect() as server:
        from flows.train import train

        workdir = data.config.with_suffix("")
        model = server.run(train, config=str(data.config), workdir=str(workdir))["model"]
    yield "clickrank", Ranker.load(model).score(frame)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="use only the training queries")
    options = parser.parse_args()
    with scratch() as folder:
        data, rows = HomeDepot.prepare(folder, options.validation), []
        print(f"{data.held_out[QUERY].nunique():,} held-out lists")
        for name, scores in all_scores(data):
            values = data.ndcg(scores)
            rows.append(
                [name, f"{values.mean():.4f}", "{:.4f} to {:.4f}".format(*interval(values))]
            )
        print_table(["ranker", "NDCG@10", "95% interval"], rows)


if __name__ == "__main__":
    main()
