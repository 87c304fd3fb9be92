"""Text as its words: counted, weighted by TF-IDF, and matched with a query's by BM25 or overlap."""

import numpy as np
from scipy import sparse

from encoders.base.encoder import AdditiveEncoder, Encoder, Output, State, require_columns
from encoders.base.options import at_least, with_options
from encoders.base.per_level import indices_in, vocabulary
from encoders.columns.batch import Batch
from encoders.columns.documents import Documents, paired
from encoders.columns.sums import look_up


def count_words(documents: Documents) -> State:
    words = documents.words
    names = np.array(words.names(np.arange(len(words.keys))), dtype=object)
    return {
        "words": {"keys": words.keys, "count": documents.rows_per_word(), "names": names},
        "rows": len(documents.codes),
        "length": documents.lengths[documents.codes].sum(),
    }


@with_options
class BagOfWordsEncoder(AdditiveEncoder):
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

    row_wise = sparse_output = True

    max_words: int = at_least(1, default=10_000)
    min_count: int = at_least(1, default=1)

    def learn(self, batch: Batch) -> State:
        return [count_words(batch.documents(column)) for column in self.columns_]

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


@with_options
class BM25Encoder(AdditiveEncoder):
    """Okapi BM25 of a query column against an item column, with Lucene's idf.

    The corpus is the item text of the training rows. A query's repeated words count once.

    Parameters
    ----------
    k1 : float, default=1.2
        Term frequency saturation. At 0, repeating a word in the item adds nothing.
    b : float, default=0.75
        Length normalisation, from 0 (none) to 1 (full).

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import BM25Encoder
    >>> X = pd.DataFrame({"query": ["shoes", "shoes"], "title": ["red shoes", "red tent"]})
    >>> BM25Encoder().fit_transform(X).round(3).tolist()
    [[0.693], [0.0]]
    """

    row_wise = True

    k1: float = at_least(0.0, default=1.2)
    b: float = at_least(0.0, default=0.75)

    def check(self) -> None:
        require_columns(self.columns_, 2, 2, "the query's text and the item's")
        if self.b > 1:
            raise ValueError(f"b must be at most 1; got {self.b!r}.")

    def learn(self, batch: Batch) -> State:
        return count_words(batch.documents(self.columns_[1]))

    def finish(self, statistics: State) -> State:
        words, rows = statistics["words"], statistics["rows"]
        length = statistics["length"] / rows or 1.0
        return {"keys": words["keys"], "count": words["count"], "rows": rows, "length": length}

    def encode(self, batch: Batch) -> Output:
        corpus, (query, item) = self.state_, map(batch.documents, self.columns_)
        frequency = look_up(corpus["keys"], corpus["count"], item.words.keys, 0)
        idf = np.log1p((corpus["rows"] - frequency + 0.5) / (frequency + 0.5))
        counts, first_rows, pairs = paired(query, item)
        lengths = np.repeat(item.lengths[item.codes[first_rows]], np.diff(counts.indptr))
        saturation = self.k1 * (1 - self.b + self.b * lengths / corpus["length"])
        counts.data = counts.data * (self.k1 + 1) / (counts.data + saturation)
        return [(counts @ idf)[pairs]]

    def output_names(self) -> list[str]:
        return ["_".join([*self.columns_, "bm25"])]


class OverlapEncoder(Encoder):
    """The words that a query column and an item column share.

    The outputs are their number, their share of the query's words, and the Jaccard index.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import OverlapEncoder
    >>> X = pd.DataFrame({"query": ["red shoes"], "title": ["Blue running shoes"]})
    >>> OverlapEncoder().fit_transform(X).tolist()
    [[1.0, 0.5, 0.25]]
    """

    row_wise = True

    def check(self) -> None:
        require_columns(self.columns_, 2, 2, "the query's text and the item's")

    def encode(self, batch: Batch) -> Output:
        query, item = map(batch.documents, self.columns_)
        counts, _, pairs = paired(query, item)
        shared = np.diff(counts.indptr)[pairs].astype(np.float64)
        n_query, n_item = (np.diff(texts.counts.indptr)[texts.codes] for texts in (query, item))
        return overlap_measures(shared, n_query, n_item)

    def output_names(self) -> list[str]:
        return ["_".join([*self.columns_, name]) for name in ("shared", "covered", "jaccard")]


def overlap_measures(
    shared: np.ndarray, n_query: np.ndarray, n_item: np.ndarray
) -> list[np.ndarray]:
    """From the numbers of distinct words."""
    with np.errstate(invalid="ignore"):
        return [shared, shared / n_query, shared / (n_query + n_item - shared)]
