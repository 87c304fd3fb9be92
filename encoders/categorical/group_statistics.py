"""Statistics of a number per level."""

from collections.abc import Sequence

import numpy as np

from encoders.base.encoder import Encoder, Output, State, require_choices, require_columns
from encoders.columns.batch import Batch
from encoders.columns.tally import look_up
from encoders.columns.timeline import add_timelines, timeline

STATISTICS = ("mean", "median", "std", "min", "max")


class GroupStatisticsEncoder(Encoder):
    """Statistics of the last column, grouped by the other columns.

    An unseen group is missing. For a list, its members' statistics are averaged.

    Parameters
    ----------
    statistics : sequence of {"mean", "median", "std", "min", "max"}, default=("mean",)
        Each gives one output.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import GroupStatisticsEncoder
    >>> X = pd.DataFrame({"brand": ["a", "a", "b"], "price": [10, 20, 7]})
    >>> GroupStatisticsEncoder(["mean", "max"]).fit_transform(X).tolist()
    [[15.0, 20.0], [15.0, 20.0], [7.0, 7.0]]
    """

    row_wise = mergeable = True

    def __init__(self, statistics: Sequence[str] = ("mean",)):
        self.statistics = statistics

    def check(self) -> None:
        require_columns(self.columns_, 2, np.inf, "the group's columns and then a number")
        require_choices("statistics", self.statistics, STATISTICS)

    def learn(self, batch: Batch) -> State:
        """Counts per (group, value), so that medians merge. The values are stored as "times"."""
        levels = batch.levels(self.columns_[:-1])
        values = levels.spread(batch.numbers(self.columns_[-1]))
        return timeline(levels.keys[levels.codes], values, count=np.ones(len(values)))

    def merge(self, statistics: Sequence[State]) -> State:
        return add_timelines(statistics)

    def finish(self, statistics: State) -> State:
        values, count = statistics["times"], statistics["count"]
        keys, group = np.unique(statistics["keys"], return_inverse=True)
        size = np.bincount(group, count)
        mean = np.bincount(group, count * values) / size
        squares = np.bincount(group, count * (values - mean[group]) ** 2)

        def value_at(rank: np.ndarray | int) -> np.ndarray:
            return values[count.cumsum().searchsorted(size.cumsum() - size + rank, side="right")]

        found = {
            "mean": mean,
            "median": (value_at((size - 1) // 2) + value_at(size // 2)) / 2,
            "std": np.sqrt(squares / np.where(size > 1, size - 1, np.nan)),
            "min": value_at(0),
            "max": value_at(size - 1),
        }
        return {"keys": keys, "values": np.column_stack([found[name] for name in self.statistics])}

    def encode(self, batch: Batch) -> Output:
        levels = batch.levels(self.columns_[:-1])
        found = look_up(self.state_["keys"], self.state_["values"], levels.keys, np.nan)
        return [levels.gather_known(values[levels.codes]) for values in found.T]

    def output_names(self) -> list[str]:
        *group, number = self.columns_
        return [f"{number}_{name}_by_{'_x_'.join(group)}" for name in self.statistics]
