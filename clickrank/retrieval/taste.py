"""The touches that retrieval starts from, and what their items have in the catalog.

Likeness is the cosine of two items' levels, each of which weighs by how rare it is.
"""

from typing import NamedTuple

import numpy as np

from clickrank.activity.state.packed import find, new_index, put
from clickrank.retrieval.graph import Levels, Visitor
from clickrank.retrieval.likeness import MAX_LEVELS
from clickrank.util.kernels import inner_loop, kernel, subroutine
from encoders.columns.hashing import GOLDEN_GAMMA

MAX_SOURCE_STEPS = 20
MAX_SOURCES = 60
DECAY = 0.7
"""Of a step's weight, with each later one."""
OF_LAST, OF_RECENT, OF_ALL = range(3)
SOURCE = np.dtype(
    [
        ("row", np.int64),
        ("step", np.int64),  # how many came after it
        ("recency", np.float64),  # 1 for the last step, and for all of a cart
        ("share", np.float64),  # less for one line of many
        ("is_distinct", np.bool_),  # whether no later touch was of its item
    ]
)


class Taste(NamedTuple):
    """The mean levels of some items."""

    place_of: np.ndarray
    levels: np.ndarray
    weights: np.ndarray
    """For each level, in the items of the last step, in the recent ones and in all."""


@subroutine
def sources_of(visitor: Visitor) -> np.ndarray:
    """The latest touches of known items."""
    rows, ages = visitor.rows, visitor.ages
    sources = np.zeros(MAX_SOURCES, SOURCE)
    size = start = 0
    for step in range(MAX_SOURCES if visitor.is_given else MAX_SOURCE_STEPS):
        end = min(start + 1, len(rows))
        while end < len(rows) and ages[end] == ages[start] and not visitor.is_given:
            end += 1
        for number in range(start, end):
            if rows[number] >= 0 and size < MAX_SOURCES:
                source = sources[size]
                source.row = rows[number]
                source.step = step
                source.recency = 1.0 if visitor.is_given else DECAY**step
                source.share = 1 / np.sqrt(end - start)
                source.is_distinct = rows[number] not in rows[:number]
                size += 1
        start = end
    return sources[:size]


@subroutine
def taste_of(levels: Levels, sources: np.ndarray) -> Taste:
    capacity = MAX_LEVELS * len(sources)
    index, numbers = new_index(capacity), np.empty(capacity, np.int32)
    weights = np.zeros((capacity, 3), np.float32)
    shares = np.empty((len(sources), 3))
    totals = np.full(3, 1e-9)
    for number, source in enumerate(sources):
        for scope, share in enumerate((1.0 * (source.step == 0), source.recency, 1.0)):
            shares[number, scope] = share
            totals[scope] += share
    for number, source in enumerate(sources):
        length = _length(levels, source.row)
        for level in levels.numbers[levels.offsets[source.row] : levels.offsets[source.row + 1]]:
            if level < 0:
                break
            place = find(index, key_of(level))
            if place < 0:
                place = index[-1].value
                put(index, key_of(level), place)
                numbers[place] = level
            for scope in range(3):
                share = shares[number, scope] / totals[scope]
                weights[place, scope] += share * levels.weights[level] / length
    return Taste(index, numbers, weights[: index[-1].value])


@inner_loop
def likeness(levels: Levels, taste: Taste, row: int, scope: int) -> float:
    """From 0 to 1: an item's mean likeness to those of the taste."""
    shared = 0.0
    for entry in range(levels.offsets[row], levels.offsets[row + 1]):
        level = levels.numbers[entry]
        if level < 0:
            break
        place = find(taste.place_of, key_of(level))
        if place >= 0:
            shared += taste.weights[place, scope] * levels.weights[level]
    return shared / _length(levels, row) if shared else 0.0


@kernel
def likeness_between(levels: Levels, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A row for each of `rows`. All items must be known."""
    found = np.empty((len(rows), len(others)))
    source = np.zeros(1, SOURCE)
    for number, row in enumerate(rows):
        source[0].row = row
        taste = taste_of(levels, source)
        for column, other in enumerate(others):
            found[number, column] = likeness(levels, taste, other, OF_LAST)
    return found


@inner_loop
def _length(levels: Levels, row: int) -> float:
    squares = 0.0
    for entry in range(levels.offsets[row], levels.offsets[row + 1]):
        if levels.numbers[entry] < 0:
            break
        squares += levels.weights[levels.numbers[entry]] ** 2
    return np.sqrt(squares)


@subroutine
def key_of(number: int) -> np.uint64:
    """An index takes hashes, and never 0."""
    return np.uint64(number + 2) * np.uint64(GOLDEN_GAMMA)
