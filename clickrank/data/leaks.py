"""Finding columns that give the label away."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from clickrank.io.values import Kind
from encoders.core.arrays import list_lengths, to_seconds
from encoders.core.batch import Batch

ALMOST_ALWAYS = 0.95
_CHANCE = 1e-6
_MIN_SHARE_OF_POSITIVES = 0.01


class Indicator(NamedTuple):
    description: str
    rows: int
    positives: int

    def __str__(self) -> str:
        return (
            f"{self.positives:,} of the {self.rows:,} rows where it {self.description} are positive"
        )


def find_leaks(batch: Batch, kinds: Mapping[str, Kind], positive: np.ndarray) -> dict[str, str]:
    """Each such column, and the evidence. A value that means a negative is no leak."""
    found = {}
    for name, kind in kinds.items():
        for sign in _indicators(batch, name, kind, positive):
            if _predicts_label(sign, positive):
                found[name] = str(sign)
                break
    return found


def _predicts_label(sign: Indicator, positive: np.ndarray) -> bool:
    usual = positive.mean()
    return bool(
        sign.positives >= max(ALMOST_ALWAYS, 1 - (1 - usual) / 10) * sign.rows
        and sign.positives >= max(_MIN_SHARE_OF_POSITIVES * positive.sum(), 1)
        and bdtrc(sign.positives - 1, sign.rows, usual) < _CHANCE
    )


def _indicators(batch: Batch, name: str, kind: Kind, positive: np.ndarray) -> Iterator[Indicator]:
    def sign(description: str, marked: np.ndarray) -> Indicator:
        return Indicator(description, int(marked.sum()), int(positive[marked].sum()))

    values = batch.columns[name]
    empty = values.is_null().to_numpy(zero_copy_only=False)
    if kind in ("list", "vector"):
        empty = list_lengths(values) == 0
    yield sign("has a value", ~empty)
    yield sign("is empty", empty)
    if kind == "vector" or positive.all():
        return
    if kind in ("number", "time"):
        numbers = batch.numbers(name) if kind == "number" else to_seconds(values)
        if len(others := np.sort(numbers[~positive & ~np.isnan(numbers)])):
            middle = others[len(others) // 2]
            yield sign(f"is not {middle:g}", (numbers != middle) & ~empty)
            # The far end of any good feature is mostly positive, so a range must mark far more.
            low, high = others[[len(others) // 1000, -1 - len(others) // 1000]]
            ends = (
                sign(f"is over {high:g}", numbers > high),
                sign(f"is under {low:g}", numbers < low),
            )
            yield from (end for end in ends if 2 * end.positives > positive.sum())
            if len(np.unique(numbers)) > 20:
                return
    levels = batch.levels([name])
    rows, hits = np.bincount(levels.codes), np.bincount(levels.codes, levels.spread(positive))
    usual = np.atleast_1d(np.argmax(rows - hits))
    if levels.sizes is None:
        yield sign(f"is not {levels.names(usual)[0][:40]!r}", levels.codes != usual)
    best = np.atleast_1d(np.argmax(np.where(hits >= ALMOST_ALWAYS * rows, hits, 0)))
    yield Indicator(f"has {levels.names(best)[0][:40]!r}", int(rows[best[0]]), int(hits[best[0]]))
