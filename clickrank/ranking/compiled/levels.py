"""The encoders that look levels up in a table: `target`, `woe`, `frequency` and `one_hot`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clickrank.features.chain import FittedStep
from clickrank.ranking.compiled.cells import RequestCells
from clickrank.ranking.compiled.members import cross
from clickrank.ranking.compiled.steps import UNUSED, Slots, clipped, slots_of
from clickrank.util.kernels import kernel
from clickrank.util.keys import KeyIndex, find
from encoders.base.per_level import CategoricalEncoder
from encoders.supervised.base import SupervisedEncoder

_AGGREGATES = ("mean", "sum", "min", "max")
_MEAN, _SUM, _MIN, _MAX, _INDICATOR = range(len(_AGGREGATES) + 1)


class Table(NamedTuple):
    """Of one column, or of the cross of several."""

    columns: Sequence[str]
    keys: np.ndarray
    values: np.ndarray
    """One for each key, and a last one for unseen levels. Those of indicators are their slots."""
    outputs: list[tuple[int, int]]
    """Each is an aggregate and its slot."""


def level_tables(link: FittedStep, slots: Slots) -> Iterator[Table]:
    """Those that a tree uses."""
    encoder = link.encoder
    assert isinstance(encoder, CategoricalEncoder)
    remaining = slots_of(link.features, slots)
    for columns, state in zip(encoder.keys, encoder.state_, strict=True):
        used, remaining = np.split(remaining, [len(encoder.key_names(state, ""))])
        if (used == UNUSED).all():
            continue
        if encoder.sparse_output:
            values = np.append(used[state["places"]], UNUSED)
            yield Table(columns, state["keys"], values, [(_INDICATOR, UNUSED)])
        elif isinstance(encoder, SupervisedEncoder):
            pairs = zip(encoder.aggregates, used.tolist(), strict=True)
            outputs = [(_AGGREGATES.index(name), slot) for name, slot in pairs if slot != UNUSED]
            yield Table(
                columns, state["keys"], np.append(state["values"], state["unseen"]), outputs
            )
        else:
            yield Table(columns, state["keys"], np.append(state["shares"], 0), [(_MEAN, used[0])])


class Tables:
    """All of a plan's, one after another, so that a request makes a single call for them."""

    def __init__(self, tables: Sequence[Table]):
        indexes = [KeyIndex(table.keys) for table in tables]
        self.uses = [(table.columns, table.outputs) for table in tables]
        self.arrays = (
            np.cumsum([0, *(len(index.keys) for index in indexes)]),
            np.concatenate([np.zeros(0, np.uint64), *(index.keys for index in indexes)]),
            np.concatenate([np.zeros(0), *(table.values for table in tables)]),
            np.cumsum([0, *(len(index.starts) for index in indexes)]),
            np.concatenate([np.zeros(0, np.uint32), *(index.starts for index in indexes)]),
            np.array([index.shift for index in indexes], np.intp),
        )


class LookUps:
    """The step for some of those tables, by their numbers."""

    def __init__(self, tables: Tables, numbers: Sequence[int]):
        self._arrays = tables.arrays
        uses = {number: tables.uses[number] for number in numbers}
        self._columns = list(dict.fromkeys(name for names, _ in uses.values() for name in names))
        width = max(len(names) for names, _ in uses.values())
        self._crossed = np.full((len(tables.uses), width), UNUSED, np.intp)
        outputs = []
        for number, (names, wanted) in uses.items():
            self._crossed[number, : len(names)] = list(map(self._columns.index, names))
            outputs += [(number, aggregate, slot) for aggregate, slot in wanted]
        self._outputs = np.array(outputs, np.intp)

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        offsets, keys = zip(*map(cells.members, self._columns), strict=True)
        levels = np.array(offsets), np.concatenate(keys)
        _write_levels(*levels, self._crossed, self._outputs, *self._arrays, matrix)


@kernel
def _sum(values: np.ndarray, lanes: np.ndarray) -> float:
    """In the order of `np.add.reduceat`, for up to 129 values, so that it rounds alike.

    That adds the first value to the sum of the others, which it keeps in eight lanes.
    """
    total = 0.0
    place = 1
    if len(values) > 8:
        for lane in range(8):
            lanes[lane] = 0.0
        while place + 8 <= len(values):
            for lane in range(8):
                lanes[lane] += values[place + lane]
            place += 8
        total = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
        total += (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
    for rest in range(place, len(values)):
        total += values[rest]
    return values[0] + total


@kernel
def _levels(
    offsets: np.ndarray, keys: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the cross of some columns. Each has a row of `offsets`, and their `keys` are joined."""
    starts = np.zeros(len(offsets), np.intp)
    for column in range(1, len(offsets)):
        starts[column] = starts[column - 1] + offsets[column - 1, -1]
    first = columns[0]
    levels = offsets[first], keys[starts[first] : starts[first] + offsets[first, -1]]
    for column in columns[1:]:
        if column != UNUSED:
            levels = cross(levels[0], levels[1], offsets[column], keys[starts[column] :])
    return levels


@kernel
def _write_levels(
    all_offsets: np.ndarray,
    all_levels: np.ndarray,
    crossed: np.ndarray,
    outputs: np.ndarray,
    first_keys: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    first_starts: np.ndarray,
    starts: np.ndarray,
    shifts: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Each output is a table, an aggregate and a slot. `crossed` has each table's columns."""
    table = UNUSED
    offsets = all_offsets[0]
    found = np.empty(0)
    lanes = np.empty(8)
    for output in range(len(outputs)):
        if table != outputs[output, 0]:
            table = outputs[output, 0]
            offsets, levels = _levels(all_offsets, all_levels, crossed[table])
            span = slice(first_keys[table], first_keys[table + 1])
            positions = find(keys[span], starts[first_starts[table] :], shifts[table], levels)
            of_table = values[span]
            found = np.empty(len(levels))
            for entry in range(len(levels)):
                found[entry] = of_table[positions[entry]]
        aggregate, slot = outputs[output, 1], outputs[output, 2]
        for row in range(len(offsets) - 1):
            start, end = offsets[row], offsets[row + 1]
            if aggregate == _INDICATOR:
                # An absent level stays missing, as in the sparse matrix of training.
                for entry in range(start, end):
                    if found[entry] != UNUSED:
                        matrix[int(found[entry]), row] = 1
            elif end == start + 1:  # a slice would cost more than all the rest
                matrix[slot, row] = clipped(found[start])
            else:
                matrix[slot, row] = clipped(_aggregated(found[start:end], aggregate, lanes))


@kernel
def _aggregated(values: np.ndarray, aggregate: int, lanes: np.ndarray) -> float:
    if aggregate in (_MEAN, _SUM):
        total = _sum(values, lanes)
        return total / len(values) if aggregate == _MEAN else total
    result = values[0]
    for value in values:
        result = min(result, value) if aggregate == _MIN else max(result, value)
    return result
