"""Making room in a state: what no search can see any more goes first, and then the arrays grow."""

import math
from typing import NamedTuple

import numpy as np

from clickrank.activity.spec import TOUCH_SECONDS
from clickrank.activity.state import packed
from clickrank.activity.state.counters import LAST, Counters
from clickrank.activity.state.packed import OWNERS
from clickrank.activity.state.timeline import END, FIRST, Timeline, first_within, resized
from clickrank.activity.state.update import WAITING, State
from clickrank.activity.state.visitors import IMPRESSION_SECONDS, Visitors
from clickrank.config.durations import DAY

GROWTH = 1.5
_FEW_IMPRESSIONS = 1_000_000  # so few are kept whatever their age, for searches that come late
_KEPT_SECONDS = TOUCH_SECONDS + DAY
_SHOWN_SECONDS = IMPRESSION_SECONDS + 3_600


class Bounds(NamedTuple):
    """Past these, the least recent go."""

    touches: float = math.inf
    lists: float = math.inf
    impressions: float = math.inf
    items: float = math.inf
    query_items: float = math.inf
    waiting: float = math.inf
    touches_expire: bool = True


def with_room(state: State, wanted: int, present: float | None, bounds: Bounds) -> State:
    """For that many events of any kind. Without a `present`, nothing goes by age."""
    visitors = state.visitors
    items, moved = _counters(state.items, wanted, bounds.items)
    if moved is not None:
        for start in range(0, len(visitors.shown), _FEW_IMPRESSIONS):
            rows = visitors.shown[start : start + _FEW_IMPRESSIONS]
            rows[:] = moved[rows]
    return state._replace(
        items=items,
        query_items=_counters(state.query_items, wanted, bounds.query_items)[0],
        visitors=_visitors(visitors, wanted, present, bounds),
        waiting=_waiting(state, wanted, bounds.waiting),
    )


def _counters(counters: Counters, wanted: int, bound: float) -> tuple[Counters, np.ndarray | None]:
    """Where some had to go, also the new row of each old one, or -1."""
    size = counters.size
    is_within_bound = size + wanted <= bound or size <= bound / 2
    if is_within_bound and size + wanted <= len(counters.keys):
        return counters, None
    if is_within_bound:
        return counters.keeping(slice(size), _capacity(size + wanted, bound)), None
    kept = np.sort(np.argpartition(-counters.rows[:size, LAST], size // 2)[: size // 2])
    moved = np.full(size + 1, -1)
    moved[kept] = np.arange(len(kept))
    return counters.keeping(kept, max(len(counters.keys), len(kept) + wanted)), moved


def _visitors(visitors: Visitors, wanted: int, present: float | None, bounds: Bounds) -> Visitors:
    expiry = present if bounds.touches_expire else None
    touches = _timeline(visitors.touches, wanted, expiry, bounds.touches)
    values = visitors.values
    if len(touches.entries) != len(values):
        values = resized(values, touches.span[FIRST], touches.span[END], len(touches.entries))
    touch_ids = packed.with_room(visitors.touch_ids, 2 * wanted, touches.span[FIRST])
    lists = _timeline(visitors.lists, wanted, present, bounds.lists)

    shown = visitors.shown
    span = visitors.shown_span
    if span[END] - span[FIRST] + wanted > min(len(shown), bounds.impressions):
        if present is not None and len(shown) >= _FEW_IMPRESSIONS:
            oldest = _first_recent(lists, present, _SHOWN_SECONDS)
            entry = lists.entries[oldest % len(lists.entries)]
            span[FIRST] = max(
                span[FIRST], entry["start"] if oldest < lists.span[END] else span[END]
            )
        shown = _ring(shown, span, wanted, bounds.impressions)
    return Visitors(touches, values, touch_ids, lists, shown, span, visitors.adopts_sessions)


def _timeline(timeline: Timeline, wanted: int, present: float | None, bound: float) -> Timeline:
    entries, span, newest = timeline
    if span[END] - span[FIRST] + wanted > min(len(entries), bound):
        if present is not None:
            span[FIRST] = _first_recent(timeline, present, _KEPT_SECONDS)
        entries = _ring(entries, span, wanted, bound)
    return Timeline(entries, span, packed.with_room(newest, len(OWNERS) * wanted, span[FIRST]))


def _first_recent(timeline: Timeline, present: float, seconds: float) -> int:
    """An entry from the far future is a wrong clock's, and must not hold up those behind it."""
    first, end = timeline.span
    return first_within(timeline.entries, first, end, present - seconds, present + _KEPT_SECONDS)


def _ring(ring: np.ndarray, span: np.ndarray, wanted: int, bound: float) -> np.ndarray:
    span[FIRST] = max(span[FIRST], min(span[END] + wanted - bound, span[END]))
    needed = int(span[END] - span[FIRST]) + wanted
    # One that expiry has left nearly full would have to be searched again at once.
    if needed <= len(ring) and (needed < 0.9 * len(ring) or len(ring) >= bound):
        return ring
    return resized(ring, span[FIRST], span[END], _capacity(needed, bound))


def _waiting(state: State, wanted: int, bound: float) -> np.ndarray:
    size = int(state.sizes[WAITING])
    if size + wanted <= len(state.waiting):
        return state.waiting
    waiting = state.waiting[:size]
    if size + wanted > bound:  # the earlier half stays, and in order it is a heap
        size = state.sizes[WAITING] = size // 2
        waiting = waiting[waiting["time"].argsort()[:size]]
    return resized(waiting, 0, size, _capacity(size + wanted, bound))


def _capacity(needed: int, bound: float) -> int:
    return max(needed, int(min(GROWTH * needed, bound)))


def warm_up(state: State) -> None:
    """Compiles the kernels that making room needs only once an array is full."""
    for timeline in (state.visitors.touches, state.visitors.lists):
        _first_recent(timeline._replace(span=np.zeros(2, np.int64)), 0.0, _KEPT_SECONDS)
    packed.with_room(packed.new_index(0), 1, state.visitors.lists.span[FIRST])
