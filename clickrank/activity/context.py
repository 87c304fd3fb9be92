"""A click often names only its search. The search's showings say whose it was, and for what."""

from collections.abc import Sequence

import numpy as np

from clickrank.activity.events import NO_KEY, SHOWN, Arrays, Candidates, Events
from clickrank.activity.index import TimeIndex
from clickrank.util.groups import run_starts
from encoders.columns.tally import look_up

CONTEXT = ("user", "session", "query")


def searches_of(events: Events) -> Arrays:
    """The time and context of each search, from its showings. A search may come more than once."""
    shown = np.flatnonzero((events["kind"] == SHOWN) & (events["search"] != NO_KEY))
    firsts = shown[run_starts(events["search"][shown], events["time"][shown])]
    return Arrays({name: events[name][firsts] for name in ("search", "time", *CONTEXT)})


def lacks_context(events: Events, names: Sequence[str] = CONTEXT) -> np.ndarray:
    """Which events are touches in a search that lack one of these keys."""
    lacks = np.any([np.zeros(events.size, bool), *(events[n] == NO_KEY for n in names)], axis=0)
    return lacks & (events["kind"] != SHOWN) & (events["search"] != NO_KEY)


def with_context(events: Events, searches: Arrays) -> Events:
    """Fills what a touch lacks from its search; of a reused id, from the latest earlier one."""
    rows = np.flatnonzero(lacks_context(events))
    if not len(rows) or not searches.size:
        return events
    ids = events["search"][rows]
    index = TimeIndex(searches["search"], searches["time"], ids)
    end = index.before(np.nextafter(events["time"][rows], np.inf))
    found = index.order[np.maximum(end - 1, 0)]
    # Another clock may stamp a click before its search.
    found = np.where(searches["search"][found] == ids, found, index.order.take(end, mode="clip"))
    known = searches["search"][found] == ids
    rows, found, filled = rows[known], found[known], Events(events)
    for name in CONTEXT:
        filled[name], own = events[name].copy(), events[name][rows]
        filled[name][rows] = np.where(own == NO_KEY, searches[name][found], own)
    return filled


def not_before_their_search(events: Events, rows: Candidates) -> Events:
    """Dates a candidate search's own events no earlier than it, so that it never sees them."""
    if not events.size or not rows["search"].any():  # no candidate names its search
        return events
    ids, firsts = np.unique(rows["search"], return_index=True)
    own = look_up(ids, firsts, events["search"], -1)
    early = (own >= 0) & (events["search"] != NO_KEY) & (events["time"] < rows["time"][own])
    for name in ("user", "session"):  # or it was an earlier search with the same id
        theirs, ours = events[name], rows[name][own]
        early &= (theirs == ours) | (theirs == NO_KEY) | (ours == NO_KEY)
    if not early.any():
        return events
    return Events(events | {"time": np.where(early, rows["time"][own], events["time"])})
