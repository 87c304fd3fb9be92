"""Exponentially decayed counts of events, per item and per query and item."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.events import SHOWN
from clickrank.activity.state.neighbours import sample
from clickrank.activity.state.packed import SESSION, USER, Struct, find, index_of, is_own, put
from clickrank.config.durations import DAY
from clickrank.util.kernels import subroutine
from clickrank.util.keys import combine

FIRST, LAST, SUMS = range(3)
"""A counter holds the times of its first and last events. Then come, for each half-life, the sums
of each kind of event as of the last. The rest, if any, is a sample of the item's visitors."""
KINDS = 3


class Counters(NamedTuple):
    is_per_query: bool
    half_lives: np.ndarray
    """In seconds."""
    row_of: np.ndarray
    """An index from a key to its row."""
    keys: np.ndarray
    rows: np.ndarray
    newest_change: np.ndarray
    """Per row, the number of the last event that was added, or -1."""
    before_change: np.ndarray
    """For each of the latest events, its counter before it, so that a late search can undo it."""
    earlier_change: np.ndarray
    """For each of them, the number of the event that changed that counter before."""

    @classmethod
    def empty(
        cls, is_per_query: bool, half_lives: list[float], n_changes: int, n_sampled: int
    ) -> "Counters":
        width = SUMS + KINDS * len(half_lives) + n_sampled
        keys = np.zeros(0, np.uint64)
        return cls(
            is_per_query,
            np.array(half_lives, float),
            index_of(keys, 0),
            keys,
            np.zeros((0, width)),
            np.zeros(0, np.int64),
            np.zeros((n_changes, width)),
            np.zeros(n_changes, np.int64),
        )

    @property
    def size(self) -> int:
        return int(self.row_of[-1]["value"])

    @property
    def first_sampled(self) -> int:
        """The column at which the sample of visitors starts."""
        return SUMS + KINDS * len(self.half_lives)

    def holding(
        self, keys: np.ndarray, rows: np.ndarray, capacity: int, changes: np.ndarray | int = -1
    ) -> "Counters":
        """With these counters, under distinct keys, in place of its own."""
        size = len(keys)
        other = self._replace(
            keys=np.zeros(capacity, np.uint64),
            rows=np.zeros((capacity, self.rows.shape[1])),
            newest_change=np.zeros(capacity, np.int64),
        )
        other.keys[:size] = keys
        other.rows[:size] = rows
        other.newest_change[:size] = changes
        return other._replace(row_of=index_of(other.keys[:size], capacity))

    def keeping(self, rows: np.ndarray | slice, capacity: int) -> "Counters":
        return self.holding(self.keys[rows], self.rows[rows], capacity, self.newest_change[rows])


@subroutine
def counter_key(is_per_query: bool, query: np.uint64, item: np.uint64) -> np.uint64:
    """0 where there is no counter."""
    if not is_per_query:
        return item
    return combine(query, item) if query else np.uint64(0)


@subroutine
def assign_rows(counters: Counters, events: np.ndarray) -> np.ndarray:
    """Each event's row, or -1. A new key gets an empty counter."""
    assigned = np.full(len(events), -1)
    for number, event in enumerate(events):
        key = counter_key(counters.is_per_query, event.query, event.item)
        if not key:
            continue
        row = find(counters.row_of, key)
        if row < 0:
            row = counters.row_of[-1].value
            put(counters.row_of, key, row)
            counters.keys[row] = key
            counters.newest_change[row] = -1
            clear(counters.rows, row)
        assigned[number] = row
    return assigned


@subroutine
def count(counters: Counters, events: np.ndarray, first_change: int, now: float) -> None:
    """Adds events whose keys have rows. `first_change` is the number of the first of them."""
    rows = counters.rows
    n_changes = len(counters.earlier_change)
    for number, event in enumerate(events):
        row = find(counters.row_of, counter_key(counters.is_per_query, event.query, event.item))
        if row < 0:
            continue
        if n_changes:
            change = first_change + number
            copy(rows, row, counters.before_change, change % n_changes)
            counters.earlier_change[change % n_changes] = counters.newest_change[row]
            counters.newest_change[row] = change
        if rows[row, LAST] > now + DAY:  # left by a wrong clock, it would hide every real event
            clear(rows, row)
        add(rows, row, event, counters.half_lives)


@subroutine
def add(rows: np.ndarray, row: int, event: Struct, half_lives: np.ndarray) -> None:
    """Events may come in any order."""
    weight = np.float64(event.looks) if event.kind == SHOWN else 1.0
    elapsed = event.time - rows[row, LAST]
    for life, half_life in enumerate(half_lives):
        sums = SUMS + KINDS * life
        decay = np.exp2(abs(elapsed) / -half_life)
        if elapsed > 0:
            for kind in range(KINDS):
                rows[row, sums + kind] *= decay
            rows[row, sums + event.kind] += weight
        else:
            rows[row, sums + event.kind] += weight * decay
    rows[row, FIRST] = min(rows[row, FIRST], event.time)
    rows[row, LAST] = max(rows[row, LAST], event.time)
    first_sampled = SUMS + KINDS * len(half_lives)
    if event.kind != SHOWN and first_sampled < rows.shape[1]:
        sample(rows[row, first_sampled:], event.owners[USER] or event.owners[SESSION])


@subroutine
def counters_before(
    counters: Counters,
    changes: np.ndarray,
    n_counted: int,
    keys: np.ndarray,
    search: Struct,
    cutoff: float,
    undo_from: float,
) -> np.ndarray:
    """A counter for each key, of its events before the cutoff that are not the search's own.

    `changes` holds the latest events, of `n_counted` so far. Those from `undo_from` on are undone,
    and added again if they count. A counter that cannot be undone far enough starts from nothing.
    """
    sums = np.empty((len(keys), counters.rows.shape[1]))
    oldest = max(n_counted - len(changes), 0)
    for place, key in enumerate(keys):
        row = find(counters.row_of, key)
        if row < 0:
            clear(sums, place)
            continue
        copy(counters.rows, row, sums, place)
        newest = change = counters.newest_change[row]
        while sums[place, LAST] >= undo_from and change >= oldest:
            copy(counters.before_change, change % len(changes), sums, place)
            change = counters.earlier_change[change % len(changes)]
        if sums[place, LAST] >= cutoff:
            clear(sums, place)
        while newest != change:
            event = changes[newest % len(changes)]
            if event.time < cutoff and not is_own(event, search):
                add(sums, place, event, counters.half_lives)
            newest = counters.earlier_change[newest % len(changes)]
    return sums


@subroutine
def clear(rows: np.ndarray, row: int) -> None:
    rows[row, FIRST] = np.inf
    rows[row, LAST] = -np.inf
    for column in range(SUMS, rows.shape[1]):
        rows[row, column] = 0


@subroutine
def copy(source: np.ndarray, source_row: int, target: np.ndarray, target_row: int) -> None:
    for column in range(source.shape[1]):
        target[target_row, column] = source[source_row, column]
