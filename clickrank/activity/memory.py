"""A bundle's history as a state, together with the events that a caller passes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from clickrank.activity.events import SHOWN, Events
from clickrank.activity.features import ActivityFeatures, Touches
from clickrank.activity.spec import History
from clickrank.activity.state.excerpt import remembered
from clickrank.activity.state.handle import NO_IDS, ActivityState
from clickrank.activity.state.inputs import candidates_of, recipe_of, searches_in, with_items
from clickrank.activity.state.packed import (
    EVENT,
    LIST,
    SEARCH,
    SESSION,
    USER,
    Candidates,
    by_time,
    pack,
)
from clickrank.activity.state.read import Recipe
from clickrank.catalog.cells import BatchCells, Cells
from encoders.columns.batch import Batch
from encoders.columns.sums import look_up

NO_EVENTS = np.zeros(0, EVENT)
ItemCells = Callable[[np.ndarray, float], Cells | None]
"""From items' keys and a time, their attributes; or None if those of the bundle's catalog hold."""


class BundleMemory:
    """What a model remembers of its training log. Safe in any thread."""

    def __init__(self, features: ActivityFeatures, history: History):
        self.features = features
        self.history = history
        self.recipe = recipe_of(features)

    def read(self, cells: Cells) -> np.ndarray:
        return self._alone.read(cells)

    def with_events(self, events: Events | None, items: ItemCells | None = None) -> "RequestEvents":
        """The events must be distinct. One that the history has too counts once."""
        if events is None:
            return RequestEvents(self, NO_EVENTS, items) if items else self._alone
        return RequestEvents(self, pack(events, self.features.spec, self.history.start), items)

    def warm_up(self) -> None:
        """Compiles the kernels that read a state."""
        state = ActivityState.empty(self.features.spec)
        candidates, _ = candidates_of(self.features, blank_cells(self.history.end))
        out = np.empty((len(self.features.names), 1), np.float32)
        state.read(self.recipe, candidates, out)
        events = np.zeros(1, EVENT)
        state.unseen(events, self.history.ids)
        read_with(state, self.recipe, events, candidates, out)
        touches_with(state, events, candidates.lists)

    def state_at_start(self, n_changes: int = 0) -> ActivityState:
        """Of the counters alone."""
        state = ActivityState.empty(self.features.spec, n_changes)
        state.set_counters(self.history.counters)
        return state

    def events(self) -> np.ndarray:
        """The history's single events, sorted by time, with each search's together."""
        events = self.history.events
        events = events.take(np.lexsort([events["search"], events["time"]]))
        return pack(events, self.features.spec, self.history.start)

    @cached_property
    def at_end(self) -> ActivityState:
        events = self.events()
        state = self.state_at_start()
        state.add(events[: events["time"].searchsorted(self.history.end, "right")])
        return state

    @cached_property
    def after_end(self) -> np.ndarray:
        """The events whose time training found implausible."""
        events = self.history.events
        return pack(events.take(events["time"] > self.history.end), self.features.spec)

    @cached_property
    def _alone(self) -> "RequestEvents":
        return RequestEvents(self, NO_EVENTS)


@dataclass(frozen=True)
class RequestEvents:
    """A bundle's memory with further events, which it does not keep."""

    bundle: BundleMemory
    passed: np.ndarray
    items: ItemCells | None = None

    def read(self, cells: Cells) -> np.ndarray:
        bundle = self.bundle
        candidates, order = candidates_of(bundle.features, cells)
        out = np.empty((len(bundle.features.names), cells.n_rows), np.float32)
        recipe = self._recipe(cells)
        lists = candidates.lists
        cutoffs = lists["time"] - bundle.recipe.delay
        if (is_later := cutoffs > bundle.history.end).all():
            self._read_later(recipe, candidates, out)
        else:
            is_earlier = cutoffs <= bundle.history.start
            for read, chosen in [
                (self._read_earlier, is_earlier),
                (self._read_within, ~is_earlier & ~is_later),
                (self._read_later, is_later),
            ]:
                if chosen.any():
                    read(recipe, candidates._replace(lists=lists[chosen]), out)
        return out if order is None else out.take(order.argsort(), axis=1)

    def touches(self, cells: Cells) -> Touches:
        bundle = self.bundle
        lists = searches_in(bundle.features, cells)
        if (lists["time"] - bundle.recipe.delay > bundle.history.end).all():
            return touches_with(bundle.at_end, self._since_end, lists)
        events = by_time(touches_of_visitors(self._since_start, lists))
        return ActivityState.empty(bundle.features.spec).replay_touches(events, lists)

    def latest_items(self, n_touches: int) -> np.ndarray:
        passed = by_time(self.passed[self.passed["kind"] != SHOWN])["item"]
        return np.append(self.bundle.at_end.latest_items(n_touches), passed)[-n_touches:]

    def _recipe(self, cells: Cells) -> Recipe:
        """With the changes to the items that the visitors have touched."""
        recipe, features = self.bundle.recipe, self.bundle.features
        if not self.items or len(features.spec.attributes) <= len(features.spec.logged):
            return recipe
        keys = np.unique(self.touches(cells).entries["item"])
        of_touched = self.items(keys, float(cells.times.max())) if len(keys) else None
        return with_items(recipe, features, keys, of_touched) if of_touched else recipe

    def _read_later(self, recipe: Recipe, candidates: Candidates, out: np.ndarray) -> None:
        read_with(self.bundle.at_end, recipe, self._since_end, candidates, out)

    def _read_within(self, recipe: Recipe, candidates: Candidates, out: np.ndarray) -> None:
        events = _about(self._since_start, candidates)
        self.bundle.state_at_start().replay(recipe, events, candidates, out)

    def _read_earlier(self, recipe: Recipe, candidates: Candidates, out: np.ndarray) -> None:
        """The stored counters hold events from after these searches, so they are of no use."""
        events = _about(self.passed, candidates)
        events["is_summed"] = False
        state = ActivityState.empty(self.bundle.features.spec)
        state.replay(recipe, events, candidates, out)

    @cached_property
    def _unseen(self) -> np.ndarray:
        if not len(self.passed):
            return self.passed
        return self.bundle.at_end.unseen(self.passed, self.bundle.history.ids)

    @cached_property
    def _since_start(self) -> np.ndarray:
        return np.concatenate([self.bundle.events(), self._unseen], dtype=EVENT)

    @cached_property
    def _since_end(self) -> np.ndarray:
        return np.concatenate([self.bundle.after_end, self._unseen], dtype=EVENT)


def read_with(
    state: ActivityState,
    recipe: Recipe,
    events: np.ndarray,
    candidates: Candidates,
    out: np.ndarray,
) -> None:
    """Reads the state as if it had these further events too, and leaves it as it is."""
    if not len(events):
        return state.read(recipe, candidates, out)
    visitors = _with_their_sessions(candidates.lists, events)
    known = remembered(state.arrays, visitors, recipe.delay)
    touched = known["item"][known["kind"] != SHOWN]
    events = _about(events, candidates, touched)
    touched = np.append(touched, touches_of_visitors(events, candidates.lists)["item"])
    excerpt = state.excerpt(candidates, np.unique(touched), recipe.delay)
    events = np.concatenate([known, events], dtype=EVENT)
    return excerpt.replay(recipe, by_time(events), candidates, out)


def touches_with(state: ActivityState, events: np.ndarray, lists: np.ndarray) -> Touches:
    """As `read_with`, for the visitors' touches."""
    if not len(events):
        return state.touches(lists)
    visitors = _with_their_sessions(lists, events)
    delay = float(state.spec.settings.delay_seconds)
    known = remembered(state.arrays, visitors, delay, state.spec.touch_window)
    events = touches_of_visitors(np.concatenate([known, events], dtype=EVENT), lists)
    return ActivityState.empty(state.spec).replay_touches(by_time(events), lists)


def touches_of_visitors(events: np.ndarray, lists: np.ndarray) -> np.ndarray:
    return events[_is_of_visitors(events, lists) & (events["kind"] != SHOWN)]


def _is_of_visitors(events: np.ndarray, lists: np.ndarray) -> np.ndarray:
    visitors = _with_their_sessions(lists, events)
    found = np.zeros(len(events), bool)
    for scope in (SESSION, USER):
        owners = visitors["owners"][:, scope]
        found |= pd.Index(events["owners"][:, scope]).isin(owners[owners != 0])
    return found


def _about(events: np.ndarray, candidates: Candidates, touched: np.ndarray = NO_IDS) -> np.ndarray:
    """A copy of the events that the candidates may see, sorted by time.

    `touched` are further items that their visitors have touched.
    """
    lists = candidates.lists
    is_wanted = _is_of_visitors(events, lists)
    is_touch = events["kind"] != SHOWN
    items = pd.Index(events["item"])
    is_wanted |= is_touch & items.isin(np.append(touched, events["item"][is_wanted & is_touch]))
    is_wanted |= items.isin(candidates.items)
    events = events[is_wanted & (events["time"] < lists["time"].max())]
    _postpone_own_events(events, lists)
    return by_time(events)


def _with_their_sessions(lists: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The searches, and one for each session in which the events have one of their users.

    A user may have been anonymous earlier in that session.
    """
    owners = events["owners"]
    users = lists["owners"][:, USER]
    logins = events[pd.Index(owners[:, USER]).isin(users[users != 0]) & (owners[:, SESSION] != 0)]
    ids = np.unique(logins["owners"][:, SESSION])
    sessions = np.zeros(len(ids), LIST)
    sessions["time"] = lists["time"].max()
    sessions["owners"][:, SESSION] = ids
    return np.concatenate([lists, sessions], dtype=LIST)


def _postpone_own_events(events: np.ndarray, lists: np.ndarray) -> None:
    """Dates a search's own events no earlier than it, so that its counters never hold them."""
    ids, firsts = np.unique(lists["owners"][:, SEARCH], return_index=True)
    searches = events["owners"][:, SEARCH]
    own = look_up(ids, firsts, searches, -1)
    is_early = (own >= 0) & (searches != 0) & (events["time"] < lists["time"][own])
    for scope in (SESSION, USER):  # or it was an earlier search with the same id
        theirs = events["owners"][:, scope]
        ours = lists["owners"][own, scope]
        is_early &= (theirs == ours) | (theirs == 0) | (ours == 0)
    events["time"][is_early] = lists["time"][own[is_early]]


def blank_cells(time: float) -> Cells:
    """One candidate without any value."""
    return BatchCells(Batch({}, 1, times=np.array([time])))
