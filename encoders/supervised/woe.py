"""Weight of evidence and information value."""

from collections.abc import Sequence

import numpy as np

from encoders.base.encoder import State, require_at_least
from encoders.columns.batch import Batch
from encoders.supervised.base import SupervisedEncoder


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

    def __init__(
        self,
        event_from: float = 1.0,
        adjustment: float = 0.5,
        scheme: str = "kfold",
        folds: int = 5,
        noise: float = 0.0,
        aggregates: Sequence[str] = ("mean",),
        cross: bool = False,
        seed: int = 0,
    ):
        self.event_from = event_from
        self.adjustment = adjustment
        self.scheme = scheme
        self.folds = folds
        self.noise = noise
        self.aggregates = aggregates
        self.cross = cross
        self.seed = seed

    @property
    def information_values_(self) -> dict[str, float]:
        tables = zip(self.keys, self.state_, strict=True)
        return {"_x_".join(key): table["information_value"] for key, table in tables}

    def check(self) -> None:
        super().check()
        require_at_least("event_from", self.event_from, 0.0)
        require_at_least("adjustment", self.adjustment, 0.0)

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
