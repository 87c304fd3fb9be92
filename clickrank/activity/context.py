"""A click often names only its search. The search's impressions say whose it was, and for what."""

from collections.abc import Sequence

import numpy as np

from clickrank.activity.events import NO_KEY, SHOWN, Arrays, Events
from clickrank.util.groups import run_starts
from encoders.columns.timeline import span_before

CONTEXT = ("user", "session", "query")


def searches_of(events: Events) -> Arrays:
    """The time and context of each search, from its impressions. One may come more than once."""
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
    searches = searches.take(np.lexsort([searches["time"], searches["search"]]))
    table = {"keys": searches["search"], "times": searches["time"]}
    start, end = span_before(table, ids, np.nextafter(events["time"][rows], np.inf))
    # Another clock may stamp a click before its search.
    found = np.minimum(np.maximum(end - 1, start), searches.size - 1)
    known = searches["search"][found] == ids
    rows, found, filled = rows[known], found[known], Events(events)
    for name in CONTEXT:
        filled[name], own = events[name].copy(), events[name][rows]
        filled[name][rows] = np.where(own == NO_KEY, searches[name][found], own)
    return filled
