"""A pool holds all the items that a visitor's touches lead to. Its best are the candidates."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.state.packed import find, new_index, put
from clickrank.config.durations import DAY
from clickrank.retrieval.columns import AGAIN, OF_THE_POOL
from clickrank.retrieval.counting import highest
from clickrank.retrieval.graph import RECENT, SALES, TOUCHES, Graph, Levels, Links, Visitor
from clickrank.retrieval.likeness import MAX_LEVELS, MAX_MEMBERS
from clickrank.retrieval.purchases import SAME_ORDER_SECONDS
from clickrank.retrieval.taste import (
    DECAY,
    OF_RECENT,
    Taste,
    key_of,
    likeness,
    sources_of,
    taste_of,
)
from clickrank.util.kernels import inner_loop, kernel, subroutine

WIDTH = len(OF_THE_POOL)
(
    SCORE,
    AFTER_LAST,
    WITH_LAST,
    CLOSE_TO_LAST,
    CLOSE_TO_SECOND_LAST,
    AFTER_RECENT,
    CLOSE_TO_RECENT,
    CLOSE_TO_ALL,
    LINKED_TOUCHES,
    TWO_STEPS_FROM_LAST,
    TWO_STEPS_FROM_RECENT,
    LIKE_LAST,
    TOUCH_COUNT,
    STEPS_SINCE_TOUCH,
    BEST_GRADE,
    BOUGHT_WITH_CART,
    ORDERS_WITH_CART,
    GOES_WITH_CART,
    GOES_WITH_RECENT,
    TWO_ORDERS_FROM_CART,
    TIMES_BOUGHT,
    BOUGHT_LATELY,
    ORDERS_SINCE_BOUGHT,
    DAYS_SINCE_BOUGHT,
    DAYS_SINCE_FIRST_BOUGHT,
    OWN,
    NEAR,
    WITH,
    ALIKE,
) = range(WIDTH + 4)
"""The last four are no features, but the ways in which an item can become a candidate."""
_TURNS = (
    (OWN, NEAR, ALIKE, NEAR, WITH, NEAR, OWN, ALIKE),
    (NEAR, ALIKE) * 4,
    (WITH, NEAR, WITH, OWN, WITH, NEAR, WITH, ALIKE),
    (OWN,) * 8,
)
"""For each kind, the order in which those ways give their next best item."""

FEW_TOUCHES = 5.0
_RECENT_STEPS = 20
_BRANCHES = 30  # the closest items from which a second step is taken, and the steps from each
_FAVOURITE_LEVELS = 12
_CATALOG_WEIGHT = 0.002  # the catalog decides only among items that events say little about


class Pool(NamedTuple):
    place_of: np.ndarray
    """An index from an item's row to its place here. It also counts the items."""
    rows: np.ndarray
    values: np.ndarray
    taste: Taste


@kernel
def gather(graph: Graph, visitor: Visitor) -> Pool:
    counts, levels = graph.counts, graph.levels
    sources = sources_of(visitor)
    capacity = len(visitor.rows) + len(visitor.bought) + 3 * _BRANCHES**2
    capacity += MAX_MEMBERS * (MAX_LEVELS + _FAVOURITE_LEVELS)
    capacity += levels.new_rows[1] - levels.new_rows[0]
    for source in sources:
        for links in (graph.visits, graph.orders):
            capacity += links.offsets[source.row + 1] - links.offsets[source.row]
    values = np.empty((capacity, ALIKE + 1), np.float32)
    rows = np.empty(capacity, np.int64)
    pool = Pool(new_index(capacity), rows, values, taste_of(levels, sources))

    _add_own(pool, visitor)
    _add_neighbours(pool, graph.visits, counts, sources)
    _add_partners(pool, graph.orders, counts, sources)
    _add_second_steps(pool, graph.visits, counts, TOUCHES, CLOSE_TO_LAST, TWO_STEPS_FROM_LAST)
    _add_second_steps(pool, graph.visits, counts, TOUCHES, CLOSE_TO_RECENT, TWO_STEPS_FROM_RECENT)
    _add_second_steps(pool, graph.orders, counts, SALES, GOES_WITH_CART, TWO_ORDERS_FROM_CART)
    _add_alike(pool, levels, visitor.rows[0] if len(visitor.rows) else -1)

    for place in range(size_of(pool)):
        own = values[place]
        popularity = np.sqrt(np.sqrt(1 + counts[rows[place], RECENT]))
        closeness = own[CLOSE_TO_RECENT] + 0.25 * own[CLOSE_TO_ALL] + own[TWO_STEPS_FROM_RECENT]
        own[NEAR] = closeness * popularity + _CATALOG_WEIGHT * own[LIKE_LAST]
        own[WITH] = own[BOUGHT_WITH_CART] + 0.25 * own[GOES_WITH_RECENT] + own[TWO_ORDERS_FROM_CART]
        own[ALIKE] *= popularity
        if 0 < own[STEPS_SINCE_TOUCH] <= _RECENT_STEPS:
            own[OWN] = 1 + 1 / own[STEPS_SINCE_TOUCH]
        own[SCORE] = own[NEAR] + own[OWN]
        if visitor.kind == AGAIN or own[TIMES_BOUGHT]:
            own[OWN] = own[BOUGHT_LATELY] + 0.25 * own[TIMES_BOUGHT]
    return pool


@kernel
def best(
    pool: Pool, is_allowed: np.ndarray, kind: int, size: int, barred: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """The rows of the best items, and then of the `others` while there is room.

    `is_allowed` is per place, and `barred` has further rows to leave out.
    """
    taken = new_index(len(barred) + size)
    for row in barred:
        put(taken, key_of(row), 0)
    # The last tenth goes to the others in any case, so that a visit can change its subject.
    wanted = size - size // 10 if len(others) else size
    turns = _TURNS[kind]
    lists = [
        _best_of(pool, way, is_allowed, taken, wanted * (way in turns))
        for way in range(OWN, ALIKE + 1)
    ]
    used = np.zeros(len(lists), np.int64)
    found = np.empty(size, np.int64)
    n_found = 0
    for turn in range(wanted * len(turns)):
        way = turns[turn % len(turns)] - OWN
        while n_found < wanted and used[way] < len(lists[way]):
            found[n_found] = pool.rows[lists[way][used[way]]]
            used[way] += 1
            if _take(taken, found[n_found]):
                n_found += 1
                break
    for row in others:
        if n_found == size:
            break
        found[n_found] = row
        n_found += _take(taken, row)
    return found[:n_found]


@subroutine
def _best_of(
    pool: Pool, way: int, is_allowed: np.ndarray, barred: np.ndarray, size: int
) -> np.ndarray:
    scores = np.zeros(size_of(pool) if size else 0, np.float32)
    for place in range(len(scores)):
        score = pool.values[place, way]
        if score and is_allowed[place] and find(barred, key_of(pool.rows[place])) < 0:
            scores[place] = score
    return highest(scores, size)


@inner_loop
def _take(taken: np.ndarray, row: int) -> bool:
    """Whether it was free."""
    is_free = find(taken, key_of(row)) < 0
    put(taken, key_of(row), 0)
    return is_free


@inner_loop
def _add_own(pool: Pool, visitor: Visitor) -> None:
    index, rows, values, _ = pool
    step = 0
    for number, row in enumerate(visitor.rows):
        step += not number or visitor.is_given or visitor.ages[number] > visitor.ages[number - 1]
        if row >= 0:
            own = values[_place(index, rows, values, row)]
            own[TOUCH_COUNT] += 1
            own[BEST_GRADE] = max(own[BEST_GRADE], visitor.grades[number])
            own[STEPS_SINCE_TOUCH] = own[STEPS_SINCE_TOUCH] or step
    order = 0
    ages = visitor.bought_ages
    for number, row in enumerate(visitor.bought):
        order += not number or ages[number] - ages[number - 1] > SAME_ORDER_SECONDS
        own = values[_place(index, rows, values, row)]
        days = ages[number] / DAY
        if not own[TIMES_BOUGHT]:
            own[ORDERS_SINCE_BOUGHT] = order
            own[DAYS_SINCE_BOUGHT] = days
        elif days - own[DAYS_SINCE_FIRST_BOUGHT] <= SAME_ORDER_SECONDS / DAY:
            continue
        own[TIMES_BOUGHT] += 1
        own[BOUGHT_LATELY] += DECAY ** (order - 1)
        own[DAYS_SINCE_FIRST_BOUGHT] = days


@inner_loop
def _add_neighbours(pool: Pool, links: Links, counts: np.ndarray, sources: np.ndarray) -> None:
    index, rows, values, _ = pool
    for source in sources:
        ours = counts[source.row, TOUCHES] + FEW_TOUCHES
        for link in range(links.offsets[source.row], links.offsets[source.row + 1]):
            other = links.others[link]
            place = _place(index, rows, values, other)
            after = source.share * links.further[link] / ours
            near = source.share * links.weights[link]
            closeness = near / np.sqrt(ours * (counts[other, TOUCHES] + FEW_TOUCHES))
            if source.step == 0:
                values[place, AFTER_LAST] += after
                values[place, WITH_LAST] += near
                values[place, CLOSE_TO_LAST] += closeness
            if source.step == 1:
                values[place, CLOSE_TO_SECOND_LAST] += closeness
            values[place, AFTER_RECENT] += source.recency * after
            values[place, CLOSE_TO_RECENT] += source.recency * closeness
            if source.is_distinct:
                values[place, CLOSE_TO_ALL] += closeness
                values[place, LINKED_TOUCHES] += 1


@inner_loop
def _add_partners(pool: Pool, links: Links, counts: np.ndarray, sources: np.ndarray) -> None:
    """Those that were bought in one order with a source."""
    index, rows, values, _ = pool
    for source in sources:
        ours = counts[source.row, SALES] + FEW_TOUCHES
        for link in range(links.offsets[source.row], links.offsets[source.row + 1]):
            other = links.others[link]
            place = _place(index, rows, values, other)
            orders = source.share * links.further[link]
            closeness = orders / np.sqrt(ours * (counts[other, SALES] + FEW_TOUCHES))
            if source.recency == 1:
                values[place, BOUGHT_WITH_CART] += source.share * links.weights[link] / ours
                values[place, ORDERS_WITH_CART] += orders
                values[place, GOES_WITH_CART] += closeness
            values[place, GOES_WITH_RECENT] += source.recency * closeness


@subroutine
def _add_second_steps(
    pool: Pool, links: Links, counts: np.ndarray, count: int, source: int, target: int
) -> None:
    index, rows, values, _ = pool
    weights = values[: size_of(pool), source].copy()
    for branch in highest(weights, _BRANCHES):
        row = rows[branch]
        start = links.offsets[row]
        for link in range(start, min(start + _BRANCHES, links.offsets[row + 1])):
            other = links.others[link]
            both = (counts[row, count] + FEW_TOUCHES) * (counts[other, count] + FEW_TOUCHES)
            place = _place(index, rows, values, other)
            values[place, target] += weights[branch] * links.weights[link] / np.sqrt(both)


@subroutine
def _add_alike(pool: Pool, levels: Levels, last: int) -> None:
    """The most popular items of the last one's levels and of the favourites, and new items."""
    index, rows, values, taste = pool
    of_last = levels.numbers[levels.offsets[last] : levels.offsets[last + 1]]
    favourites = highest(taste.weights[:, OF_RECENT].copy(), _FAVOURITE_LEVELS)
    n_last = len(of_last) if last >= 0 else 0
    for number in range(n_last + len(favourites)):
        level = of_last[number] if number < n_last else taste.levels[favourites[number - n_last]]
        if level < 0:
            continue
        for row in levels.members[levels.member_offsets[level] : levels.member_offsets[level + 1]]:
            place = _place(index, rows, values, row)
            values[place, LIKE_LAST] += levels.weights[level] * (number < n_last)
            if not values[place, ALIKE]:
                values[place, ALIKE] = likeness(levels, taste, row, OF_RECENT)
    for row in range(levels.new_rows[0], levels.new_rows[1] if len(favourites) else 0):
        alike = likeness(levels, taste, row, OF_RECENT)
        if alike:
            place = _place(index, rows, values, row)
            values[place, ALIKE] = alike
            for level in levels.numbers[levels.offsets[row] : levels.offsets[row + 1]]:
                if level >= 0 and level in of_last[:n_last]:
                    values[place, LIKE_LAST] += levels.weights[level]


@inner_loop
def _place(index: np.ndarray, rows: np.ndarray, values: np.ndarray, row: int) -> int:
    """An item that is new to the pool gets the next one."""
    place = find(index, key_of(row))
    if place < 0:
        place = index[-1].value
        put(index, key_of(row), place)
        rows[place] = row
        for feature in range(values.shape[1]):
            values[place, feature] = 0
    return place


@inner_loop
def size_of(pool: Pool) -> int:
    return pool.place_of[-1].value
