"""The state, and the kernel that adds events to it."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.state.counters import Counters, assign_rows, count
from clickrank.activity.state.index import find
from clickrank.activity.state.visitors import Visitors, add_context, is_known, remember
from clickrank.activity.state.waiting import pop, push
from clickrank.util.kernels import kernel, subroutine

COUNTED, WAITING = range(2)


class State(NamedTuple):
    items: Counters
    query_items: Counters
    visitors: Visitors
    changes: np.ndarray
    """A ring of the events that were counted last. It is empty where events come in order."""
    waiting: np.ndarray
    sizes: np.ndarray
    """How many events were counted so far, and how many are waiting."""


@kernel
def update(
    state: State, events: np.ndarray, until: float, now: float, stored: np.ndarray, is_live: bool
) -> int:
    """Adds events, for which there must be room. Returns how many were new.

    The counters take the events up to `until`, and later ones wait. See `remember` for `is_live`.
    """
    rows = assign_rows(state.items, events)
    is_new = remember(state.visitors, events, rows, stored, is_live)
    assign_rows(state.query_items, events)  # only now do all touches have their query

    n_waiting = state.sizes[WAITING]
    while state.sizes[WAITING] and state.waiting[0].time <= until:
        pop(state.waiting, state.sizes[WAITING])
        state.sizes[WAITING] -= 1
    _count(state, state.waiting[state.sizes[WAITING] : n_waiting], now)

    due = np.empty_like(events)
    n_due = 0
    n_new = 0
    for number, event in enumerate(events):
        n_new += is_new[number]
        if not is_new[number] or event.is_summed:
            continue
        if event.time <= until:
            due[n_due] = event
            n_due += 1
        else:
            push(state.waiting, state.sizes[WAITING], event)
            state.sizes[WAITING] += 1
    _count(state, due[:n_due], now)
    return n_new


@subroutine
def _count(state: State, events: np.ndarray, now: float) -> None:
    first = state.sizes[COUNTED]
    count(state.items, events, first, now)
    count(state.query_items, events, first, now)
    for number in range(max(len(events) - len(state.changes), 0), len(events)):
        state.changes[(first + number) % len(state.changes)] = events[number]
    state.sizes[COUNTED] += len(events)


@kernel
def find_unseen(state: State, events: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Which events `update` would take for new. They get their context, and the state nothing."""
    is_new = np.empty(len(events), np.bool_)
    for number, event in enumerate(events):
        add_context(state.visitors.lists, event)
        row = find(state.items.row_of, event.item)
        is_new[number] = not is_known(state.visitors, event, row, stored)
    return is_new
