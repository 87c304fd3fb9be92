"""The features of some candidates, from their visitor's pool."""

import numpy as np

from clickrank.activity.state.packed import find
from clickrank.retrieval.columns import COLUMNS
from clickrank.retrieval.graph import (
    INTERVAL,
    MONTHLY,
    REBUYS,
    RECENT,
    REPEATS,
    SALES,
    TOUCHES,
    Graph,
    Visitor,
)
from clickrank.retrieval.neighbours import PAUSE_SECONDS
from clickrank.retrieval.pool import (
    BOUGHT_WITH_CART,
    DAYS_SINCE_BOUGHT,
    DAYS_SINCE_FIRST_BOUGHT,
    FEW_TOUCHES,
    SCORE,
    TIMES_BOUGHT,
    TOUCH_COUNT,
    WIDTH,
    Pool,
    size_of,
)
from clickrank.retrieval.purchases import SAME_ORDER_SECONDS
from clickrank.retrieval.taste import OF_ALL, OF_LAST, OF_RECENT, key_of, likeness
from clickrank.util.kernels import inner_loop, kernel, subroutine

_N_COLUMNS = len(COLUMNS)
(
    SCORE_OF_BEST,
    BOUGHT_WITH_CART_OF_BEST,
    POPULARITY,
    RECENT_POPULARITY,
    WEEKLY_SHARE,
    MONTHLY_SHARE,
    MOMENTUM,
    REPEAT_RATE,
    REBUY_RATE,
    USUAL_INTERVAL,
    DUE,
    SHARE_OF_ORDERS,
    LIKENESS_TO_LAST,
    LIKENESS_TO_RECENT,
    LIKENESS_TO_ALL,
    LAST_POPULARITY,
    N_TOUCHES,
    TOUCHED_ITEMS,
    TOUCHES_IN_VISIT,
    ORDERS,
    OWN_REBUY_RATE,
    IS_GIVEN,
    KIND,
) = range(WIDTH, _N_COLUMNS)


@kernel
def describe(
    graph: Graph, visitor: Visitor, pool: Pool, rows: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """A row for each of `COLUMNS`, and a column for each item.

    `totals` has the sum of each count. As shares, counts mean the same when the log has grown.
    """
    shared = _of_visitor(graph, visitor, pool)
    best_score = best_with_cart = 1e-9
    for own in pool.values[: size_of(pool)]:
        if not own[TOUCH_COUNT]:
            best_score = max(best_score, own[SCORE])
            best_with_cart = max(best_with_cart, own[BOUGHT_WITH_CART])

    out = np.empty((_N_COLUMNS, len(rows)), np.float32)
    for column, row in enumerate(rows):
        own = shared.copy()
        place = find(pool.place_of, key_of(row)) if row >= 0 else -1
        for feature in range(WIDTH if place >= 0 else 0):
            own[feature] = pool.values[place, feature]
        own[SCORE_OF_BEST] = own[SCORE] / best_score
        own[BOUGHT_WITH_CART_OF_BEST] = own[BOUGHT_WITH_CART] / best_with_cart
        if row >= 0:
            _add_counts(own, graph.counts[row], totals)
            own[LIKENESS_TO_LAST] = likeness(graph.levels, pool.taste, row, OF_LAST)
            own[LIKENESS_TO_RECENT] = likeness(graph.levels, pool.taste, row, OF_RECENT)
            own[LIKENESS_TO_ALL] = likeness(graph.levels, pool.taste, row, OF_ALL)
        for feature in range(_N_COLUMNS):
            out[feature, column] = own[feature]
    return out


@inner_loop
def _add_counts(own: np.ndarray, counts: np.ndarray, totals: np.ndarray) -> None:
    own[POPULARITY] = counts[TOUCHES] * (1e6 / totals[TOUCHES])
    own[RECENT_POPULARITY] = counts[RECENT]
    own[WEEKLY_SHARE] = counts[RECENT] * (1e6 / totals[RECENT])
    own[MONTHLY_SHARE] = counts[MONTHLY] * (1e6 / totals[MONTHLY])
    prior = 1e6 / totals[RECENT]  # one touch's share
    own[MOMENTUM] = (own[WEEKLY_SHARE] + prior) / (own[MONTHLY_SHARE] + prior)
    own[REPEAT_RATE] = (counts[REPEATS] + 1) / (counts[TOUCHES] + FEW_TOUCHES)
    own[REBUY_RATE] = counts[REBUYS] / (counts[SALES] + FEW_TOUCHES)
    own[USUAL_INTERVAL] = wait = counts[INTERVAL]
    if own[TIMES_BOUGHT] > 1:
        wait = (own[DAYS_SINCE_FIRST_BOUGHT] - own[DAYS_SINCE_BOUGHT]) / (own[TIMES_BOUGHT] - 1)
    own[DUE] = own[DAYS_SINCE_BOUGHT] / wait if wait else 0
    own[SHARE_OF_ORDERS] = own[TIMES_BOUGHT] / (own[ORDERS] + 1)


@subroutine
def _of_visitor(graph: Graph, visitor: Visitor, pool: Pool) -> np.ndarray:
    """The features that all candidates share, with 0 for the others."""
    shared = np.zeros(_N_COLUMNS, np.float32)
    n_bought = n_distinct = 0.0
    for own in pool.values[: size_of(pool)]:
        shared[TOUCHED_ITEMS] += own[TOUCH_COUNT] > 0
        n_bought += own[TIMES_BOUGHT]
        n_distinct += own[TIMES_BOUGHT] > 0
    newer = 0.0
    for age in visitor.ages:
        if age - newer > PAUSE_SECONDS:
            break
        shared[TOUCHES_IN_VISIT] += 1
        newer = age
    newer = -np.inf
    for age in visitor.bought_ages:
        shared[ORDERS] += age - newer > SAME_ORDER_SECONDS
        newer = age
    if len(visitor.rows) and visitor.rows[0] >= 0:
        shared[LAST_POPULARITY] = graph.counts[visitor.rows[0], TOUCHES]
    shared[N_TOUCHES] = len(visitor.rows)
    shared[OWN_REBUY_RATE] = (n_bought - n_distinct) / (n_bought + FEW_TOUCHES)
    shared[IS_GIVEN] = visitor.is_given
    shared[KIND] = visitor.kind
    return shared
