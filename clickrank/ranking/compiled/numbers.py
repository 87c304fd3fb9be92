"""The `number` and `relative` encoders, for all their columns in one call."""

from collections.abc import Sequence

import numpy as np

from clickrank.features.chain import FittedStep
from clickrank.ranking.compiled.cells import RequestCells
from clickrank.ranking.compiled.steps import UNUSED, Slots, clipped
from clickrank.util.kernels import kernel
from encoders.numeric.relative import RelativeEncoder

_MEASURES = ("value", "rank", "ratio", "difference", "z", "order", "of_max")
_VALUE, _RANK, _RATIO, _DIFFERENCE, _Z, _ORDER, _OF_MAX = range(len(_MEASURES))


class Numbers:
    def __init__(self, links: Sequence[FittedStep], slots: Slots, activity_names: Sequence[str]):
        wanted = [
            (column, _MEASURES.index(measure), slots[feature])
            for link in links
            for (column, measure), feature in zip(_outputs(link), link.features, strict=True)
            if feature in slots
        ]
        columns = dict.fromkeys(column for column, _, _ in wanted)
        self._columns = [column for column in columns if column not in activity_names]
        inputs = [*activity_names, *self._columns]
        # In the order of their inputs, so that the kernel sorts each input once.
        outputs = sorted((inputs.index(column), measure, slot) for column, measure, slot in wanted)
        self._outputs = np.array(outputs, np.intp).reshape(-1, 3)

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        inputs = np.empty((len(activity) + len(self._columns), cells.n_rows))
        inputs[: len(activity)] = activity
        for index, name in enumerate(self._columns, len(activity)):
            inputs[index] = cells.numbers(name)
        _write_numbers(inputs, self._outputs, *cells.queries, matrix)


def _outputs(link: FittedStep) -> list[tuple[str, str]]:
    """The column and the measure of each feature."""
    encoder = link.encoder
    measures = encoder.measures if isinstance(encoder, RelativeEncoder) else ["value"]
    return [(column, measure) for column in encoder.columns_ for measure in measures]


@kernel
def _sorted_present(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows that have a value, by ascending value.

    A row's place is the number of smaller values. Vector instructions count them sooner than a
    sort would finish, for as many rows as a request has.
    """
    present = np.empty(len(rows))
    size = 0
    for row in rows:
        if np.isfinite(values[row]):
            present[size] = values[row]
            size += 1
    ordered = np.empty(size, np.intp)
    ties = np.zeros(size, np.intp)
    for row in rows:
        value = values[row]
        if np.isfinite(value):
            smaller = 0
            for other in range(size):
                smaller += present[other] < value
            ordered[smaller + ties[smaller]] = row
            ties[smaller] += 1
    return ordered


@kernel
def _write_ranks(values: np.ndarray, rows: np.ndarray, measure: int, out: np.ndarray) -> None:
    start = 0
    while start < len(rows):
        end = start + 1
        while end < len(rows) and values[rows[end]] == values[rows[start]]:
            end += 1
        rank = (start + end) / 2
        for place in range(start, end):
            out[rows[place]] = rank / len(rows) if measure == _RANK else rank + 0.5
        start = end


@kernel
def _write_z_scores(values: np.ndarray, rows: np.ndarray, median: float, out: np.ndarray) -> None:
    total = 0.0
    for row in rows:
        total += values[row] - median
    mean = total / len(rows)
    squares = 0.0
    for row in rows:
        deviation = values[row] - median - mean
        squares += deviation * deviation
    spread = np.sqrt(squares / len(rows))
    for row in rows:
        out[row] = clipped((values[row] - median - mean) / (spread if spread > 0 else 1.0))


@kernel
def _write_relative(values: np.ndarray, rows: np.ndarray, measure: int, out: np.ndarray) -> None:
    """The rows are those of one query that have a value, by ascending value."""
    median = (values[rows[(len(rows) - 1) // 2]] + values[rows[len(rows) // 2]]) / 2
    if measure in (_RANK, _ORDER):
        _write_ranks(values, rows, measure, out)
    elif measure == _Z:
        _write_z_scores(values, rows, median, out)
    elif measure == _DIFFERENCE:
        for row in rows:
            out[row] = clipped(values[row] - median)
    else:
        divisor = median if measure == _RATIO else values[rows[-1]]
        if divisor != 0:
            for row in rows:
                out[row] = clipped(values[row] / divisor)


@kernel
def _write_numbers(
    inputs: np.ndarray,
    outputs: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Each output is an input's index, a measure and a slot. Infinite inputs are missing."""
    for query in range(len(starts) - 1):
        own_rows = rows[starts[query] : starts[query + 1]]
        sorted_input = UNUSED
        ordered = own_rows
        for output in range(len(outputs)):
            values = inputs[outputs[output, 0]]
            measure = outputs[output, 1]
            out = matrix[outputs[output, 2]]
            if measure == _VALUE:
                for row in own_rows:
                    out[row] = clipped(values[row]) if np.isfinite(values[row]) else np.nan
                continue
            if sorted_input != outputs[output, 0]:
                sorted_input = outputs[output, 0]
                ordered = _sorted_present(values, own_rows)
            if len(ordered):
                _write_relative(values, ordered, measure, out)
