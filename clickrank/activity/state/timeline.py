"""A ring of entries in the order of arrival, linked into a chain by time for each owner.

Entries are numbered from 0 for good, and entry n lies at `n % len(entries)`. When the ring is full
the oldest entries go, which ends their chains, so nothing needs to be freed.
"""

from typing import NamedTuple

import numpy as np

from clickrank.activity.state.packed import OWNERS, SESSION, USER, Struct, find, is_own, put
from clickrank.util.kernels import kernel, subroutine
from clickrank.util.keys import combine

FIRST, END = range(2)
MAX_WALK = 1_000
"""The most entries that one step along a chain passes, which bounds what a robot can cost."""
ENTRY = [
    ("time", np.float64),
    ("owners", np.uint64, (len(OWNERS),)),
    ("back", np.int32, (len(OWNERS),)),  # per owner, how far back its entry before is; 0 for none
    ("size", np.int32),  # how many events it stands for; 0 once it is erased
    ("order", np.uint64),  # breaks a tie in time
    ("is_adopted", np.bool_),  # whether it came without its user
]


class Timeline(NamedTuple):
    entries: np.ndarray
    span: np.ndarray
    """The numbers of the first entry that is still there, and of the next one to come."""
    newest: np.ndarray
    """An index from `chain_key` to that chain's newest entry."""


@subroutine
def chain_key(scope: int, owner: np.uint64) -> np.uint64:
    return combine(np.uint64(scope), owner)


@subroutine
def newest(timeline: Timeline, scope: int, owner: np.uint64) -> int:
    """The number of an owner's newest entry, or -1."""
    number = find(timeline.newest, chain_key(scope, owner))
    return number if number >= timeline.span[FIRST] else -1


@subroutine
def earlier(entry: Struct, number: int, scope: int, first: int) -> int:
    """The number of the entry before this one in its chain, or -1."""
    back = entry.back[scope]
    return number - back if back and number - back >= first else -1


@subroutine
def link(timeline: Timeline, number: int, scope: int) -> None:
    """Puts an entry into its owner's chain. One that is very late is left out."""
    entries = timeline.entries
    entry = entries[number % len(entries)]
    after = -1
    before = newest(timeline, scope, entry.owners[scope])
    for _ in range(MAX_WALK):
        other = entries[before % len(entries)]
        if before < 0 or (other.time, other.order) <= (entry.time, entry.order):
            entry.back[scope] = number - before if before >= 0 else 0
            if after < 0:
                put(timeline.newest, chain_key(scope, entry.owners[scope]), number)
            else:
                entries[after % len(entries)].back[scope] = after - number
            return
        after = before
        before = earlier(other, before, scope, timeline.span[FIRST])


@subroutine
def adopt(timeline: Timeline, event: Struct) -> None:
    """Gives the event's user the entries of its session since the last one that has a user."""
    entries = timeline.entries
    number = newest(timeline, SESSION, event.owners[SESSION])
    for _ in range(MAX_WALK):
        if number < 0:
            break
        entry = entries[number % len(entries)]
        if entry.size and entry.time < event.time and entry.owners[USER]:
            break
        if entry.size and entry.time < event.time:
            entry.owners[USER] = event.owners[USER]
            entry.is_adopted = True
            link(timeline, number, USER)
        number = earlier(entry, number, SESSION, timeline.span[FIRST])


@subroutine
def window(
    timeline: Timeline,
    scope: int,
    search: Struct,
    cutoff: float,
    seconds: float,
    events: int,
    numbers: np.ndarray,
) -> int:
    """Fills `numbers` with the entries that a search sees, newest first. Returns how many.

    They lie within `seconds` before the cutoff, and reach until they stand for that many `events`.
    Entries that tie with the last of those are included.
    """
    entries = timeline.entries
    number = newest(timeline, scope, search.owners[scope]) if search.owners[scope] else -1
    size = 0
    last_time = cutoff
    for _ in range(MAX_WALK):
        entry = entries[number % len(entries)]
        if number < 0 or entry.time < cutoff - seconds or (events <= 0 and entry.time < last_time):
            break
        if entry.size and entry.time < cutoff and not is_own(entry, search):
            numbers[size] = number
            size += 1
            events -= entry.size
            last_time = entry.time
        number = earlier(entry, number, scope, timeline.span[FIRST])
    return size


@subroutine
def earliest_own_time(timeline: Timeline, scope: int, search: Struct) -> float:
    """Of the entries that belong to a search."""
    entries = timeline.entries
    number = newest(timeline, scope, search.owners[scope]) if search.owners[scope] else -1
    time = np.inf
    for _ in range(MAX_WALK):
        if number < 0:
            break
        entry = entries[number % len(entries)]
        if is_own(entry, search):
            time = entry.time
        number = earlier(entry, number, scope, timeline.span[FIRST])
    return time


@kernel
def first_within(entries: np.ndarray, first: int, end: int, low: float, high: float) -> int:
    """The number of the first entry whose time lies between the two, or `end`."""
    while first < end and not low <= entries[first % len(entries)].time <= high:
        first += 1
    return first


def resized(ring: np.ndarray, first: int, end: int, capacity: int) -> np.ndarray:
    """A ring of another capacity, with the elements from `first` to `end`."""
    other = np.zeros((capacity, *ring.shape[1:]), ring.dtype)
    while first < end:
        source = first % len(ring)
        target = first % capacity
        size = min(end - first, len(ring) - source, capacity - target)
        # As bytes, since NumPy copies a structured array field by field.
        other[target : target + size].view(np.uint8)[:] = ring[source:][:size].view(np.uint8)
        first += size
    return other
