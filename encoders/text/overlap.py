"""The words that a query and an item share."""

import numpy as np

from encoders.base.encoder import Encoder, Output, require_columns
from encoders.columns.batch import Batch
from encoders.columns.documents import paired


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
