import gzip
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction import text

import encoders
from tests.encoders.cases import sample

TEXTS = sample(0)[0][["keywords", "title"]].fillna("")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (encoders.BagOfWordsEncoder, text.CountVectorizer),
        (encoders.TfidfEncoder, text.TfidfVectorizer),
    ],
)
def test_word_counts_agree_with_scikit_learn_and_stay_sparse(ours, theirs):
    encoded = ours().fit_transform(TEXTS[["title"]])
    assert sparse.issparse(encoded)
    assert_allclose(
        encoded.toarray(), theirs(token_pattern=r"\w+").fit_transform(TEXTS["title"]).toarray()
    )


def test_bm25_and_overlap_match_naive_loops():
    titles = [title.split() for title in TEXTS["title"]]
    average = np.mean([len(title) for title in titles])
    bm25, overlap = (
        e().fit_transform(TEXTS) for e in (encoders.BM25Encoder, encoders.OverlapEncoder)
    )
    for row, title in enumerate(titles):
        asked, score = set(TEXTS["keywords"][row].split()), 0
        for word in asked:
            having, count = sum(word in other for other in titles), title.count(word)
            idf = math.log(1 + (len(titles) - having + 0.5) / (having + 0.5))
            score += idf * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * len(title) / average))
        assert bm25[row, 0] == pytest.approx(score)
        shared, either = len(asked & set(title)), len(asked | set(title))
        assert_allclose(
            overlap[row], [shared, shared / (len(asked) or np.nan), shared / (either or np.nan)]
        )


def test_a_word_that_training_never_saw_still_matches():
    rows = pd.DataFrame({"keywords": "Kayak", "title": ["blue kayak", "blue tent"]})
    match, other = encoders.BM25Encoder().fit(TEXTS).transform(rows).ravel()
    assert match > other == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", b"red 1 0\nShoes 0 2\n"),
        ("word2vec.vec", b"2 2\r\nred 1 0 \r\nshoes 0 2 \r\n"),
        ("glove.txt.gz", gzip.compress(b"red 1 0\nshoes 0 2\n")),
        (
            "word2vec.bin",
            b"2 2\nred %b\nshoes %b\n" % tuple(v.tobytes() for v in np.float32([[1, 0], [0, 2]])),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_word_vectors_are_averaged(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    rows = pd.DataFrame({"title": ["Red shoes, new", "new"]})
    encoded = encoders.WordVectorsEncoder(tmp_path / name).fit_transform(rows)
    assert_allclose(encoded, [[0.5, 1], [np.nan, np.nan]])
