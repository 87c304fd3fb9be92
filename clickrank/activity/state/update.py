"""The state, and the kernel that adds events to it.

They are kept in a binary heap, the earliest first.
"""

from typing import NamedTuple

import numpy as np

from clickrank.activity.state.counters import Counters, assign_rows, count
from clickrank.activity.state.packed import Struct, find
from clickrank.activity.state.visitors import Visitors, add_context, is_known, remember
from clickrank.util.kernels import kernel, subroutine

COUNTED, WAITING = range(2)


@subroutine
def push(heap: np.ndarray, size: int, event: Struct) -> None:
    """The heap must have room. It then has `size + 1` events."""
    place = size
    while place and heap[(place - 1) // 2].time > event.time:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = event


@subroutine
def pop(heap: np.ndarray, size: int) -> None:
    """Moves the earliest event to `heap[size - 1]`, which is then just past the heap's end."""
    last = heap[size - 1 : size].copy()[0]
    heap[size - 1] = heap[0]
    place = 0
    while 2 * place + 1 < size - 1:
        child = 2 * place + 1
        if child + 1 < size - 1 and heap[child + 1].time < heap[child].time:
            child += 1
        if heap[child].time >= last.time:
            break
        heap[place] = heap[child]
        place = child
    if size > 1:
        heap[place] = last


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
