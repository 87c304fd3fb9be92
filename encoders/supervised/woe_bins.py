"""Bins of a number, with adjacent bins of similar weight of evidence merged."""

import numpy as np

from encoders.base.encoder import Encoder, Output, State, require_at_least, require_choice
from encoders.base.intervals import bin_numbers, inner_edges
from encoders.columns.batch import Batch
from encoders.supervised.woe import information_value, weight_of_evidence


class WoEBinsEncoder(Encoder):
    """The weight of evidence (WoE) of a number's bin, after merging similar adjacent bins.

    Merging uses the labels, so it is repeated for each fold without that fold's rows, which
    chaining `bins` and `woe` could not do. Missing values keep a bin of their own. After fitting,
    see `edges_` and `information_values_`.

    Parameters
    ----------
    bins : int, default=20
        The number of bins before merging.
    strategy : {"quantile", "uniform"}, default="quantile"
        Bins of equal row count, or of equal width.
    tolerance : float, default=0.1
        Adjacent bins are merged, closest first, while their WoE differs by less than this.
    event_from : float, default=1.0
        A row is an event if its label is at least this.
    adjustment : float, default=0.5
        Added to the counts of events and non-events, so that neither is 0.
    folds : int, default=5
        The number of folds for encoding training rows. A query stays in one fold.
    seed : int, default=0
        Seeds the assignment of folds.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import WoEBinsEncoder
    >>> X, y = pd.DataFrame({"price": range(8)}), [1, 1, 1, 1, 0, 0, 0, 0]
    >>> encoder = WoEBinsEncoder(bins=4).fit(X, y)
    >>> encoder.edges_
    {'price': [3.5]}
    >>> encoder.transform(pd.DataFrame({"price": [1, 6]})).round(3).tolist()
    [[-2.197], [2.197]]
    """

    row_wise = True

    def __init__(
        self,
        bins: int = 20,
        strategy: str = "quantile",
        tolerance: float = 0.1,
        event_from: float = 1.0,
        adjustment: float = 0.5,
        folds: int = 5,
        seed: int = 0,
    ):
        self.bins = bins
        self.strategy = strategy
        self.tolerance = tolerance
        self.event_from = event_from
        self.adjustment = adjustment
        self.folds = folds
        self.seed = seed

    @property
    def supervised(self) -> bool:
        return True

    @property
    def edges_(self) -> dict[str, list[float]]:
        """The cuts that are left after merging."""
        return {
            c: t["merged_edges"].tolist() for c, t in zip(self.columns_, self.state_, strict=True)
        }

    @property
    def information_values_(self) -> dict[str, float]:
        return {c: t["information_value"] for c, t in zip(self.columns_, self.state_, strict=True)}

    def check(self) -> None:
        require_at_least("bins", self.bins, 2)
        require_at_least("folds", self.folds, 2)
        require_choice("strategy", self.strategy, ("quantile", "uniform"))
        for option in ("tolerance", "event_from", "adjustment"):
            require_at_least(option, getattr(self, option), 0.0)

    def learn(self, batch: Batch) -> State:
        return [self._learn_column(batch.numbers(column), batch) for column in self.columns_]

    def encode(self, batch: Batch) -> Output:
        fold = self.folds if batch.folds is None else batch.folds
        return [
            table["values"][fold, bin_numbers(batch.numbers(column), table["edges"])]
            for column, table in zip(self.columns_, self.state_, strict=True)
        ]

    def output_names(self) -> list[str]:
        return [f"{column}_woe" for column in self.columns_]

    def _learn_column(self, values: np.ndarray, batch: Batch) -> State:
        edges = inner_edges(values, self.bins, self.strategy)
        numbers, events = bin_numbers(values, edges), batch.labels() >= self.event_from
        weights = np.ones(batch.n_rows) if batch.weights is None else batch.weights
        tables = []
        for fold in range(self.folds + 1):  # the last leaves no row out
            rows = batch.folds != fold
            sums = [np.bincount(numbers[rows], w[rows], len(edges) + 2) for w in (weights, events)]
            starts, woe = self._merged(*sums)
            tables.append(np.repeat(woe, np.diff(starts, append=len(edges) + 2)))
        return {
            "edges": edges,
            "values": np.array(tables),
            "merged_edges": edges[starts[1:-1] - 1],
            "information_value": information_value(sums[0], sums[1], tables[-1]),
        }

    def _merged(self, count: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first bin of each merged bin, and its WoE."""
        starts = np.arange(len(count))
        while True:
            rows, positives = np.add.reduceat(count, starts), np.add.reduceat(events, starts)
            woe = weight_of_evidence(rows, positives, count.sum(), events.sum(), self.adjustment)
            gaps = np.abs(np.diff(np.nan_to_num(woe[:-1])))
            if not len(gaps) or gaps.min() >= self.tolerance:
                return starts, woe
            starts = np.delete(starts, gaps.argmin() + 1)
