"""Weight of evidence and information value: of levels, and of a number's merged bins."""

from collections.abc import Sequence

import numpy as np

from encoders.base.encoder import Encoder, Output, State
from encoders.base.options import at_least, one_of, with_options
from encoders.columns.batch import Batch
from encoders.numeric.bins import bin_numbers, inner_edges
from encoders.supervised.base import SupervisedEncoder


@with_options
class WoEEncoder(SupervisedEncoder):
    """Weight of evidence: ln(the level's share of non-events / its share of events).

    Unseen is 0. After fitting, `information_values_` holds each column's information value.

    Parameters
    ----------
    event_from : float, default=1.0
        A row is an event if its label is at least this.
    adjustment : float, default=0.5
        Added to the counts of events and non-events, so that neither is 0.
    scheme : {"kfold", "ordered", "leave_one_out"}, default="kfold"
        Whose labels a training row sees: the other folds, strictly earlier queries (needs `times`),
        or all other queries (which can leak, so it warns).
    folds : int, default=5
        The number of folds for encoding training rows. A query stays in one fold.
    noise : float, default=0.0
        Uniform noise within ±`noise` is added on training rows.
    aggregates : sequence of {"mean", "sum", "min", "max"}, default=("mean",)
        How the values of a list's members are combined. Each gives one output.
    cross : bool, default=False
        Encode the combination of all columns as one category, instead of each column.
    seed : int, default=0
        Seeds the assignment of folds and the noise.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import WoEEncoder
    >>> X, y = pd.DataFrame({"level": list("AAAABBBCC")}), [1, 1, 1, 0, 1, 1, 0, 1, 1]
    >>> WoEEncoder(adjustment=0).fit(X, y).transform(X[:1]).round(3).item()
    0.154
    """

    row_wise = True
    suffix = "woe"

    event_from: float = at_least(0.0, default=1.0)
    adjustment: float = at_least(0.0, default=0.5)
    scheme: str = "kfold"
    folds: int = 5
    noise: float = 0.0
    aggregates: Sequence[str] = ("mean",)
    cross: bool = False
    seed: int = 0

    @property
    def information_values_(self) -> dict[str, float]:
        tables = zip(self.keys, self.state_, strict=True)
        return {"_x_".join(key): table["information_value"] for key, table in tables}

    def target(self, batch: Batch) -> np.ndarray:
        return batch.divide_by_attention((batch.labels() >= self.event_from).astype(np.float64))

    def formula(
        self, count: np.ndarray, total: np.ndarray, all_count: np.ndarray, all_total: np.ndarray
    ) -> np.ndarray:
        return weight_of_evidence(count, total, all_count, all_total, self.adjustment)

    def finish_key(self, statistics: State) -> State:
        table, levels = super().finish_key(statistics), self._scheme.whole(statistics["levels"])
        value = information_value(levels["count"], levels["total"], table["values"])
        return table | {"information_value": value}


def weight_of_evidence(
    count: np.ndarray,
    events: np.ndarray,
    all_count: np.ndarray,
    all_events: np.ndarray,
    adjustment: float,
) -> np.ndarray:
    """0 for a level without rows, and if the data has only events or only non-events."""
    others, all_others = np.maximum(count - events, 0), all_count - all_events
    with np.errstate(invalid="ignore", divide="ignore"):
        woe = np.log((others + adjustment) / (events + adjustment) * (all_events / all_others))
    return np.where((count > 1e-9) & (all_events > 0) & (all_others > 0), woe, 0)


def information_value(count: np.ndarray, events: np.ndarray, woe: np.ndarray) -> float:
    others = np.maximum(count - events, 0)
    if not (events.sum() and others.sum()):
        return 0.0
    return float(((others / others.sum() - events / events.sum()) * woe).sum())


@with_options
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
    supervised = True

    bins: int = at_least(2, default=20)
    strategy: str = one_of(("quantile", "uniform"), default="quantile")
    tolerance: float = at_least(0.0, default=0.1)
    event_from: float = at_least(0.0, default=1.0)
    adjustment: float = at_least(0.0, default=0.5)
    folds: int = at_least(2, default=5)
    seed: int = 0

    @property
    def edges_(self) -> dict[str, list[float]]:
        """The cuts that are left after merging."""
        tables = zip(self.columns_, self.state_, strict=True)
        return {column: table["merged_edges"].tolist() for column, table in tables}

    @property
    def information_values_(self) -> dict[str, float]:
        return {c: t["information_value"] for c, t in zip(self.columns_, self.state_, strict=True)}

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
        weights = batch.attention()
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
