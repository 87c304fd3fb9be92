"""Each kernel beside its encoder, on random rows."""

import numpy as np
import pyarrow as pa
import pytest

from clickrank.catalog.catalog import Catalog
from clickrank.features.block import as_array
from clickrank.features.chain import Chain, Step
from clickrank.io.values.conversion import TYPES
from clickrank.ranking.compiled.cells import Column, RequestCells
from clickrank.ranking.compiled.plan import Plan
from clickrank.ranking.compiled.steps import PlainLinks
from clickrank.util.keys import KeyIndex
from encoders.columns.batch import Batch
from encoders.numeric.relative import MEASURES

WORDS = ["claw", "hammer", "hamer", "hammers", "for", "12", "in", "3/4", "saw", "red", "靴", "x"]
KINDS = {
    "item": "category",
    "user": "category",
    "query": "category",
    "title": "category",
    "brand": "category",
    "tags": "list",
    "likes": "list",
    "price": "number",
}
ATTRIBUTES = ["title", "brand", "tags", "price"]
ALL = {"aggregates": ["mean", "sum", "min", "max"]}
STEPS = [
    ("number", ["price", "activity.clicks"], {}),
    ("relative", ["price", "activity.clicks"], {"measures": MEASURES}),
    ("target", ["item", "tags", "price"], ALL),
    ("target", ["user", "tags"], {"cross": True, "centre": True}),
    ("woe", ["likes", "brand", "tags"], ALL | {"cross": True}),
    ("frequency", ["brand", "tags"], {}),
    ("one_hot", ["tags", "likes"], {"max_levels": 9}),
    ("one_hot", ["user", "brand"], {"cross": True}),
    ("tfidf", ["title", "query", "tags"], {"max_words": 8}),
    ("bag_of_words", ["title"], {}),
    ("text_match", ["query", "title"], {}),
    ("text_match", ["query", "title", "brand", "tags"], {}),
]


def random_columns(random, n_rows):
    def texts(most):
        return [" ".join(random.choice(WORDS, random.integers(most))) for _ in range(n_rows)]

    def lists(most):
        return [
            random.choice(40, random.integers(most)).astype(str).tolist() for _ in range(n_rows)
        ]

    values = {
        "item": random.integers(60, size=n_rows).astype(str).tolist(),
        "user": random.integers(5, size=n_rows).astype(str).tolist(),
        "query": random.choice(texts(6)[:8], n_rows).tolist(),
        "title": texts(12),
        "brand": random.choice(WORDS, n_rows).tolist(),
        "tags": lists(30),
        "likes": lists(3),
        "price": random.choice([0, 0, 1, 2.5, -7, 0.1, 1e100, np.inf], n_rows).tolist(),
    }
    return {
        name: pa.array(column, TYPES[KINDS[name]], mask=random.random(n_rows) < 0.15)
        for name, column in values.items()
    }


@pytest.fixture(scope="module")
def chain():
    random = np.random.default_rng(0)
    batch = Batch(random_columns(random, 600), 600, np.arange(600) // 10)
    batch.y = random.integers(3, size=600).astype(float)
    batch.folds = batch.groups % 5
    chain = Chain()
    for name, columns, options in STEPS:
        step = Step(encoder=name, columns=columns, options=options)
        encoder = step.build()
        encoder.state_ = encoder.finish(encoder.learn(batch))
        chain.append(step, encoder)
    return chain


@pytest.mark.parametrize("seed", range(12))
def test_the_kernels_give_the_very_features_of_the_encoders(chain, seed, monkeypatch):
    monkeypatch.setattr("clickrank.catalog.catalog.MAX_TEXTS_AT_LOAD", 20)
    random = np.random.default_rng(seed)
    listed = random_columns(random, 50)
    catalog = Catalog(pa.table({name: listed[name] for name in ["item", *ATTRIBUTES]}))
    n_rows = [1, 2, 30, 200][seed % 4]
    groups = np.arange(n_rows) % (1 + seed % 3)
    own = random_columns(random, n_rows)
    for name in random.choice(ATTRIBUTES, 3):
        own.pop(name, None)
    activity = random.choice(np.float32([np.nan, np.inf, 0, 0.1, 3]), (1, n_rows))

    batch = Batch(own | {"activity.clicks": pa.array(activity[0])}, n_rows, groups)
    catalog.fill(batch)
    expected = chain.encode(batch).matrix(as_array)
    names = np.array(chain.layout().names)
    used = random.permutation(len(names))[: len(names) // (1 + seed % 2)]

    catalogs = {"items": catalog}
    plan = Plan(chain, names[used].tolist(), catalogs, ["activity.clicks"])
    columns = {name: Column(KINDS[name], values) for name, values in own.items()}
    monkeypatch.delattr(PlainLinks, "write")  # each of these encoders has a kernel
    found = plan.matrix(RequestCells(columns, groups, None, catalogs), activity)
    np.testing.assert_array_equal(found.T, expected[:, used])


@pytest.mark.parametrize("extremes", [[], [0, 2**64 - 1]])
@pytest.mark.parametrize("size", [0, 1, 1_000])
def test_an_index_finds_what_a_dict_does(size, extremes):
    known = np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)
    known = np.unique(np.append(known, np.array(extremes, np.uint64)))
    keys = np.concatenate([known, known + 1, known - 1, np.array([0, 2**64 - 1], np.uint64)])
    places = {key: place for place, key in enumerate(known.tolist())}
    assert KeyIndex(known).find(keys).tolist() == [places.get(key, -1) for key in keys.tolist()]
