"""The arrays that the kernels of retrieval read, and what they know of a visitor."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickrank.retrieval.likeness import MAX_LEVELS
from clickrank.retrieval.neighbours import Neighbours
from encoders.columns.arrays import to_arrow
from encoders.columns.sums import look_up

MAX_NEW_ITEMS = 10_000
COUNTS = ("touches", "recent", "monthly", "repeats", "sales", "rebuys", "interval")
TOUCHES, RECENT, MONTHLY, REPEATS, SALES, REBUYS, INTERVAL = range(len(COUNTS))
"""An item's touches; its shares of steps, decayed by the week and by the month; the touches by a
visit that had touched it before; its sales; those to a customer who had bought it; and the usual
days between those."""


class Links(NamedTuple):
    offsets: np.ndarray
    """Where each item's links start, the closest first."""
    others: np.ndarray
    weights: np.ndarray
    further: np.ndarray
    """In visits, the weight of those in which the other came later. In orders, their number."""


class Levels(NamedTuple):
    """A level is a value that several items have in one of the catalog's columns."""

    offsets: np.ndarray
    """Where each item's levels start."""
    numbers: np.ndarray
    """Those of a new item end with -1."""
    weights: np.ndarray
    member_offsets: np.ndarray
    members: np.ndarray
    """The most popular items of each level."""
    new_rows: np.ndarray
    """The first of the rows that hold new items, and the next free one."""


class Graph(NamedTuple):
    """An item is known by its row. After the bundle's rows, there is room for new items."""

    counts: np.ndarray
    """A column for each of `COUNTS`."""
    visits: Links
    orders: Links
    levels: Levels

    @classmethod
    def of(cls, neighbours: Neighbours) -> "Graph":
        items, shared = neighbours.items, neighbours.levels
        counts = np.zeros((len(items) + MAX_NEW_ITEMS, len(COUNTS)), np.float32)
        for place, name in enumerate(COUNTS):
            counts[: len(items), place] = items[name].to_numpy()

        def links(others: str, *weights: str) -> Links:
            offsets = np.pad(_offsets(items[others]), (0, MAX_NEW_ITEMS), "edge")
            return Links(offsets, *(_members(items[name]) for name in (others, *weights)))

        offsets = _offsets(items["levels"])
        numbers = level_numbers(neighbours, _members(items["levels"]))
        levels = Levels(
            np.append(offsets, offsets[-1] + MAX_LEVELS * np.arange(1, MAX_NEW_ITEMS + 1)),
            np.pad(numbers, (0, MAX_LEVELS * MAX_NEW_ITEMS), constant_values=-1),
            np.array(shared["weight"].to_numpy()),
            _offsets(shared["members"]),
            _members(shared["members"]),
            np.full(2, len(items)),
        )
        visits = links("neighbours", "near", "after")
        return cls(counts, visits, links("partners", "together", "orders"), levels)


class Visitor(NamedTuple):
    """What a request knows. The newest touch comes first, and so does the newest purchase."""

    rows: np.ndarray
    """Of the touched items, or -1."""
    grades: np.ndarray
    ages: np.ndarray
    """In seconds."""
    bought: np.ndarray
    bought_ages: np.ndarray
    is_given: bool
    """Whether the touches are items that the request names. Then none is more recent."""
    kind: int
    """A place in `KINDS`."""


def level_numbers(neighbours: Neighbours, keys: np.ndarray) -> np.ndarray:
    """-1 for a value that is no level."""
    known = neighbours.levels["key"].to_numpy()
    return look_up(known, np.arange(len(known)), keys, -1).astype(np.int32)


def _offsets(lists: pa.ChunkedArray) -> np.ndarray:
    return np.append(0, to_arrow(lists).value_lengths().to_numpy().cumsum())


def _members(lists: pa.ChunkedArray) -> np.ndarray:
    """A copy, since kernels take writable arrays."""
    return np.array(to_arrow(lists).flatten().to_numpy())
