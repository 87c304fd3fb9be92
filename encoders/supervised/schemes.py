"""The ways to give a training row label statistics that leave out its own query.

A scheme sums weights (`count`) and weighted labels (`total`) per level. The same sums over one
level that all rows share give the prior, so that is free of the row's own labels too.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from encoders.columns.batch import Batch
from encoders.columns.levels import Levels
from encoders.columns.tally import Tally, add_tallies, look_up, tally
from encoders.columns.timeline import (
    add_timelines,
    last_of,
    running_sum,
    span_before,
    with_late_totals,
)

_PRODUCT_ROWS = 4_096

Formula = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From a level's count and total, and the count and total of all rows, to the encoded value."""


class Scheme(Protocol):
    def sums(self, levels: Levels, y: np.ndarray, batch: Batch) -> dict[str, Tally]:
        """The counts and totals per level, under "levels", and over all rows, under "all"."""

    def add(self, parts: Sequence[Tally]) -> Tally: ...

    def whole(self, sums: Tally) -> Tally:
        """One count and total per level, with nothing left out."""

    def held_out(
        self, sums: Tally, prior: Tally, levels: Levels, y: np.ndarray, batch: Batch, f: Formula
    ) -> np.ndarray:
        """The formula's value for each entry of a training batch."""


class KFold:
    """A row sees the other folds."""

    def __init__(self, n_folds: int):
        self.n_folds = n_folds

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

    def add(self, parts: Sequence[Tally]) -> Tally:
        return add_tallies(parts)

    def whole(self, sums: Tally) -> Tally:
        ones = np.ones(self.n_folds)
        return {"keys": sums["keys"]} | {
            name: _product(sums[name], ones) for name in ("count", "total")
        }

    def held_out(
        self, sums: Tally, prior: Tally, levels: Levels, y: np.ndarray, batch: Batch, f: Formula
    ) -> np.ndarray:
        # Sum the other folds: subtracting the row's own would leak its labels by rounding error.
        others = 1 - np.eye(self.n_folds)
        count = _product(look_up(sums["keys"], sums["count"], levels.keys, 0), others)
        total = _product(look_up(sums["keys"], sums["total"], levels.keys, 0), others)
        overall, cells = (
            (prior["count"] @ others, prior["total"] @ others),
            self._cells(levels, batch),
        )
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
        sums, prior, weights = self.whole(sums), self.whole(prior), _weights(batch)
        level, overall = [], []
        for name, values in (("count", weights), ("total", weights * y)):
            with_own = look_up(sums["keys"], sums[name], levels.keys, 0)[levels.codes]
            level.append(with_own - np.bincount(pairs, levels.spread(values))[pairs])
            overall.append(levels.spread(prior[name] - np.bincount(groups, values)[groups]))
        return f(*level, *overall)


class Ordered:
    """A row sees the queries that came strictly earlier, and the outcomes known by then."""

    def __init__(self, uncentred: Callable[[Batch], np.ndarray] | None = None):
        self.uncentred = uncentred

    def sums(self, levels: Levels, y: np.ndarray, batch: Batch) -> dict[str, Tally]:
        times, weights, keys = _times(batch), _weights(batch), levels.keys[levels.codes]
        own, overall = [], []
        for number, (known, labels) in enumerate(self._outcomes(y, batch)):
            rows = times, known, weights * (number == 0), weights * labels
            own.append(with_late_totals(keys, *map(levels.spread, rows)))
            overall.append(with_late_totals(np.zeros(len(y), np.uint64), *rows))
        return {"levels": self.add(own), "all": self.add(overall)}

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

    def add(self, parts: Sequence[Tally]) -> Tally:
        return add_timelines(parts)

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


def _weights(batch: Batch) -> np.ndarray:
    return np.ones(batch.n_rows) if batch.weights is None else batch.weights


def _times(batch: Batch) -> np.ndarray:
    if batch.times is None:
        raise ValueError('scheme="ordered" needs each row\'s time: pass times=.')
    return batch.times
