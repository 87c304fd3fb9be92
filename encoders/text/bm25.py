"""The BM25 relevance of an item's text to a query."""

from collections.abc import Sequence

import numpy as np

from encoders.base.encoder import Encoder, Output, State, require_at_least, require_columns
from encoders.columns.batch import Batch
from encoders.columns.documents import paired
from encoders.columns.tally import look_up
from encoders.text.corpus import add_word_counts, count_words


class BM25Encoder(Encoder):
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

    row_wise = mergeable = True

    def __init__(self, k1: float = 1.2, b: float = 0.75):
        self.k1 = k1
        self.b = b

    def check(self) -> None:
        require_columns(self.columns_, 2, 2, "the query's text and the item's")
        require_at_least("k1", self.k1, 0.0)
        require_at_least("b", self.b, 0.0)
        if self.b > 1:
            raise ValueError(f"b must be at most 1; got {self.b!r}.")

    def learn(self, batch: Batch) -> State:
        return count_words(batch.documents(self.columns_[1]))

    def merge(self, statistics: Sequence[State]) -> State:
        return add_word_counts(statistics)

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
