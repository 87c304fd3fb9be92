"""What each visitor was shown and has touched. A touch is any event but an impression."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.events import SHOWN
from clickrank.activity.state.index import find, put
from clickrank.activity.state.packed import (
    SEARCH,
    SESSION,
    USER,
    Struct,
    event_id,
    visitor_scope,
)
from clickrank.activity.state.timeline import (
    END,
    ENTRY,
    FIRST,
    MAX_WALK,
    Timeline,
    earlier,
    link,
    newest,
)
from clickrank.data.labels.window import DAY
from clickrank.util.kernels import subroutine

MAX_TOUCHES = 100
TOUCH_SECONDS = 30.0 * DAY
MAX_IMPRESSIONS = 200
IMPRESSION_SECONDS = 1.0 * DAY

TOUCH = np.dtype([*ENTRY, ("item", np.uint64), ("name", np.uint64)])
"""Its `order` is the event's id."""
SHOWN_LIST = np.dtype([*ENTRY, ("query", np.uint64), ("start", np.int64)])
"""The impressions of one search, whose items are in `Visitors.shown` from `start` on."""


class Visitors(NamedTuple):
    touches: Timeline
    values: np.ndarray
    """Beside each touch, the attributes that its event carried."""
    touch_ids: np.ndarray
    """An index of the touches that arrived live, to recognise their retries."""
    lists: Timeline
    shown: np.ndarray
    """A ring of rows of the item counters, which take half the room of keys."""
    shown_span: np.ndarray


@subroutine
def remember(
    visitors: Visitors, events: np.ndarray, rows: np.ndarray, stored: np.ndarray, is_live: bool
) -> np.ndarray:
    """Returns which events were new. `rows` holds their items' rows.

    Live events may be retries, may have an id in `stored`, and may name only their search.
    """
    is_new = np.ones(len(events), np.bool_)
    for number, event in enumerate(events):
        if is_live:
            add_context(visitors.lists, event)
            if is_known(visitors, event, rows[number], stored):
                is_new[number] = False
                continue
        if event.kind == SHOWN:
            _add_impression(visitors, event, rows[number])
        else:
            _add_touch(visitors, event, is_live)
    return is_new


@subroutine
def add_context(lists: Timeline, event: Struct) -> None:
    """Fills what a touch lacks from its search; of a reused id, from the latest earlier one."""
    if event.kind == SHOWN or not event.owners[SEARCH]:
        return
    entries = lists.entries
    number = newest(lists, SEARCH, event.owners[SEARCH])
    if number < 0:
        return
    for _ in range(MAX_WALK):
        entry = entries[number % len(entries)]
        before = earlier(entry, number, SEARCH, lists.span[FIRST])
        if entry.time <= event.time or before < 0:
            break
        number = before
    search = entries[number % len(entries)]
    for scope in (SESSION, USER):
        event.owners[scope] = event.owners[scope] or search.owners[scope]
    event.query = event.query or search.query


@subroutine
def is_known(visitors: Visitors, event: Struct, row: int, stored: np.ndarray) -> bool:
    """Whether the event is remembered, or has its id among the ascending `stored`."""
    if len(stored) or event.kind != SHOWN:
        id = event_id(event, event.name, event.item)
        found = np.searchsorted(stored, id)
        if found < len(stored) and stored[found] == id:
            return True
        if event.kind != SHOWN:
            touch = max(find(visitors.touch_ids, id), find(visitors.touch_ids, event.retry))
            return touch >= visitors.touches.span[FIRST]
    entries = visitors.lists.entries
    scope = visitor_scope(event)
    number = newest(visitors.lists, scope, event.owners[scope])
    for _ in range(MAX_WALK):
        entry = entries[number % len(entries)]
        if number < 0 or entry.time < event.time:
            break
        is_same_moment = entry.time == event.time and visitor_scope(entry) == scope
        if is_same_moment and entry.start >= visitors.shown_span[FIRST]:
            place = entry.start % len(visitors.shown)
            for _ in range(entry.size):
                if visitors.shown[place] == row:
                    return True
                place = place + 1 if place + 1 < len(visitors.shown) else 0
        number = earlier(entry, number, scope, visitors.lists.span[FIRST])
    return False


@subroutine
def _add_touch(visitors: Visitors, event: Struct, is_live: bool) -> None:
    touches = visitors.touches
    number = touches.span[END]
    place = number % len(touches.entries)
    touch = touches.entries[place]
    touch.item = event.item
    touch.name = event.name
    touch.order = event_id(event, event.name, event.item)
    for column in range(visitors.values.shape[1]):
        visitors.values[place, column] = event["values"][column]
    if is_live:
        put(visitors.touch_ids, touch.order, number)
        put(visitors.touch_ids, event.retry, number)
    _append(touches, event)


@subroutine
def _add_impression(visitors: Visitors, event: Struct, row: int) -> None:
    lists = visitors.lists
    end = lists.span[END]
    last = lists.entries[(end - 1) % len(lists.entries)]
    if end > lists.span[FIRST] and _continues(last, event):
        last.size += 1
    else:
        entry = lists.entries[end % len(lists.entries)]
        entry.query = event.query
        entry.start = visitors.shown_span[END]
        _append(lists, event)
    visitors.shown[visitors.shown_span[END] % len(visitors.shown)] = row
    visitors.shown_span[END] += 1


@subroutine
def _continues(entry: Struct, event: Struct) -> bool:
    for scope in (SESSION, USER, SEARCH):
        if entry.owners[scope] != event.owners[scope]:
            return False
    return entry.size > 0 and entry.time == event.time and entry.query == event.query


@subroutine
def _append(timeline: Timeline, event: Struct) -> None:
    number = timeline.span[END]
    timeline.span[END] += 1
    entry = timeline.entries[number % len(timeline.entries)]
    entry.time = event.time
    entry.size = 1
    for scope in (SESSION, USER, SEARCH):
        entry.owners[scope] = event.owners[scope]
        entry.back[scope] = 0
        # Events without any owner share a chain, in which their retries are found.
        if event.owners[scope] or scope == visitor_scope(event):
            link(timeline, number, scope)
