"""A state as Python code uses it."""

import math
from collections.abc import Mapping

import numpy as np

from clickrank.activity.events import Arrays
from clickrank.activity.features import Touches
from clickrank.activity.spec import COUNTS, Spec
from clickrank.activity.state.counters import FIRST, LAST, Counters
from clickrank.activity.state.packed import EVENT, Candidates, new_index
from clickrank.activity.state.read import Recipe, read, read_counters, replay
from clickrank.activity.state.room import Bounds, with_room
from clickrank.activity.state.timeline import Timeline
from clickrank.activity.state.update import State, find_unseen, update
from clickrank.activity.state.visitors import SHOWN_LIST, TOUCH, Visitors, recent_touches
from clickrank.config.durations import seconds_of
from encoders.columns.hashing import combine

NO_IDS = np.zeros(0, np.uint64)
_UNBOUNDED = Bounds()
_LIVE_ROOM = 16_384  # events, so that few requests have to make room


class ActivityState:
    """It grows as events come. Several threads may read it, but not while one updates it."""

    def __init__(self, spec: Spec, arrays: State, bounds: Bounds = _UNBOUNDED):
        self.spec = spec
        self.arrays = arrays
        self.bounds = bounds
        self._room = 0

    @classmethod
    def empty(cls, spec: Spec, n_changes: int = 0) -> "ActivityState":
        """The latest `n_changes` events can be undone for a search that comes late."""

        def timeline(entry: np.dtype) -> Timeline:
            return Timeline(np.zeros(1, entry), np.zeros(2, np.int64), new_index(0))

        def counters(scope: str) -> Counters:
            lives = list(map(seconds_of, spec.half_lives(scope)))
            return Counters.empty(
                scope == "query_item", lives, n_changes, spec.sampled_visitors * (scope == "item")
            )

        visitors = Visitors(
            touches=timeline(TOUCH),
            values=np.zeros((1, len(spec.logged)), np.uint64),
            touch_ids=new_index(0),
            lists=timeline(SHOWN_LIST),
            shown=np.full(1, -1, np.int32),
            shown_span=np.zeros(2, np.int64),
            adopts_sessions=spec.adopts_sessions,
        )
        changes = np.zeros(n_changes, EVENT)
        waiting = np.zeros(0, EVENT)
        sizes = np.zeros(2, np.int64)
        arrays = State(counters("item"), counters("query_item"), visitors, changes, waiting, sizes)
        return cls(spec, arrays)

    def add(self, events: np.ndarray, until: float = math.inf) -> None:
        """Distinct events with their context, sorted by time. Those after `until` wait."""
        self._reserve(len(events), None)
        update(self.arrays, events, until, math.inf, NO_IDS, False)

    def add_live(
        self, events: np.ndarray, until: float, now: float, present: float, stored: np.ndarray
    ) -> int:
        """Events as callers send them. Returns how many were new. See `update`.

        What is too old for a search at the `present` may be forgotten, if that is known.
        """
        self._reserve(len(events), present if math.isfinite(present) else None, _LIVE_ROOM)
        return update(self.arrays, events, until, now, stored, True)

    def unseen(self, events: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """Those that are neither here nor among the stored ids, with their context."""
        events = events.copy()
        return events[find_unseen(self.arrays, events, stored)]

    def read(self, recipe: Recipe, candidates: Candidates, out: np.ndarray) -> None:
        read(self.arrays, recipe, candidates, candidates.lists, out)

    def replay(
        self, recipe: Recipe, events: np.ndarray, candidates: Candidates, out: np.ndarray
    ) -> None:
        """Adds events as `add` takes them, and reads each list as of its own time."""
        lists = candidates.lists.take(candidates.lists["time"].argsort(kind="stable"))
        times = [*events["time"][:1], *(lists["time"][:1] - recipe.delay)]
        self._reserve(len(events), min(times, default=None))
        replay(self.arrays, recipe, events, candidates, lists, out)

    def touches(self, lists: np.ndarray) -> Touches:
        delay = float(self.spec.settings.delay_seconds)
        timeline = self.arrays.visitors.touches
        reach = delay, *self.spec.touch_window
        return Touches.of([recent_touches(timeline, lists, n, *reach) for n in range(len(lists))])

    def replay_touches(self, events: np.ndarray, lists: np.ndarray) -> Touches:
        """As `replay`, for `touches`."""
        order = lists["time"].argsort(kind="stable")
        delay = float(self.spec.settings.delay_seconds)
        ends = events["time"].searchsorted(lists["time"][order] - delay)
        self._reserve(len(events), None)
        timeline = self.arrays.visitors.touches
        per_list = [np.zeros(0)] * len(lists)
        start = 0
        for number, end in zip(order.tolist(), ends.tolist(), strict=True):
            if end > start:
                update(self.arrays, events[start:end], math.inf, math.inf, NO_IDS, False)
            per_list[number] = recent_touches(
                timeline, lists, number, delay, *self.spec.touch_window
            )
            start = end
        return Touches.of(per_list)

    def latest_items(self, n_touches: int) -> np.ndarray:
        """The keys of the items of the touches that arrived last."""
        entries, (first, end), _ = self.arrays.visitors.touches
        return entries["item"][np.arange(max(first, end - n_touches), end) % len(entries)]

    def excerpt(self, candidates: Candidates, others: np.ndarray, delay: float) -> "ActivityState":
        """A state of the counters of the candidates and of other items, as of the earliest list."""
        items = np.append(candidates.items, others)
        queries = np.append(candidates.queries, np.zeros(len(others), np.uint64))
        candidates = candidates._replace(items=items, queries=queries)
        lists = candidates.lists
        everything = lists[[lists["time"].argmin()]]
        everything["start"] = 0
        everything["end"] = len(candidates.items)
        cutoff = everything["time"][0] - delay

        def part(counters: Counters, empty: Counters, keys: np.ndarray) -> Counters:
            rows = read_counters(self.arrays, counters, candidates, everything[0], cutoff)
            counted = np.flatnonzero(np.isfinite(rows[:, LAST]))
            keys, firsts = np.unique(keys[counted], return_index=True)
            return empty.holding(keys, rows[counted[firsts]], len(keys))

        excerpt = self.empty(self.spec)
        pairs = combine(candidates.queries, candidates.items)
        excerpt.arrays = excerpt.arrays._replace(
            items=part(self.arrays.items, excerpt.arrays.items, candidates.items),
            query_items=part(self.arrays.query_items, excerpt.arrays.query_items, pairs),
        )
        return excerpt

    def set_counters(self, tables: Mapping[str, Arrays]) -> None:
        """Of an empty state, from the tables that a bundle keeps."""
        for scope, table in tables.items():
            rows = np.column_stack([table[name] for name in self._columns(scope)])
            counters = self._counters(scope).holding(table["key"], rows, table.size)
            if scope == "item":
                self.arrays = self.arrays._replace(items=counters)
            else:
                self.arrays = self.arrays._replace(query_items=counters)

    def counter_table(self, scope: str) -> Arrays:
        """As a bundle keeps it, in the order of the keys."""
        counters = self._counters(scope)
        rows = np.flatnonzero(np.isfinite(counters.rows[: counters.size, FIRST]))
        rows = rows[counters.keys[rows].argsort()]
        columns = zip(self._columns(scope), counters.rows[rows].T, strict=True)
        return Arrays({"key": counters.keys[rows], **dict(columns)})

    def _counters(self, scope: str) -> Counters:
        return self.arrays.items if scope == "item" else self.arrays.query_items

    def _columns(self, scope: str) -> list[str]:
        sums = [f"{count}_{life}" for life in self.spec.half_lives(scope) for count in COUNTS]
        sampled = range(self.spec.sampled_visitors * (scope == "item"))
        return ["first", "time", *sums, *(f"visitor_{number}" for number in sampled)]

    def _reserve(self, n_events: int, present: float | None, at_least: int = 1) -> None:
        if self._room < n_events:
            self._room = max(n_events, at_least)
            self.arrays = with_room(self.arrays, self._room, present, self.bounds)
        self._room -= n_events
