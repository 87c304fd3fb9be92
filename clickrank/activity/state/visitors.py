"""What each visitor was shown and has touched. A touch is any event but an impression."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.events import (
    CLAIMED,
    CLICKED,
    IMPLIED,
    OFFER_SECONDS,
    OFFERED,
    SHOWN,
    VISITED,
)
from clickrank.activity.features import TOUCHED
from clickrank.activity.state.packed import (
    SEARCH,
    SESSION,
    USER,
    Struct,
    event_id,
    find,
    put,
    tie_break,
    visitor_scope,
)
from clickrank.activity.state.timeline import (
    END,
    ENTRY,
    FIRST,
    MAX_WALK,
    Timeline,
    adopt,
    earlier,
    link,
    newest,
    window,
)
from clickrank.config.durations import DAY
from clickrank.util.kernels import kernel, subroutine

MAX_IMPRESSIONS = 200
IMPRESSION_SECONDS = 1.0 * DAY

TOUCH = np.dtype([*ENTRY, ("item", np.uint64), ("name", np.uint64)])
"""Its `order` is the event's `tie_break`."""
SHOWN_LIST = np.dtype(
    [*ENTRY, ("query", np.uint64), ("start", np.int64), ("is_reported", np.bool_)]
)
"""The impressions of one search, whose items are in `Visitors.shown` from `start` on.

One of size 0 that has owners is an offer.
"""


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
    adopts_sessions: bool


@subroutine
def remember(
    visitors: Visitors, events: np.ndarray, rows: np.ndarray, stored: np.ndarray, is_live: bool
) -> np.ndarray:
    """Returns which events were new. `rows` holds their items' rows.

    Live events may be retries, may have an id in `stored`, and may name only their search.
    """
    is_new = np.ones(len(events), np.bool_)
    for number, event in enumerate(events):
        is_reported = event.kind == CLAIMED
        if is_live:
            add_context(visitors.lists, event)
            if event.kind == OFFERED:
                _start_list(visitors, event, False).size = 0
            elif event.kind in (CLAIMED, IMPLIED) and _counts(visitors, event, rows[number]):
                event.kind = SHOWN
            if event.kind >= OFFERED or is_known(visitors, event, rows[number], stored):
                is_new[number] = False
                _note_retry(visitors, event)
                continue
        if event.kind == SHOWN:
            _add_impression(visitors, event, rows[number], is_reported)
        else:
            _add_touch(visitors, event, is_live)
    return is_new


@subroutine
def _note_retry(visitors: Visitors, event: Struct) -> None:
    """A bundle's history has its touches without these keys, so the journal must tell them."""
    if event.retry and event.kind in (CLICKED, VISITED):
        put(visitors.touch_ids, event.retry, visitors.touches.span[END])


@subroutine
def _counts(visitors: Visitors, event: Struct, row: int) -> bool:
    """Whether a claimed or implied impression is one, as `activity.context.settled` decides it."""
    lists = visitors.lists
    number = newest(lists, SEARCH, event.owners[SEARCH])
    is_answered = False
    is_offered = False
    was_shown = False
    for _ in range(MAX_WALK):
        if number < 0:
            break
        entry = lists.entries[number % len(lists.entries)]
        is_answered |= not entry.is_reported
        if entry.time >= event.time - OFFER_SECONDS:
            is_offered |= entry.size == 0 and entry.owners[SEARCH] != 0
            was_shown |= entry.size > 0 and _holds(visitors, entry, row)
        number = earlier(entry, number, SEARCH, lists.span[FIRST])
    if is_offered:
        return not was_shown
    return event.kind == CLAIMED and not is_answered


@subroutine
def _holds(visitors: Visitors, entry: Struct, row: int) -> bool:
    if entry.start < visitors.shown_span[FIRST]:
        return False
    place = entry.start % len(visitors.shown)
    for _ in range(entry.size):
        if visitors.shown[place] == row:
            return True
        place = place + 1 if place + 1 < len(visitors.shown) else 0
    return False


@subroutine
def add_context(lists: Timeline, event: Struct) -> None:
    """Fills what an event lacks from its search; of a reused id, from the latest earlier one."""
    if event.kind in (SHOWN, OFFERED) or not event.owners[SEARCH]:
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
    event.owners[SESSION] = event.owners[SESSION] or search.owners[SESSION]
    if not search.is_adopted:  # or a retry after the login would be another event
        event.owners[USER] = event.owners[USER] or search.owners[USER]
    event.query = event.query or search.query


@subroutine
def is_known(visitors: Visitors, event: Struct, row: int, stored: np.ndarray) -> bool:
    """Whether the event is remembered, or has its id among the ascending `stored`."""
    if len(stored) or event.kind != SHOWN:
        id = event_id(event, event.name, event.item)
        place = np.searchsorted(stored, id)
        if place < len(stored) and stored[place] == id:
            return True
        if event.kind != SHOWN:
            touch = max(find(visitors.touch_ids, id), find(visitors.touch_ids, event.retry))
            return touch >= visitors.touches.span[FIRST] or _is_adopted_touch(visitors, event)
    entries = visitors.lists.entries
    scope = visitor_scope(event)
    may_be_adopted = visitors.adopts_sessions and scope == SESSION
    number = newest(visitors.lists, scope, event.owners[scope])
    for _ in range(MAX_WALK):
        entry = entries[number % len(entries)]
        if number < 0 or entry.time < event.time:
            break
        is_same_visitor = may_be_adopted or visitor_scope(entry) == scope
        if entry.time == event.time and is_same_visitor and _holds(visitors, entry, row):
            return True
        number = earlier(entry, number, scope, visitors.lists.span[FIRST])
    return False


@subroutine
def _is_adopted_touch(visitors: Visitors, event: Struct) -> bool:
    """A bundle's history has such a touch under its user, and so under another id."""
    if not visitors.adopts_sessions or visitor_scope(event) != SESSION:
        return False
    touches = visitors.touches
    number = newest(touches, SESSION, event.owners[SESSION])
    for _ in range(MAX_WALK):
        touch = touches.entries[number % len(touches.entries)]
        if number < 0 or touch.time < event.time:
            break
        if touch.time == event.time and touch.item == event.item and touch.name == event.name:
            return True
        number = earlier(touch, number, SESSION, touches.span[FIRST])
    return False


@subroutine
def _add_touch(visitors: Visitors, event: Struct, is_live: bool) -> None:
    touches = visitors.touches
    number = touches.span[END]
    place = number % len(touches.entries)
    touch = touches.entries[place]
    touch.item = event.item
    touch.name = event.name
    touch.order = tie_break(event, event.name, event.item, visitors.adopts_sessions)
    for column in range(visitors.values.shape[1]):
        visitors.values[place, column] = event["values"][column]
    if is_live:
        put(visitors.touch_ids, event_id(event, event.name, event.item), number)
        put(visitors.touch_ids, event.retry, number)
    _adopt(visitors, event)
    _append(touches, event)


@subroutine
def _add_impression(visitors: Visitors, event: Struct, row: int, is_reported: bool) -> None:
    lists = visitors.lists
    end = lists.span[END]
    last = lists.entries[(end - 1) % len(lists.entries)]
    if end > lists.span[FIRST] and _continues(last, event):
        last.size += 1
    else:
        _start_list(visitors, event, is_reported)
    visitors.shown[visitors.shown_span[END] % len(visitors.shown)] = row
    visitors.shown_span[END] += 1


@subroutine
def _start_list(visitors: Visitors, event: Struct, is_reported: bool) -> Struct:
    lists = visitors.lists
    entry = lists.entries[lists.span[END] % len(lists.entries)]
    entry.query = event.query
    entry.start = visitors.shown_span[END]
    entry.is_reported = is_reported
    if event.kind != OFFERED:
        _adopt(visitors, event)
    _append(lists, event)
    return entry


@subroutine
def _adopt(visitors: Visitors, event: Struct) -> None:
    """An event with a user and a session gives that user the session's anonymous events."""
    if visitors.adopts_sessions and event.owners[USER] and event.owners[SESSION]:
        adopt(visitors.touches, event)
        adopt(visitors.lists, event)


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
    entry.is_adopted = False
    for scope in (SESSION, USER, SEARCH):
        entry.owners[scope] = event.owners[scope]
        entry.back[scope] = 0
        # Events without any owner share a chain, in which their retries are found.
        if event.owners[scope] or scope == visitor_scope(event):
            link(timeline, number, scope)


@kernel
def recent_touches(
    touches: Timeline, lists: np.ndarray, number: int, delay: float, seconds: float, most: int
) -> np.ndarray:
    """Those that one of the searches sees of its session and of its user, the newest first."""
    search = lists[number]
    cutoff = search.time - delay
    entries = touches.entries
    of_session = np.empty(MAX_WALK, np.int64)
    of_user = np.empty(MAX_WALK, np.int64)
    n_session = window(touches, SESSION, search, cutoff, seconds, most, of_session)
    n_user = window(touches, USER, search, cutoff, seconds, most, of_user)

    touched = np.empty(min(n_session + n_user, most), TOUCHED)
    size = in_session = in_user = 0
    while size < most and (in_session < n_session or in_user < n_user):
        takes_session = in_user == n_user
        if in_session < n_session and in_user < n_user:
            ours = entries[of_session[in_session] % len(entries)]
            theirs = entries[of_user[in_user] % len(entries)]
            takes_session = (ours.time, ours.order) >= (theirs.time, theirs.order)
        chosen = of_session[in_session] if takes_session else of_user[in_user]
        # A touch that has both owners stands in both chains.
        in_session += in_session < n_session and of_session[in_session] == chosen
        in_user += in_user < n_user and of_user[in_user] == chosen
        entry = entries[chosen % len(entries)]
        touched[size].item = entry.item
        touched[size].name = entry.name
        touched[size].time = entry.time
        size += 1
    return touched[:size]
