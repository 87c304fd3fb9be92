"""What a state holds of some visitors, as events again; and erasing one."""

from collections.abc import Mapping

import numpy as np

from clickrank.activity.events import SHOWN, VISITED
from clickrank.activity.spec import MAX_TOUCHES, TOUCH_SECONDS
from clickrank.activity.state.neighbours import DROPPED_BITS
from clickrank.activity.state.packed import EVENT, LIST, SESSION, USER
from clickrank.activity.state.timeline import (
    FIRST,
    MAX_WALK,
    Timeline,
    earlier,
    newest,
    window,
)
from clickrank.activity.state.update import State
from clickrank.activity.state.visitors import (
    IMPRESSION_SECONDS,
    MAX_IMPRESSIONS,
)
from clickrank.util.kernels import kernel
from encoders.columns.levels import ranges
from encoders.columns.sums import look_up


def remembered(
    state: State,
    lists: np.ndarray,
    delay: float,
    touch_window: tuple[float, int] = (TOUCH_SECONDS, MAX_TOUCHES),
) -> np.ndarray:
    """The events that these searches see of their visitors, marked as summed."""
    visitors = state.visitors
    numbers = np.unique(_seen(visitors.touches, lists, delay, *touch_window))
    places = numbers % len(visitors.touches.entries)
    entries = visitors.touches.entries[places]
    touches = _events(entries, ["item", "name"], VISITED)
    touches["values"][:, : visitors.values.shape[1]] = visitors.values[places]

    numbers = np.unique(_seen(visitors.lists, lists, delay, IMPRESSION_SECONDS, MAX_IMPRESSIONS))
    entries = visitors.lists.entries[numbers % len(visitors.lists.entries)]
    shown = ranges(entries["start"], entries["size"])
    rows = visitors.shown[shown % len(visitors.shown)]
    impressions = _events(entries, ["query"], SHOWN).repeat(entries["size"])
    is_there = (shown >= visitors.shown_span[FIRST]) & (rows >= 0)
    impressions = impressions[is_there]
    impressions["item"] = state.items.keys[rows[is_there]]
    return np.concatenate([touches, impressions], dtype=EVENT)


def touched_items(state: State, lists: np.ndarray, delay: float) -> np.ndarray:
    """The keys of those that these searches see of their visitors, perhaps more than once."""
    touches = state.visitors.touches
    numbers = _seen(touches, lists, delay, TOUCH_SECONDS, MAX_TOUCHES)
    return touches.entries["item"][numbers % len(touches.entries)]


def every_visitor(state: State, time: float) -> np.ndarray:
    """A search at that time for each session and user."""
    searches = []
    for scope in (SESSION, USER):
        timelines = state.visitors.touches, state.visitors.lists
        owners = np.unique(np.concatenate([t.entries["owners"][:, scope] for t in timelines]))
        lists = np.zeros(len(owners), LIST)
        lists["time"] = time
        lists["owners"][:, scope] = owners
        searches.append(lists)
    return np.concatenate(searches, dtype=LIST)


def _events(entries: np.ndarray, names: list[str], kind: int) -> np.ndarray:
    events = np.zeros(len(entries), EVENT)
    for name in ("time", "owners", *names):
        events[name] = entries[name]
    events["kind"] = kind
    events["is_summed"] = True
    return events


@kernel
def _seen(
    timeline: Timeline, lists: np.ndarray, delay: float, seconds: float, events: int
) -> np.ndarray:
    """The numbers of entries, of which some may come more than once."""
    numbers = np.empty(MAX_WALK, np.int64)
    size = 0
    for search in lists:
        for scope in (SESSION, USER):
            if size + MAX_WALK > len(numbers):
                numbers = np.concatenate((numbers, numbers))
            cutoff = search.time - delay
            size += window(timeline, scope, search, cutoff, seconds, events, numbers[size:])
    return numbers[:size]


def erase(state: State, until: Mapping[int, float], scope: int = USER) -> None:
    """Forgets whose each user's events were, up to a time each. The items keep their counts.

    So it does for what their sessions did without a user. The entries stay as blanks, since other
    owners' chains lead through them.
    """
    owners = np.array(sorted(until), np.uint64)
    ends = np.array([until[owner] for owner in owners.tolist()], float)

    def is_theirs(rows: np.ndarray) -> np.ndarray:
        is_early = rows["time"] <= look_up(owners, ends, rows["owners"][:, scope], -np.inf)
        return is_early & (rows["owners"][:, USER] == 0) if scope == SESSION else is_early

    sessions: dict[int, float] = {}
    gone = owners
    for timeline in (state.visitors.lists, state.visitors.touches):
        places = _chains(timeline, scope, owners)
        entries = timeline.entries[places]
        is_erased = is_theirs(entries)
        for ids in np.unique(entries["owners"][is_erased][:, [SESSION, scope]], axis=0).tolist():
            sessions[ids[0]] = until[ids[1]]
        timeline.entries["size"][places[is_erased]] = 0
        timeline.entries["owners"][places[is_erased]] = 0
        # Who has touched something since is rightly in the items' samples.
        gone = np.setdiff1d(owners, entries["owners"][~is_erased, scope])
    for events in (state.changes, state.waiting) if until else ():
        events["owners"][is_theirs(events)] = 0
    items = state.items
    for rows in (items.rows[: items.size], items.before_change) if len(gone) else ():
        for visitors in rows[:, items.first_sampled :].T:
            visitors[np.isin(visitors, gone >> DROPPED_BITS)] = 0
    sessions.pop(0, None)
    if scope == USER and sessions:
        erase(state, sessions, SESSION)


def last_seen(state: State, user: int) -> float:
    """The time of the user's latest event, or 0."""
    timelines = state.visitors.lists, state.visitors.touches
    owners = np.array([user], np.uint64)
    return max(float(t.entries["time"][_chains(t, USER, owners)].max(initial=0)) for t in timelines)


@kernel
def _chains(timeline: Timeline, scope: int, owners: np.ndarray) -> np.ndarray:
    """The places of all entries of these owners."""
    places = np.empty(MAX_WALK, np.int64)
    size = 0
    for owner in owners:
        number = newest(timeline, scope, owner)
        while number >= 0:
            if size == len(places):
                places = np.concatenate((places, places))
            places[size] = number % len(timeline.entries)
            number = earlier(timeline.entries[places[size]], number, scope, timeline.span[FIRST])
            size += 1
    return places[:size]


@kernel
def last_touches(touches: Timeline, owners: np.ndarray) -> tuple[np.uint64, np.uint64]:
    """What tells a session's newest touch from its others, and a user's. 0 without one."""
    orders = np.zeros(2, np.uint64)
    for scope in (SESSION, USER):
        number = newest(touches, scope, owners[scope]) if owners[scope] else -1
        if number >= 0:
            touch = touches.entries[number % len(touches.entries)]
            orders[scope] = touch.order if touch.size else ~touch.order  # erasing is a change too
    return orders[SESSION], orders[USER]
