"""The base of encoders that turn a level's labels into a number.

A scheme sums weights (`count`) and weighted labels (`total`) per level. The same sums over one
level that all rows share give the prior, so that is free of the row's own labels too.

`sums` gives the two under "levels" and "all". `whole` makes one count and total per level of
either, with nothing left out. `held_out` is the formula's value for each entry of a training batch.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from encoders.base.encoder import Output, State
from encoders.base.options import require_at_least, require_choice, require_choices
from encoders.base.per_level import CategoricalEncoder
from encoders.columns.batch import Batch
from encoders.columns.levels import AGGREGATES, Levels
from encoders.columns.sums import (
    Tally,
    add_timelines,
    last_of,
    look_up,
    running_sum,
    span_before,
    tally,
    with_late_totals,
)

_PRODUCT_ROWS = 4_096

Formula = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From a level's count and total, and the count and total of all rows, to the encoded value."""


@dataclass
class KFold:
    """A row sees the other folds."""

    n_folds: int

    def sums(self, levels: Levels, y: np.ndarray, batch: Batch) -> dict[str, Tally]:
        assert batch.folds is not None
        weights = batch.weights
        per_row = [weights, y if weights is None else y * weights]
        cells, size = self._cells(levels, batch), len(levels.keys) * self.n_folds
        count, total = (
            np.bincount(cells, v if v is None else levels.spread(v), size)
            .reshape(-1, self.n_folds)
            .astype(np.float64, copy=False)
            for v in per_row
        )
        if levels.sizes is None:  # each row is in one cell, which saves a pass over the rows
            overall = np.array([np.einsum("kf->f", sums) for sums in (count, total)])
        else:
            overall = np.array([np.bincount(batch.folds, v, self.n_folds) for v in per_row], float)
        return {
            "levels": tally(levels.keys, count, total=total),
            "all": tally(np.zeros(1, np.uint64), overall[:1], total=overall[1:]),
        }

    def whole(self, sums: Tally) -> Tally:
        ones = np.ones(self.n_folds)
        return {"keys": sums["keys"]} | {n: _product(sums[n], ones) for n in ("count", "total")}

    def held_out(
        self, sums: Tally, prior: Tally, levels: Levels, y: np.ndarray, batch: Batch, f: Formula
    ) -> np.ndarray:
        # Sum the other folds: subtracting the row's own would leak its labels by rounding error.
        others = 1 - np.eye(self.n_folds)
        count = _product(look_up(sums["keys"], sums["count"], levels.keys, 0), others)
        total = _product(look_up(sums["keys"], sums["total"], levels.keys, 0), others)
        overall = prior["count"] @ others, prior["total"] @ others
        cells = self._cells(levels, batch)
        if len(cells) >= count.size:
            return f(count, total, *overall).ravel().take(cells)
        # In a cross of many levels, most cells have no entry.
        folds = cells % self.n_folds
        return f(count.take(cells), total.take(cells), *(sums.take(folds) for sums in overall))

    def _cells(self, levels: Levels, batch: Batch) -> np.ndarray:
        assert batch.folds is not None
        cells = levels.codes * self.n_folds
        cells += levels.spread(batch.folds)
        return cells


class LeaveOneOut(KFold):
    """A row sees all other queries, or all other rows if there are no queries."""

    def held_out(
        self, sums: Tally, prior: Tally, levels: Levels, y: np.ndarray, batch: Batch, f: Formula
    ) -> np.ndarray:
        groups = np.arange(batch.n_rows) if batch.groups is None else batch.groups
        pairs = levels.spread(groups) * len(levels.keys) + levels.codes
        pairs = np.unique(pairs, return_inverse=True)[1]
        sums, prior, weights = self.whole(sums), self.whole(prior), batch.attention()
        level, overall = [], []
        for name, values in (("count", weights), ("total", weights * y)):
            with_own = look_up(sums["keys"], sums[name], levels.keys, 0)[levels.codes]
            level.append(with_own - np.bincount(pairs, levels.spread(values))[pairs])
            overall.append(levels.spread(prior[name] - np.bincount(groups, values)[groups]))
        return f(*level, *overall)


@dataclass
class Ordered:
    """A row sees the queries that came strictly earlier, and the outcomes known by then."""

    uncentred: Callable[[Batch], np.ndarray] | None = None

    def sums(self, levels: Levels, y: np.ndarray, batch: Batch) -> dict[str, Tally]:
        times, weights, keys = _times(batch), batch.attention(), levels.keys[levels.codes]
        per_level, overall = [], []
        for number, (known, labels) in enumerate(self._outcomes(y, batch)):
            rows = times, known, weights * (number == 0), weights * labels
            per_level.append(with_late_totals(keys, *map(levels.spread, rows)))
            overall.append(with_late_totals(np.zeros(len(y), np.uint64), *rows))
        return {"levels": add_timelines(per_level), "all": add_timelines(overall)}

    def _outcomes(self, y: np.ndarray, batch: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of times and labels. The labels add up to `y`."""
        if batch.outcome_times is None or not self.uncentred:
            yield _times(batch) if batch.outcome_times is None else batch.outcome_times, y
            return
        # Each outcome changes the centred labels of its whole query, at its own time.
        known = pd.Series(batch.outcome_times)
        order = known.groupby(batch.queries()).rank(method="dense").fillna(1).to_numpy()
        for rank in np.unique(order):
            times = known.where(order == rank).groupby(batch.queries()).transform("max")
            yield times.to_numpy(), batch.centred(self.uncentred(batch) * (order == rank))

    def whole(self, sums: Tally) -> Tally:
        keys, starts = np.unique(sums["keys"], return_index=True)
        return {"keys": keys} | {n: np.add.reduceat(sums[n], starts) for n in ("count", "total")}

    def held_out(
        self, sums: Tally, prior: Tally, levels: Levels, y: np.ndarray, batch: Batch, f: Formula
    ) -> np.ndarray:
        times = _times(batch)
        level = self._before(sums, levels.keys[levels.codes], levels.spread(times))
        overall = self._before(prior, np.zeros(len(y), np.uint64), times)
        return f(*level, *map(levels.spread, overall))

    def _before(self, history: Tally, keys: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
        start, end = span_before(history, keys, times)
        return [last_of(running_sum(history, name), start, end, 0) for name in ("count", "total")]


def _product(sums: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`sums @ factors`, in pieces too small for BLAS to wake its threads, which then spin."""
    product = np.empty((len(sums), *factors.shape[1:]))
    for start in range(0, len(sums), _PRODUCT_ROWS):
        rows = slice(start, start + _PRODUCT_ROWS)
        np.matmul(sums[rows], factors, out=product[rows])
    return product


def _times(batch: Batch) -> np.ndarray:
    if batch.times is None:
        raise ValueError('scheme="ordered" needs each row\'s time: pass times=.')
    return batch.times


class LeakWarning(UserWarning):
    """The chosen options let a model recover training labels from the encoding."""


class SupervisedEncoder(CategoricalEncoder):
    """Training rows are encoded by a scheme that hides their labels; others by frozen tables."""

    supervised = True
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
            values = self._held_out(table, levels, batch, self.formula)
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
            known = self._held_out(table, levels, batch, lambda count, *_: count > 1e-9)
        else:
            is_known = np.ones(len(table["keys"]), bool)
            known = look_up(table["keys"], is_known, levels.keys, 0)[levels.codes]
        return float(levels.gather(known, "max").mean())

    def _held_out(self, table: State, levels: Levels, batch: Batch, formula: Formula) -> np.ndarray:
        sums, y = table["training"], self.target(batch)
        return self._scheme.held_out(sums["levels"], sums["all"], levels, y, batch, formula)

    def _ordered(self) -> Ordered:
        return Ordered()

    @property
    def _scheme(self) -> KFold | Ordered:
        if self.scheme == "ordered":
            return self._ordered()
        return KFold(self.folds) if self.scheme == "kfold" else LeaveOneOut(self.folds)
