"""Weight of evidence and information value."""

from collections.abc import Sequence

import numpy as np

from encoders.core.batch import Batch
from encoders.core.encoder import State, require_at_least
from encoders.core.evidence import information_value, weight_of_evidence
from encoders.core.supervised import SupervisedEncoder


class WoEEncoder(SupervisedEncoder):
    """ln(the level's share of non-events / its share of events). Unseen is 0.

    A row is an event if its label is at least `event_from`. `adjustment` is added to both counts.

    >>> import pandas as pd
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
