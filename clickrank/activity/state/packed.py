"""The forms that the kernels take: packed events and candidates, and an index of keys."""

from typing import Any, NamedTuple

import numpy as np

from clickrank.activity.events import VALUE, Events
from clickrank.activity.spec import Spec
from clickrank.catalog.cells import Members
from clickrank.util.kernels import inner_loop, kernel, subroutine
from clickrank.util.keys import combine

SLOT = np.dtype([("key", np.uint64), ("value", np.int64)])
"""Key 0 marks a free slot. The last slot is not used, except that its value counts the keys."""
MAX_LOAD = 0.75
_HALF = np.uint64(32)
Struct = Any
"""One element of a structured array. In a kernel, its fields are attributes."""

OWNERS = ("session", "user", "search")
"""Whose an event is. A scope is an index into this."""
SESSION, USER, SEARCH = range(3)
MAX_CATEGORIES = 3
MAX_ATTRIBUTES = 5

EVENT = np.dtype(
    [
        ("time", np.float64),
        ("owners", np.uint64, (len(OWNERS),)),
        ("item", np.uint64),
        ("query", np.uint64),
        ("name", np.uint64),
        ("retry", np.uint64),  # what it shares with its copies of another time, or 0
        ("values", np.uint64, (MAX_ATTRIBUTES,)),  # a category's key, or a number's bits
        ("looks", np.float32),
        ("kind", np.int8),
        ("is_summed", np.bool_),  # whether the counters hold it already
    ],
    align=True,
)
LIST = np.dtype(
    [
        ("time", np.float64),
        ("owners", np.uint64, (len(OWNERS),)),
        ("start", np.int64),  # its first row
        ("end", np.int64),
    ]
)


@kernel
def new_index(n_keys: int) -> np.ndarray:
    return np.zeros(2 * n_keys + 2, SLOT)


@inner_loop
def find(index: np.ndarray, key: np.uint64) -> int:
    """-1 for a key that is not there."""
    slot = index[_place(index, key)]
    return slot.value if slot.key else -1


@inner_loop
def put(index: np.ndarray, key: np.uint64, value: int) -> None:
    """The index must have room."""
    slot = index[_place(index, key)]
    if key and not slot.key:
        slot.key = key
        index[-1].value += 1
    slot.value = value


@inner_loop
def _place(index: np.ndarray, key: np.uint64) -> int:
    """The key's slot, or the free one that it would get. Keys are hashes already."""
    size = len(index) - 1
    place = int(np.int64((key >> _HALF) * np.uint64(size) >> _HALF))
    while index[place].key and index[place].key != key:
        place = place + 1 if place + 1 < size else 0
    return place


def with_room(index: np.ndarray, wanted: int, lowest: int = 0) -> np.ndarray:
    """The index, or a new one without the values below `lowest` if `wanted` keys do not fit."""
    if index[-1]["value"] + wanted < MAX_LOAD * (len(index) - 1):
        return index
    return _rebuilt(index, wanted, lowest)


@kernel
def _rebuilt(index: np.ndarray, wanted: int, lowest: int) -> np.ndarray:
    kept = 0
    for slot in index:
        kept += slot.key != 0 and slot.value >= lowest
    rebuilt = new_index(kept + wanted)
    for slot in index:
        if slot.key and slot.value >= lowest:
            put(rebuilt, slot.key, slot.value)
    return rebuilt


@kernel
def index_of(keys: np.ndarray, capacity: int) -> np.ndarray:
    """From each key to the first place at which it stands."""
    index = new_index(capacity)
    for place in range(len(keys) - 1, -1, -1):
        put(index, keys[place], place)
    return index


class Attributes(NamedTuple):
    """Of candidates, or of a catalog's rows."""

    numbers: np.ndarray
    """One row per attribute that is a number."""
    categories: tuple[Members, ...]
    """Always MAX_CATEGORIES of them, so that one compiled kernel serves every model."""


class Candidates(NamedTuple):
    """Each list's rows are next to each other."""

    lists: np.ndarray
    items: np.ndarray
    queries: np.ndarray
    engine_ranks: np.ndarray
    attributes: Attributes


def pack(events: Events, spec: Spec, summed_until: float = -np.inf) -> np.ndarray:
    """The counters hold the events up to `summed_until` already."""
    packed = np.zeros(events.size, EVENT)
    for name in ("time", "item", "query", "name", "looks", "kind"):
        packed[name] = events[name]
    for scope, name in enumerate(OWNERS):
        packed["owners"][:, scope] = events[name]
    for place, name in enumerate(spec.logged):
        packed["values"][:, place] = events[VALUE + name].view(np.uint64)
    packed["is_summed"] = events["time"] <= summed_until
    return packed


def unpack(packed: np.ndarray, spec: Spec) -> Events:
    events = Events({n: packed[n] for n in ("time", "item", "query", "name", "looks", "kind")})
    for scope, name in enumerate(OWNERS):
        events[name] = packed["owners"][:, scope]
    for place, name in enumerate(spec.logged):
        is_number = spec.attributes[name] == "number"
        events[VALUE + name] = packed["values"][:, place].view(float if is_number else np.uint64)
    return events


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Of contiguous events. As bytes, since NumPy copies a structured array field by field."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(EVENT)


def by_time(events: np.ndarray) -> np.ndarray:
    """Ties keep their order."""
    return events.take(events["time"].argsort(kind="stable"))


@subroutine
def visitor_scope(event: Struct) -> int:
    """The owner that identifies an event's visitor."""
    if event.owners[USER]:
        return USER
    return SESSION if event.owners[SESSION] else SEARCH


@subroutine
def event_id(event: Struct, name: np.uint64, item: np.uint64) -> np.uint64:
    """As `Events.ids` gives it."""
    micros = np.uint64(np.int64(np.rint(event.time * 1e6)))
    return combine(combine(micros + name, event.owners[visitor_scope(event)]), item)


@subroutine
def tie_break(event: Struct, name: np.uint64, item: np.uint64, may_be_adopted: bool) -> np.uint64:
    """Orders one visitor's events of one moment. It must not change when the visitor logs in."""
    if not may_be_adopted:
        return event_id(event, name, item)
    return combine(combine(np.uint64(np.int64(np.rint(event.time * 1e6))), name), item)


@subroutine
def is_own(event: Struct, search: Struct) -> bool:
    """Whether the event is of this search, and not of another visitor's with the same id."""
    if not search.owners[SEARCH] or event.owners[SEARCH] != search.owners[SEARCH]:
        return False
    for scope in (SESSION, USER):
        theirs = event.owners[scope]
        ours = search.owners[scope]
        if theirs and ours and theirs != ours:
            return False
    return True
