"""Text as sparse word counts, plain or weighted."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from encoders.base.encoder import Encoder, Output, State, require_at_least
from encoders.base.vocabulary import indices_in, vocabulary
from encoders.columns.batch import Batch
from encoders.columns.tally import look_up
from encoders.text.corpus import add_word_counts, count_words


class BagOfWordsEncoder(Encoder):
    """Sparse word counts. Each column has its own vocabulary.

    Parameters
    ----------
    max_words : int, default=10000
        Keep at most this many words per column, those that occur in the most rows.
    min_count : int, default=1
        Keep only words that occur in at least this many training rows.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import BagOfWordsEncoder
    >>> X, encoder = pd.DataFrame({"title": ["Red, red shoes", "red tent"]}), BagOfWordsEncoder()
    >>> encoder.fit_transform(X).toarray().tolist()
    [[2.0, 1.0, 0.0], [1.0, 0.0, 1.0]]
    >>> list(encoder.get_feature_names_out())
    ['title_word_red', 'title_word_shoes', 'title_word_tent']
    """

    row_wise = mergeable = sparse_output = True

    def __init__(self, max_words: int = 10_000, min_count: int = 1):
        self.max_words = max_words
        self.min_count = min_count

    def check(self) -> None:
        require_at_least("max_words", self.max_words, 1)
        require_at_least("min_count", self.min_count, 1)

    def learn(self, batch: Batch) -> State:
        return [count_words(batch.documents(column)) for column in self.columns_]

    def merge(self, statistics: Sequence[State]) -> State:
        return [add_word_counts(parts) for parts in zip(*statistics, strict=True)]

    def finish(self, statistics: State) -> State:
        tables = []
        for corpus in statistics:
            words = vocabulary(corpus["words"], self.max_words, self.min_count)
            keys = words["keys"][words["places"].argsort()]
            rows = look_up(corpus["words"]["keys"], corpus["words"]["count"], keys, 0)
            tables.append(words | {"idf": np.log((1 + corpus["rows"]) / (1 + rows)) + 1})
        return tables

    def encode(self, batch: Batch) -> Output:
        blocks = []
        for column, words in zip(self.columns_, self.state_, strict=True):
            texts = batch.documents(column)
            counts = texts.counts_at(indices_in(words, texts.words.keys), len(words["names"]))
            blocks.append(self.weighted(counts, words["idf"])[texts.codes])
        return sparse.hstack(blocks, format="csr")

    def weighted(self, counts: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
        return counts

    def output_names(self) -> list[str]:
        tables = zip(self.columns_, self.state_, strict=True)
        return [f"{column}_word_{word}" for column, words in tables for word in words["names"]]


class TfidfEncoder(BagOfWordsEncoder):
    """Sparse TF-IDF weights. Each column has its own vocabulary.

    Counts are multiplied by ln((1 + rows) / (1 + rows with the word)) + 1, and each row is scaled
    to length 1.

    Parameters
    ----------
    max_words : int, default=10000
        Keep at most this many words per column, those that occur in the most rows.
    min_count : int, default=1
        Keep only words that occur in at least this many training rows.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import TfidfEncoder
    >>> X = pd.DataFrame({"title": ["red shoes", "red tent"]})
    >>> TfidfEncoder().fit_transform(X).toarray().round(2).tolist()
    [[0.58, 0.81, 0.0], [0.58, 0.0, 0.81]]
    """

    row_wise = True

    def weighted(self, counts: sparse.csr_matrix, idf: np.ndarray) -> sparse.csr_matrix:
        counts.data *= idf[counts.indices]
        lengths = np.sqrt(counts.power(2) @ np.ones(counts.shape[1]))
        counts.data /= np.repeat(lengths, np.diff(counts.indptr))
        return counts
