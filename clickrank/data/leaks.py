"""Detecting target leakage: columns that reveal the label."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from clickrank.io.values.conversion import Kind
from encoders.columns.arrays import list_lengths, to_seconds
from encoders.columns.batch import Batch

ALMOST_ALWAYS = 0.95
_MIN_QUERIES = 10
_LEVELS_TRIED = 3
_MAX_P_VALUE = 1e-6
_MIN_SHARE_OF_POSITIVES = 0.01


class Indicator(NamedTuple):
    description: str
    rows: int
    positives: int
    queries: int
    """How many different ones its positive rows are in."""

    def __str__(self) -> str:
        return (
            f"{self.positives:,} of the {self.rows:,} rows where it {self.description} are positive"
        )


def find_leaks(
    batch: Batch, kinds: Mapping[str, Kind], positive: np.ndarray, queries: np.ndarray
) -> dict[str, str]:
    """Each leaking column and the evidence. Values that only predict negatives do not count.

    `queries` is equal for searches of the same words. A tag that only a few of them bring up, and
    that is relevant to those, is no leak.
    """
    leaks = {}
    fewest = min(_MIN_QUERIES, len(np.unique(queries[positive])) / 2)
    for name, kind in kinds.items():
        for indicator in _indicators(batch, name, kind, positive, queries):
            if indicator.queries >= fewest and _predicts_label(indicator, positive):
                leaks[name] = str(indicator)
                break
    return leaks


def _predicts_label(indicator: Indicator, positive: np.ndarray) -> bool:
    base_rate = positive.mean()
    return bool(
        indicator.positives >= max(ALMOST_ALWAYS, 1 - (1 - base_rate) / 10) * indicator.rows
        and indicator.positives >= max(_MIN_SHARE_OF_POSITIVES * positive.sum(), 1)
        and bdtrc(indicator.positives - 1, indicator.rows, base_rate) < _MAX_P_VALUE
    )


def _indicators(
    batch: Batch, name: str, kind: Kind, positive: np.ndarray, queries: np.ndarray
) -> Iterator[Indicator]:
    def indicator(description: str, marked: np.ndarray) -> Indicator:
        n_queries = len(pd.unique(queries[marked & positive]))
        return Indicator(description, int(marked.sum()), int(positive[marked].sum()), n_queries)

    values = batch.columns[name]
    empty = values.is_null().to_numpy(zero_copy_only=False)
    if kind in ("list", "vector"):
        empty = list_lengths(values) == 0
    yield indicator("has a value", ~empty)
    yield indicator("is empty", empty)
    if kind == "vector" or positive.all():
        return
    if kind in ("number", "time"):
        numbers = batch.numbers(name) if kind == "number" else to_seconds(values)
        if len(negatives := np.sort(numbers[~positive & ~np.isnan(numbers)])):
            median = negatives[len(negatives) // 2]
            yield indicator(f"is not {median:g}", (numbers != median) & ~empty)
            # Any good feature's tail is mostly positive, so a tail must hold half the positives.
            low, high = negatives[[len(negatives) // 1000, -1 - len(negatives) // 1000]]
            tails = (
                indicator(f"is over {high:g}", numbers > high),
                indicator(f"is under {low:g}", numbers < low),
            )
            yield from (tail for tail in tails if 2 * tail.positives > positive.sum())
            if len(np.unique(numbers)) > 20:
                return
    levels = batch.levels([name])
    rows, hits = np.bincount(levels.codes), np.bincount(levels.codes, levels.spread(positive))
    mode = np.atleast_1d(np.argmax(rows - hits))
    if levels.sizes is None:
        yield indicator(f"is not {levels.names(mode)[0][:40]!r}", levels.codes != mode)
    sure = np.where(hits >= ALMOST_ALWAYS * rows, hits, 0)
    of_rows = levels.spread(np.arange(batch.n_rows))
    for level in (-sure).argsort(kind="stable")[:_LEVELS_TRIED]:
        marked = np.zeros(batch.n_rows, bool)
        marked[of_rows[levels.codes == level]] = True
        yield indicator(f"has {levels.names(np.array([level]))[0][:40]!r}", marked)
