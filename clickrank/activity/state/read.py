"""The kernel that gives candidates their features, in the order of `ActivityFeatures.names`."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.events import CLICKED, SHOWN
from clickrank.activity.state.counters import (
    FIRST,
    KINDS,
    LAST,
    SUMS,
    Counters,
    add,
    copy,
    counter_key,
    counters_before,
)
from clickrank.activity.state.neighbours import latest_items, neighbour_features
from clickrank.activity.state.packed import SEARCH, Candidates, Struct, find, index_of, is_own
from clickrank.activity.state.timeline import earliest_own_time
from clickrank.activity.state.update import COUNTED, WAITING, State, update
from clickrank.activity.state.visits import (
    CatalogAttributes,
    Visit,
    attribute_features,
    recall_visit,
    visit_features,
)
from clickrank.util.kernels import kernel, subroutine

PRIOR_CLICKS = 2


class Recipe(NamedTuple):
    """What a model's features need besides the state."""

    delay: float
    click_rate: float
    has_item: bool
    has_query_item: bool
    has_visitor: bool
    has_engine: bool
    has_neighbours: bool
    has_list: bool
    scopes: np.ndarray
    """The kinds of visitor."""
    counted_names: np.ndarray
    catalog: CatalogAttributes


@kernel
def read(
    state: State, recipe: Recipe, candidates: Candidates, lists: np.ndarray, out: np.ndarray
) -> None:
    """Fills the columns of `out` that belong to these lists. It has one row per feature."""
    for search in lists:
        cutoff = search.time - recipe.delay
        feature = 0
        listed = state.items.rows[:0]
        if recipe.has_item:
            listed = read_counters(state, state.items, candidates, search, cutoff)
            feature = _counter_features(state.items, listed, recipe, search, out, feature)
        if recipe.has_query_item:
            pair_sums = read_counters(state, state.query_items, candidates, search, cutoff)
            feature = _counter_features(state.query_items, pair_sums, recipe, search, out, feature)

        items = candidates.items[search.start : search.end]
        rows = index_of(items, len(items))
        last_event = -np.inf
        touches = state.visitors.touches.entries[:0]
        for scope in recipe.scopes:
            visit = recall_visit(state.visitors, state.items.keys, scope, search, cutoff, rows)
            last_event = max(last_event, visit.last_event)
            if len(visit.touches) >= len(touches):
                touches = visit.touches
            if recipe.has_visitor:
                names = recipe.counted_names
                feature = visit_features(visit, names, search, items, rows, out, feature)
            attributes = candidates.attributes
            feature = attribute_features(visit, recipe.catalog, attributes, search, out, feature)
            if recipe.has_engine:
                _rank_distances(visit, candidates.engine_ranks, search, out[feature])
                feature += 1

        if recipe.has_neighbours:
            touched = _counters_of(state, state.items, latest_items(touches), search, cutoff)
            start = SUMS + KINDS * len(state.items.half_lives)
            feature = neighbour_features(touched, listed, start, search, out, feature)

        silence = search.time - last_event if last_event > -np.inf else np.nan
        for row in range(search.start, search.end):
            if recipe.has_list:  # in a long list, an impression says less and a click more
                out[feature, row] = len(items)
            out[-1, row] = silence


@kernel
def replay(
    state: State,
    recipe: Recipe,
    events: np.ndarray,
    candidates: Candidates,
    lists: np.ndarray,
    out: np.ndarray,
) -> None:
    """Reads each list once the events before it are added. Both must be sorted by time."""
    nothing = np.zeros(0, np.uint64)
    is_live = len(nothing) > 0  # for a literal False, Numba would compile `update` again
    start = 0
    for number in range(len(lists) + 1):
        cutoff = lists[number].time - recipe.delay if number < len(lists) else np.inf
        end = start
        while end < len(events) and events[end].time < cutoff:
            end += 1
        if end > start:
            update(state, events[start:end], np.inf, np.inf, nothing, is_live)
        read(state, recipe, candidates, lists[number : number + 1], out)
        start = end


@kernel
def read_counters(
    state: State, counters: Counters, candidates: Candidates, search: Struct, cutoff: float
) -> np.ndarray:
    """Each candidate's counter, of the events before the cutoff that are not the search's own."""
    keys = np.empty(search.end - search.start, np.uint64)
    for place, row in enumerate(range(search.start, search.end)):
        query = candidates.queries[row]
        keys[place] = counter_key(counters.is_per_query, query, candidates.items[row])
    return _counters_of(state, counters, keys, search, cutoff)


@subroutine
def _counters_of(
    state: State, counters: Counters, keys: np.ndarray, search: Struct, cutoff: float
) -> np.ndarray:
    undo_from = min(
        cutoff,
        earliest_own_time(state.visitors.lists, SEARCH, search),
        earliest_own_time(state.visitors.touches, SEARCH, search),
    )
    n_counted = state.sizes[COUNTED]
    sums = counters_before(counters, state.changes, n_counted, keys, search, cutoff, undo_from)
    waiting = state.waiting[: state.sizes[WAITING]]
    if len(waiting) and waiting[0].time < cutoff:  # this search is dated ahead of the others
        _add_waiting(counters, waiting, keys, search, cutoff, sums)
    return sums


@subroutine
def _add_waiting(
    counters: Counters,
    waiting: np.ndarray,
    keys: np.ndarray,
    search: Struct,
    cutoff: float,
    sums: np.ndarray,
) -> None:
    places = index_of(keys, len(keys))
    for event in waiting:
        if event.time < cutoff and not is_own(event, search):
            place = find(places, counter_key(counters.is_per_query, event.query, event.item))
            if place >= 0:
                add(sums, place, event, counters.half_lives)
    for place, key in enumerate(keys):  # an item may be listed twice
        if key:
            copy(sums, find(places, key), sums, place)


@subroutine
def _counter_features(
    counters: Counters,
    counted: np.ndarray,
    recipe: Recipe,
    search: Struct,
    out: np.ndarray,
    feature: int,
) -> int:
    """Rates are clicks per look, smoothed towards the log's. Returns the next feature."""
    cutoff = search.time - recipe.delay
    n_lives = len(counters.half_lives)
    rates = feature + SUMS + KINDS * n_lives
    for place, row in enumerate(range(search.start, search.end)):
        silence = cutoff - counted[place, LAST]
        is_known = silence < np.inf
        out[feature + FIRST, row] = cutoff - counted[place, FIRST] if is_known else np.nan
        out[feature + LAST, row] = silence if is_known else np.nan
        for life, half_life in enumerate(counters.half_lives):
            sums = SUMS + KINDS * life
            decay = np.exp2(silence / -half_life)
            for kind in range(KINDS):
                out[feature + sums + kind, row] = counted[place, sums + kind] * decay
            clicks = counted[place, sums + CLICKED] * decay + PRIOR_CLICKS
            looks = counted[place, sums + SHOWN] * decay + PRIOR_CLICKS / recipe.click_rate
            out[rates + life, row] = clicks / looks
    return rates + n_lives


@subroutine
def _rank_distances(visit: Visit, ranks: np.ndarray, search: Struct, out: np.ndarray) -> None:
    """How far below the last touched item a row is in the engine's order, if that is listed."""
    ranks = ranks[search.start : search.end]
    for row in range(search.start, search.end):
        out[row] = np.nan
    if not len(visit.touched_rows) or visit.touched_rows[0] < 0:
        return
    ascending = np.sort(ranks)
    touched = _mean_rank(ascending, ranks[visit.touched_rows[0]])
    for place, rank in enumerate(ranks):
        out[search.start + place] = _mean_rank(ascending, rank) - touched


@subroutine
def _mean_rank(ascending: np.ndarray, value: float) -> float:
    """Ties share their mean."""
    if np.isnan(value):
        return np.nan
    return (np.searchsorted(ascending, value) + np.searchsorted(ascending, value, "right")) / 2
