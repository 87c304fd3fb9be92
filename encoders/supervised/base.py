"""The base of encoders that turn a level's labels into a number."""

import warnings
from collections.abc import Sequence

import numpy as np

from encoders.base.encoder import Output, State, require_at_least, require_choice, require_choices
from encoders.base.per_level import CategoricalEncoder
from encoders.columns.batch import Batch
from encoders.columns.levels import AGGREGATES, Levels
from encoders.columns.tally import look_up
from encoders.supervised.schemes import KFold, LeaveOneOut, Ordered, Scheme


class LeakWarning(UserWarning):
    """The chosen options let a model recover training labels from the encoding."""


class SupervisedEncoder(CategoricalEncoder):
    """Training rows are encoded by a scheme that hides their labels; others by frozen tables."""

    suffix: str
    scheme: str
    folds: int
    noise: float
    aggregates: Sequence[str]
    seed: int

    def target(self, batch: Batch) -> np.ndarray:
        """What is averaged per level."""
        raise NotImplementedError

    def formula(
        self, count: np.ndarray, total: np.ndarray, all_count: np.ndarray, all_total: np.ndarray
    ) -> np.ndarray:
        """A level's value. A count of 0 must give the value for unseen levels."""
        raise NotImplementedError

    @property
    def supervised(self) -> bool:
        return True

    @property
    def needs_time(self) -> bool:
        return self.scheme == "ordered"

    def check(self) -> None:
        require_choice("scheme", self.scheme, ("kfold", "ordered", "leave_one_out"))
        require_at_least("folds", self.folds, 2)
        require_at_least("noise", self.noise, 0.0)
        require_choices("aggregates", self.aggregates, AGGREGATES)
        if self.scheme == "leave_one_out":
            message = "Trees can read a row's label from its leave-one-out encoding; prefer kfold."
            warnings.warn(message, LeakWarning, stacklevel=2)

    def learn_key(self, levels: Levels, batch: Batch) -> State:
        return self._scheme.sums(levels, self.target(batch), batch)

    def merge_key(self, statistics: Sequence[State]) -> State:
        return {name: self._scheme.add([s[name] for s in statistics]) for name in ("levels", "all")}

    def finish_key(self, statistics: State) -> State:
        levels, overall = (self._scheme.whole(statistics[name]) for name in ("levels", "all"))
        prior = overall["count"], overall["total"]
        return {
            "keys": levels["keys"],
            "values": self.formula(levels["count"], levels["total"], *prior),
            "unseen": self.formula(np.zeros(1), np.zeros(1), *prior).item(),
            "training": statistics,
        }

    def frozen_state(self) -> State:
        return [{k: v for k, v in table.items() if k != "training"} for table in self.state_]

    def encode_key(self, table: State, levels: Levels, batch: Batch) -> Output:
        if batch.training:
            sums, y = table["training"], self.target(batch)
            values = self._scheme.held_out(
                sums["levels"], sums["all"], levels, y, batch, self.formula
            )
        else:
            values = look_up(table["keys"], table["values"], levels.keys, table["unseen"])
            values = values.take(levels.codes)
        columns = [levels.gather(values, how) for how in self.aggregates]
        if batch.training and self.noise:
            random = np.random.default_rng([self.seed, batch.seed, *table["keys"][:1]])
            columns = [c + random.uniform(-self.noise, self.noise, len(c)) for c in columns]
        return list(columns)

    def key_names(self, table: State, key: str) -> list[str]:
        stem = f"{key}_{self.suffix}"
        return [stem if how == "mean" else f"{stem}_{how}" for how in self.aggregates]

    def coverage(self, batch: Batch) -> float:
        """The share of rows whose level in the first key has training labels that they may see."""
        levels, table = batch.levels(self.keys[0]), self.state_[0]
        if batch.training:
            sums, y = table["training"], self.target(batch)
            known = self._scheme.held_out(
                sums["levels"], sums["all"], levels, y, batch, lambda count, *_: count > 1e-9
            )
        else:
            known = look_up(table["keys"], np.ones(len(table["keys"]), bool), levels.keys, 0)[
                levels.codes
            ]
        return float(levels.gather(known, "max").mean())

    def _ordered(self) -> Ordered:
        return Ordered()

    @property
    def _scheme(self) -> Scheme:
        if self.scheme == "ordered":
            return self._ordered()
        return KFold(self.folds) if self.scheme == "kfold" else LeaveOneOut(self.folds)
