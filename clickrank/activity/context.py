"""Events that only their search can explain: whose they are, and whether they were impressions.

`state/visitors.py` decides the same for events as they come.
"""

from collections.abc import Sequence

import numpy as np

from clickrank.activity.events import CLAIMED, CLICKED, NO_KEY, OFFERED, SHOWN, Arrays, Events
from clickrank.data.labels.window import DAY
from clickrank.util.groups import is_run_start, run_starts
from encoders.columns.hashing import combine
from encoders.columns.timeline import span_before

CONTEXT = ("user", "session", "query")
OFFER_SECONDS = 1.0 * DAY
"""For how long after an answer its impressions can be reported."""


def searches_of(events: Events, kinds: Sequence[int] = (SHOWN, OFFERED)) -> Arrays:
    """The time, kind and context of each search. One may come more than once."""
    shown = np.flatnonzero(np.isin(events["kind"], kinds) & (events["search"] != NO_KEY))
    firsts = shown[run_starts(events["search"][shown], events["time"][shown])]
    return Arrays({name: events[name][firsts] for name in ("search", "time", "kind", *CONTEXT)})


def lacks_context(events: Events, names: Sequence[str] = CONTEXT) -> np.ndarray:
    """Which events in a search, other than the answer's own, lack one of these keys."""
    lacks = np.any([np.zeros(events.size, bool), *(events[n] == NO_KEY for n in names)], axis=0)
    is_answer = (events["kind"] == SHOWN) | (events["kind"] == OFFERED)
    return lacks & ~is_answer & (events["search"] != NO_KEY)


def settled(events: Events, searches: Arrays) -> Events:
    """With their context, and with only the kinds that are counted.

    `searches` must be those of the whole log, and `events` hold all that it has of any offer.
    """
    events = events.take(events["kind"] != OFFERED)
    is_claimed = events["kind"] == CLAIMED
    is_answered = np.isin(events["search"], searches["search"])
    unanswered = searches_of(events.take(is_claimed & ~is_answered), [CLAIMED])
    events = _with_context(events, Arrays.joined([searches, unanswered]))

    offers = searches.take(searches["kind"] == OFFERED)
    told = np.flatnonzero((is_claimed | (events["kind"] == CLICKED)) & is_answered)
    found, is_known = _latest(offers, events["search"][told], events["time"][told])
    told, found = told[is_known], found[is_known]
    is_in_time = events["time"][told] - offers["time"][found] <= OFFER_SECONDS
    impressions = _first_of_each_item(events.take(told[is_in_time]))

    events = events.take(~(is_claimed & is_answered))
    events["kind"][events["kind"] == CLAIMED] = SHOWN
    return Events.joined([events, impressions])


def _first_of_each_item(told: Events) -> Events:
    """From reported impressions and clicks, one impression for each search and item."""
    pairs = combine(told["search"], told["item"])
    order = np.lexsort([told["kind"] == CLICKED, told["time"], pairs])
    is_new_day = np.diff(told["time"][order], prepend=-np.inf) > OFFER_SECONDS
    impressions = told.take(order[is_run_start(pairs[order]) | is_new_day])
    impressions["kind"][:] = SHOWN
    impressions["name"][:] = NO_KEY
    return impressions


def _with_context(events: Events, searches: Arrays) -> Events:
    rows = np.flatnonzero(lacks_context(events))
    found, is_known = _latest(searches, events["search"][rows], events["time"][rows])
    rows = rows[is_known]
    filled = Events(events)
    for name in CONTEXT:
        own = events[name][rows]
        filled[name] = events[name].copy()
        filled[name][rows] = np.where(own == NO_KEY, searches[name][found[is_known]], own)
    return filled


def _latest(searches: Arrays, ids: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each id, a row of `searches`: of a reused id, the latest earlier one. And if any is."""
    if not searches.size or not len(ids):
        return np.zeros(len(ids), np.intp), np.zeros(len(ids), bool)
    order = np.lexsort([searches["time"], searches["search"]])
    table = {"keys": searches["search"][order], "times": searches["time"][order]}
    start, end = span_before(table, ids, np.nextafter(times, np.inf))
    # Another clock may stamp a click before its search.
    found = order[np.minimum(np.maximum(end - 1, start), searches.size - 1)]
    return found, searches["search"][found] == ids
