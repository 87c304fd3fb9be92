"""Counting a log: each item's popularity, and the items that are closest to it.

A step is what a visit touched at one time: a single view, or all lines of an order.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from clickrank.activity.events import Arrays
from clickrank.config.durations import DAY
from clickrank.retrieval.neighbours import PAUSE_SECONDS
from clickrank.util.groups import is_run_start, run_numbers, run_starts
from clickrank.util.kernels import inner_loop, kernel, plain_array, subroutine
from clickrank.util.workers import Threads

MAX_STEPS = 10
MAX_LINES = 100
"""Touches further apart than these make no pair, so a long visit costs no more than its share."""
_PAUSE_FLOOR = 0.25
_PAIR_HALF_LIFE = 180 * DAY
_HALF_LIVES = {"recent": 7 * DAY, "monthly": 30 * DAY}
_SHARES_OF_WORK = 16
_AFTER, _BESIDE, _BEFORE = range(3)
_TALLY = np.dtype(
    [
        ("after", np.float32),
        ("near", np.float32),
        ("count", np.int32),
        ("visit", np.int32),  # the last in which the two met
        ("heaviest", np.float32, (3,)),  # of their pairs in that visit, by direction
    ]
)


class _Log(NamedTuple):
    rows: np.ndarray
    """This and the next two are per touch."""
    grades: np.ndarray
    steps: np.ndarray
    starts: np.ndarray
    """Per step, its first touch. So are the next three."""
    times: np.ndarray
    visits: np.ndarray
    freshness: np.ndarray
    by_item: np.ndarray
    """The touches of each item in turn."""
    item_starts: np.ndarray


def count_items(touches: Arrays, n_items: int, end: float) -> Arrays:
    """`touches` are in the order of their `visit` and `time`, and have a `row` and `is_sale`."""
    rows = touches["row"]
    by_item = rows.argsort(kind="stable")
    is_repeat = ~is_run_start(rows[by_item], touches["visit"][by_item])
    counts = Arrays(
        touches=np.bincount(rows, minlength=n_items),
        repeats=np.bincount(rows[by_item], is_repeat, n_items),
        sales=np.bincount(rows, touches["is_sale"], n_items),
    )
    steps = run_numbers(touches["visit"], touches["time"])
    shares = 1 / np.bincount(steps)[steps]
    for name, half_life in _HALF_LIVES.items():
        weights = shares * np.exp2((touches["time"] - end) / half_life)
        counts[name] = np.bincount(rows, weights, n_items)
    return counts


def count_links(touches: Arrays, n_items: int, end: float, most: int) -> Arrays:
    """Each `item`'s closest others in its visits, in that order. Touches need a `grade` too.

    `after` is the weight of the visits in which the `other` came later, and `near` of all in which
    the two met. `count` is their number.
    """
    rows, steps = touches["row"], run_numbers(touches["visit"], touches["time"])
    starts = run_starts(steps)
    times = touches["time"][starts]
    log = _Log(
        plain_array(rows, np.int32),
        plain_array(touches["grade"], np.float32),
        steps.astype(np.int32),
        np.append(starts, touches.size),
        times,
        run_numbers(touches["visit"][starts]).astype(np.int32),
        np.exp2((times - end) / _PAIR_HALF_LIFE),
        rows.argsort(kind="stable"),
        np.append(0, np.bincount(rows, minlength=n_items).cumsum()),
    )
    edges = log.item_starts.searchsorted(np.linspace(0, touches.size, _SHARES_OF_WORK)[1:-1])
    spans = pairwise([0, *edges.tolist(), n_items])
    return Arrays.joined(Threads().map(partial(_links_of_span, log, most), spans))


def count_baskets(touches: Arrays, n_items: int, end: float, most: int) -> Arrays:
    """As `count_links`, of the items that were bought in one order."""
    sales = Arrays({n: touches[n] for n in ("visit", "time", "row")}).take(touches["is_sale"])
    sales["visit"] = run_numbers(sales["visit"], sales["time"])
    sales["grade"] = np.ones(sales.size, np.float32)
    return count_links(sales, n_items, end, most)


def _links_of_span(log: _Log, most: int, span: tuple[int, int]) -> Arrays:
    pairs, sums = _links(log, most, *span)
    columns = *pairs.T, *sums.T
    return Arrays(zip(("item", "other", "after", "near", "count"), columns, strict=True))


@kernel
def _links(log: _Log, most: int, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    n_items = len(log.item_starts) - 1
    n_touches = log.item_starts[end] - log.item_starts[first]
    capacity = min(most * (end - first), 2 * MAX_LINES * n_touches)
    pairs = np.empty((capacity, 2), np.int32)
    sums = np.empty((capacity, 3), np.float32)
    tallies: Any = np.zeros(n_items, _TALLY)  # a kernel reads a record by attribute
    met = np.empty(n_items, np.int32)
    size = 0
    for item in range(first, end):
        others = met[: _tally(log, item, tallies, met)]
        closeness = np.empty(len(others), np.float32)
        for place, other in enumerate(others):
            # An item that is in every visit is near everything, which says little.
            popularity = log.item_starts[other + 1] - log.item_starts[other]
            closeness[place] = tallies[other].near / np.sqrt(np.sqrt(popularity))
        for place in highest(closeness, most):
            tally = tallies[others[place]]
            pairs[size, 0] = item
            pairs[size, 1] = others[place]
            sums[size, 0] = tally.after
            sums[size, 1] = tally.near
            sums[size, 2] = tally.count
            size += 1
        for other in others:
            tallies[other].count = 0
    return pairs[:size], sums[:size]


@inner_loop
def _tally(log: _Log, item: int, tallies: np.ndarray, met: np.ndarray) -> int:
    """Adds up one item's pairs, and lists the items that it met. Returns how many those are."""
    rows, grades, starts, times, visits = log.rows, log.grades, log.starts, log.times, log.visits
    n_met = 0
    for touch in log.by_item[log.item_starts[item] : log.item_starts[item + 1]]:
        own = log.steps[touch]
        visit = visits[own]
        for step in range(max(own - MAX_STEPS, 0), min(own + MAX_STEPS + 1, len(times))):
            if visits[step] != visit:
                continue
            side = _AFTER if step > own else _BEFORE if step < own else _BESIDE
            # An order's size divides its pairs, or a huge one would outweigh many small ones.
            sizes = (starts[own + 1] - starts[own]) * (starts[step + 1] - starts[step])
            pause = np.exp2(-abs(times[step] - times[own]) / PAUSE_SECONDS)
            share = (_PAUSE_FLOOR + (1 - _PAUSE_FLOOR) * pause) * log.freshness[max(step, own)]
            share /= np.sqrt(sizes * max(abs(step - own), 1))
            first = max(starts[step], touch - MAX_LINES)
            for line in range(first, min(starts[step + 1], touch + MAX_LINES + 1)):
                if rows[line] == item:
                    continue
                tally = tallies[rows[line]]
                if not tally.count:
                    met[n_met] = rows[line]
                    n_met += 1
                    tally.after = tally.near = 0
                if not tally.count or tally.visit != visit:
                    tally.count += 1
                    tally.visit = visit
                    for each in range(3):
                        tally.heaviest[each] = 0
                # A visit counts once for a pair, so that one robot cannot make two neighbours.
                gain = share * grades[touch if side == _BEFORE else line] - tally.heaviest[side]
                if gain > 0:
                    tally.heaviest[side] += gain
                    tally.near += gain
                    tally.after += gain * (side == _AFTER)
    return n_met


@subroutine
def highest(values: np.ndarray, size: int) -> np.ndarray:
    """The places of the highest values above 0, in order. Of equal ones, the earlier is first."""
    places = np.empty(size, np.int64)
    n_found = 0
    for place, value in enumerate(values):
        if value <= 0 or (n_found == size and value <= values[places[-1]]):
            continue
        n_found = min(n_found + 1, size)
        slot = n_found - 1
        while slot and values[places[slot - 1]] < value:
            places[slot] = places[slot - 1]
            slot -= 1
        places[slot] = place
    return places[:n_found]
