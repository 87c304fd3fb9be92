"""Events and candidates in the forms that the kernels take."""

from typing import Any, NamedTuple

import numpy as np

from clickrank.activity.events import VALUE, Events
from clickrank.activity.spec import Spec
from clickrank.data.cells import Members
from clickrank.util.kernels import subroutine
from clickrank.util.keys import combine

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
        ("retry", np.uint64),  # what identifies an event that came without a time, or 0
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
