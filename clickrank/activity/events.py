"""Events and searches as plain arrays, and what only an event's search can tell of it.

`state/visitors.py` decides the same for events as they come.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config.durations import DAY
from clickrank.events.event import is_later_copy
from clickrank.util.groups import is_run_start, run_starts
from encoders.columns.hashing import combine
from encoders.columns.sums import span_before

NO_KEY = np.uint64(0)
SHOWN, CLICKED, VISITED = range(3)
"""The kinds of event: an impression, a graded event such as a click or a sale, and any other."""
OFFERED, CLAIMED, IMPLIED = range(3, 6)
"""Kinds of the service's traffic, which end as impressions or as nothing: an item that was
returned with `"impressions": "reported"`, an impression that an event reports, and one that a click
implies."""
UNNAMED, SKIPPED, UNKNOWN = -1, -2, -3
"""Why an event has no kind: it has no name, one that is skipped, or one that training never saw."""
VISITORS = ("session", "user")
VALUE = "value:"
"""Starts the name of an item attribute's column."""
CONTEXT = ("user", "session", "query")
OFFER_SECONDS = 1.0 * DAY
"""For how long after an answer its impressions can be reported."""


class Arrays(dict[str, np.ndarray]):
    """Named columns of one length."""

    @property
    def size(self) -> int:
        return len(next(iter(self.values())))

    def take(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return type(self)({name: values[rows] for name, values in self.items()})

    def without(self, names: Collection[str]) -> Self:
        return type(self)({name: values for name, values in self.items() if name not in names})

    @classmethod
    def joined(cls, parts: Iterable["Arrays"]) -> Self:
        """With the first part's columns."""
        first, *others = parts
        if not (others := [part for part in others if part.size]):
            return cls(first)
        return cls({n: np.concatenate([first[n], *(part[n] for part in others)]) for n in first})

    def to_table(self) -> pa.Table:
        return pa.table(dict(self))

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls({name: table[name].to_numpy() for name in table.column_names})


class Events(Arrays):
    """`time` in seconds; the keys `item`, `user`, `session`, `search`, `query` and `name`; `kind`;
    `looks`, the attention that an impression had; and a `value:` column per logged attribute.
    Until they are `settled`, they also have the key `retry`.
    """

    def ids(self) -> np.ndarray:
        """Two rows with the same time, item, name and visitor are one event."""
        visitor = self["user"]
        for other in ("session", "search"):
            visitor = np.where(visitor == NO_KEY, self[other], visitor)
        micros = np.round(self["time"] * 1e6).astype(np.int64).view(np.uint64)
        return combine(combine(micros + self["name"], visitor), self["item"])

    def distinct(self) -> "Events":
        """Each event once, in the same order. Which copy stays does not depend on that order."""
        ids = self.ids()
        ascending = np.sort(ids)
        repeated = ascending[~is_run_start(ascending)]
        if not len(repeated):
            return self
        tied = np.flatnonzero(pd.Index(ids).isin(repeated))
        others = [values for name, values in self.items() if name not in ("time", "item", "name")]
        tied = tied[np.lexsort([*(_missing_last(values[tied]) for values in others), ids[tied]])]
        is_kept = np.ones(self.size, bool)
        is_kept[tied] = is_run_start(ids[tied])
        return self.take(is_kept)


def _missing_last(values: np.ndarray) -> np.ndarray:
    """Sorts NO_KEY last, as NaN is."""
    return ~values if values.dtype == np.uint64 else values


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


def is_touch(events: Events) -> np.ndarray:
    return (events["kind"] == CLICKED) | (events["kind"] == VISITED)


def settled(events: Events, searches: Arrays) -> Events:
    """With their context, without their retries, and with only the kinds that are counted.

    `searches` must be those of the whole log, and `events` hold all that it has of any offer.
    """
    is_retry = is_later_copy(events["retry"], events["time"]) & is_touch(events)
    events = events.take((events["kind"] != OFFERED) & ~is_retry)
    del events["retry"]
    is_claimed = events["kind"] == CLAIMED
    is_answered = np.isin(events["search"], searches["search"])
    unanswered = searches_of(events.take(is_claimed & ~is_answered), [CLAIMED])
    events = _with_context(events, Arrays.joined([searches, unanswered]))

    offers = searches.take(searches["kind"] == OFFERED)
    told = np.flatnonzero((is_claimed | (events["kind"] == CLICKED)) & is_answered)
    offer, is_known = _latest(offers, events["search"][told], events["time"][told])
    told, offer = told[is_known], offer[is_known]
    is_in_time = events["time"][told] - offers["time"][offer] <= OFFER_SECONDS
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
    search, is_known = _latest(searches, events["search"][rows], events["time"][rows])
    rows = rows[is_known]
    filled = Events(events)
    for name in CONTEXT:
        given = events[name][rows]
        filled[name] = events[name].copy()
        filled[name][rows] = np.where(given == NO_KEY, searches[name][search[is_known]], given)
    return filled


def _latest(searches: Arrays, ids: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each id, a row of `searches`: of a reused id, the latest earlier one. And if any is."""
    if not searches.size or not len(ids):
        return np.zeros(len(ids), np.intp), np.zeros(len(ids), bool)
    order = np.lexsort([searches["time"], searches["search"]])
    table = {"keys": searches["search"][order], "times": searches["time"][order]}
    start, end = span_before(table, ids, np.nextafter(times, np.inf))
    # Another clock may stamp a click before its search.
    rows = order[np.minimum(np.maximum(end - 1, start), searches.size - 1)]
    return rows, searches["search"][rows] == ids
