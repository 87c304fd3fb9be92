"""One frame with every kind of column, and a way to use each encoder on it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from encoders.registry import ENCODERS

DATA = Path(__file__).parent / "data"
WORDS = ["red", "shoes", "tent", "café", "8", "large"]


class Case(NamedTuple):
    name: str
    columns: list
    options: dict = {}  # noqa: RUF012

    def build(self):
        return ENCODERS[self.name](**self.options)

    def entry(self, spell_path=str):
        """As `[[features]]` in a config."""
        options = {k: spell_path(v) if k == "path" else v for k, v in self.options.items()}
        return {"encoder": self.name, "columns": self.columns} | options

    def __str__(self):
        return "-".join([self.name, *self.columns, *(k for k in self.options if k != "path")])


CASES = [
    Case("arithmetic", ["price", "size"], {"operation": "polar"}),
    Case("bag_of_words", ["title", "keywords"]),
    Case("bins", ["price"]),
    Case("bins", ["price", "size"], {"output": "median", "strategy": "uniform"}),
    Case("bm25", ["keywords", "title"]),
    Case("clusters", ["price", "size"], {"clusters": 3}),
    Case("cosine", ["vector", "other_vector"]),
    Case("cross", ["brand", "tags"]),
    Case("date", ["day"], {"country": "DE"}),
    Case("embedding", ["keywords", "title", "tags"], {"path": DATA / "embedder"}),
    Case("frequency", ["brand", "tags"]),
    Case("group_statistics", ["tags", "price"], {"statistics": ["mean", "median", "std"]}),
    Case("history", ["brand"], {"lags": [1, 2]}),
    Case("history", ["tags", "price"], {"of": "number", "gap": "1d"}),
    Case("impute", ["price"]),
    Case("list_slots", ["tags"]),
    Case(
        "lookup",
        ["brand"],
        {"path": DATA / "brands.csv", "numbers": ["lat"], "categories": ["country"]},
    ),
    Case(
        "lookup",
        ["price", "size"],
        {"path": DATA / "brands.csv", "on": ["lat", "lon"], "match": "nearest"},
    ),
    Case("neighbours", ["price", "vector"], {"k": 5}),
    Case("number", ["price"]),
    Case("one_hot", ["brand", "tags"]),
    Case("one_hot", ["brand", "tags"], {"cross": True}),
    Case("ordinal", ["brand"]),
    Case("overlap", ["keywords", "title"]),
    Case("projection", ["price", "vector"]),
    Case("rare_merge", ["brand", "tags"], {"max_levels": 3}),
    Case("relative", ["price"], {"measures": ["rank", "ratio", "difference", "z"]}),
    Case("target", ["brand", "tags"]),
    Case(
        "target", ["brand", "tags"], {"cross": True, "centre": True, "aggregates": ["min", "sum"]}
    ),
    Case("target", ["tags"], {"scheme": "ordered"}),
    Case("target", ["brand"], {"scheme": "leave_one_out", "smoothing": "sigmoid"}),
    Case("target_transform", ["price"]),
    Case("text_match", ["keywords", "title"]),
    Case("text_match", ["keywords", "title", "tags"]),
    Case("tfidf", ["title"]),
    Case("woe", ["brand", "tags"]),
    Case("woe", ["brand"], {"scheme": "ordered", "event_from": 2}),
    Case("woe_bins", ["price"], {"tolerance": 0.5}),
    Case("word_vectors", ["title"], {"path": DATA / "vectors.txt"}),
]


def sample(seed, queries=30):
    """The frame, and what `fit` takes beside it."""
    random, n = np.random.default_rng(seed), queries * 4

    def texts(most):
        return [" ".join(random.choice(WORDS, random.integers(most + 1))) for _ in range(n)]

    frame = pd.DataFrame(
        {
            "brand": random.choice(["7", "007", "a[b]", "x<y_z", "é", "NA"], n),
            "tags": [list(random.choice(WORDS, random.integers(4), False)) for _ in range(n)],
            "price": random.lognormal(size=n).round(1),
            "size": random.normal(size=n),
            "day": pd.Timestamp("2024-12-20") + pd.to_timedelta(random.integers(400, size=n), "h"),
            "title": texts(6),
            "keywords": texts(2),
            "vector": list(random.normal(size=(n, 3))),
            "other_vector": list(random.normal(size=(n, 3))),
        }
    )
    frame = frame.mask(random.random(frame.shape) < 0.08)
    groups = np.repeat(np.arange(queries), 4)
    times = random.integers(20, size=queries)[groups] * 86_400.0
    return frame, {"y": random.integers(3, size=n), "groups": groups, "times": times}


def plain(output):
    """Any encoder's output as a frame that can be compared."""
    output = output.toarray() if sparse.issparse(output) else output
    frame = pd.DataFrame(output).reset_index(drop=True)
    return frame.map(lambda cell: str(list(cell)) if isinstance(cell, np.ndarray) else cell)
