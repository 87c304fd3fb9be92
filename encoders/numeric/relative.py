"""A number compared with the rest of its query."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from encoders.base.encoder import Encoder, Output
from encoders.base.options import some_of, with_options
from encoders.columns.batch import Batch

MEASURES = ("rank", "ratio", "difference", "z", "order", "of_max")
_VALUES_PER_PASS = 20_000


@with_options
class RelativeEncoder(Encoder):
    """A number compared with the other rows of its query. Without `groups`, all are one query.

    Parameters
    ----------
    measures : sequence of str, default=("rank", "ratio")
        "rank" is the percentile, and "order" the rank from 1; ties share their mean. "ratio" and
        "difference" are to the median, "of_max" is the ratio to the largest, and "z" the z-score.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import RelativeEncoder
    >>> RelativeEncoder().fit_transform(pd.DataFrame({"price": [10, 20, 20, 80]})).tolist()
    [[0.125, 0.5], [0.5, 1.0], [0.5, 1.0], [0.875, 4.0]]
    """

    measures: Sequence[str] = some_of(MEASURES, default=("rank", "ratio"))

    def encode(self, batch: Batch) -> Output:
        groups = np.zeros(batch.n_rows, np.intp) if batch.groups is None else batch.groups
        output, width = list[Any](), max(_VALUES_PER_PASS // max(batch.n_rows, 1), 1)
        # Short columns are measured in one pass, end to end, as if they were further queries.
        for start in range(0, len(self.columns_), width):
            values = np.array([batch.numbers(name) for name in self.columns_[start:][:width]])
            apart = groups + np.arange(len(values))[:, None] * (groups.max(initial=0) + 1)
            measured = self._measure(values.ravel(), apart.ravel())
            for measures in measured.reshape(len(measured), *values.shape).swapaxes(0, 1):
                output.extend(measures)
        return output

    def output_names(self) -> list[str]:
        return [f"{name}_{measure}_in_query" for name in self.columns_ for measure in self.measures]

    def _measure(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        result = np.full((len(self.measures), len(values)), np.nan)
        order = _by_group_and_value(values, groups)
        values, groups = values[order], groups[order]
        sizes = np.bincount(groups)
        start, size = (sizes.cumsum() - sizes)[groups], sizes[groups]
        if set(self.measures) - {"rank", "order", "of_max"}:
            median = (values[start + (size - 1) // 2] + values[start + size // 2]) / 2

        def ranks() -> np.ndarray:
            last_of_tie = start + size == np.arange(1, len(values) + 1)
            last_of_tie[:-1] |= values[1:] != values[:-1]
            ends = last_of_tie.nonzero()[0] + 1
            ties = ends.copy()
            ties[1:] -= ends[:-1]
            return (ends - ties / 2).repeat(ties) - start

        def of_max() -> np.ndarray:
            largest = values[start + size - 1]
            return values / np.where(largest != 0, largest, np.nan)

        def z() -> np.ndarray:
            shifted = values - median  # so that equal values give exactly 0
            deviation = shifted - np.bincount(groups, shifted)[groups] / size
            std = np.sqrt(np.bincount(groups, deviation**2)[groups] / size)
            return deviation / np.where(std > 0, std, 1)

        formulas = {
            "rank": lambda: ranks() / size,
            "ratio": lambda: values / np.where(median != 0, median, np.nan),
            "difference": lambda: values - median,
            "z": z,
            "of_max": of_max,
            "order": lambda: ranks() + 0.5,
        }
        for row, measure in zip(result, self.measures, strict=True):
            row[order] = formulas[measure]()
        return result


def _by_group_and_value(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The non-missing rows, sorted by group and value. NaN sorts last."""
    pairs = np.empty(len(values), complex)  # these sort by their real part first
    pairs.real, pairs.imag = groups, values
    # The stable sort gains from groups that are in order already, which a lexsort does not.
    return pairs.argsort(kind="stable")[: np.count_nonzero(~np.isnan(values))]
