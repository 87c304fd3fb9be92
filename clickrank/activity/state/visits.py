"""What a session or a user did before a search, as features of each candidate."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.spec import MAX_TOUCHES, TOUCH_SECONDS
from clickrank.activity.state.packed import Attributes, Struct, find, new_index, put, tie_break
from clickrank.activity.state.timeline import FIRST, MAX_WALK, window
from clickrank.activity.state.visitors import (
    IMPRESSION_SECONDS,
    MAX_IMPRESSIONS,
    TOUCH,
    Visitors,
)
from clickrank.catalog.cells import Members
from clickrank.util.kernels import subroutine
from encoders.columns.hashing import MISSING_KEY

_DROPPED_BITS = np.uint64(11)  # the rest of an id fits a float exactly


class Visit(NamedTuple):
    """The events that one search sees of its visitor."""

    touches: np.ndarray
    """The newest first."""
    values: np.ndarray
    touched_rows: np.ndarray
    """For each touch, the list's first row with its item, or -1."""
    shown_counts: np.ndarray
    """Per row of the list."""
    shown_times: np.ndarray
    last_event: float


@subroutine
def recall_visit(
    visitors: Visitors,
    item_keys: np.ndarray,
    scope: int,
    search: Struct,
    cutoff: float,
    rows: np.ndarray,
) -> Visit:
    """`rows` is an index from an item to its first row in the list."""
    numbers = np.empty(MAX_WALK, np.int64)
    entries = visitors.touches.entries
    size = window(visitors.touches, scope, search, cutoff, TOUCH_SECONDS, MAX_TOUCHES, numbers)
    size = min(size, MAX_TOUCHES)
    touches = np.empty(size, TOUCH)
    values = np.empty((size, visitors.values.shape[1]), np.uint64)
    touched_rows = np.empty(size, np.int64)
    for step in range(size):
        place = numbers[step] % len(entries)
        touches[step] = entries[place]
        touched_rows[step] = find(rows, entries[place].item)
        for column in range(values.shape[1]):
            values[step, column] = visitors.values[place, column]

    counts = np.zeros(search.end - search.start)
    times = np.full(len(counts), np.nan)
    lists = visitors.lists
    size = window(lists, scope, search, cutoff, IMPRESSION_SECONDS, MAX_IMPRESSIONS, numbers)
    last_event = _count_impressions(visitors, item_keys, numbers[:size], rows, counts, times)
    if len(touches):
        last_event = max(last_event, touches[0].time)
    return Visit(touches, values, touched_rows, counts, times, last_event)


@subroutine
def _count_impressions(
    visitors: Visitors,
    item_keys: np.ndarray,
    numbers: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    times: np.ndarray,
) -> float:
    """Of the lists with these numbers, newest first. Returns the time of the newest."""
    if not len(numbers):
        return -np.inf
    entries = visitors.lists.entries
    oldest_time = entries[numbers[-1] % len(entries)].time
    total = 0
    for number in numbers:
        total += entries[number % len(entries)].size
    # Where the limit falls within one moment, the events' ids decide, as no order of arrival may.
    tied_ids = np.empty(total)
    tied_rows = np.empty(total, np.int64)
    n_tied = 0
    for number in numbers:
        entry = entries[number % len(entries)]
        is_tied = total > MAX_IMPRESSIONS and entry.time == oldest_time
        for shown in range(max(entry.start, visitors.shown_span[FIRST]), entry.start + entry.size):
            item_row = visitors.shown[shown % len(visitors.shown)]
            item = item_keys[item_row] if item_row >= 0 else np.uint64(0)
            row = find(rows, item)
            if is_tied:
                order = tie_break(entry, np.uint64(0), item, visitors.adopts_sessions)
                tied_ids[n_tied] = order >> _DROPPED_BITS
                tied_rows[n_tied] = row
                n_tied += 1
            elif row >= 0:
                counts[row] += 1
                times[row] = np.fmax(times[row], entry.time)
    if n_tied > total - MAX_IMPRESSIONS > 0:
        lowest = np.sort(tied_ids[:n_tied])[total - MAX_IMPRESSIONS]
        for place in range(n_tied):
            row = tied_rows[place]
            if row >= 0 and tied_ids[place] >= lowest:
                counts[row] += 1
                times[row] = np.fmax(times[row], oldest_time)
    return entries[numbers[0] % len(entries)].time


@subroutine
def visit_features(
    visit: Visit,
    names: np.ndarray,
    search: Struct,
    items: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    feature: int,
) -> int:
    """`names` holds the events that are counted by themselves. Returns the next feature."""
    counts = np.zeros((len(names) + 1, len(items)))
    latest = np.full(len(items), -1)
    for step in range(len(visit.touches) - 1, -1, -1):
        row = visit.touched_rows[step]
        if row >= 0:
            latest[row] = step
            counts[-1, row] += 1
            for place, name in enumerate(names):
                counts[place, row] += name == visit.touches[step].name
    since_any = search.time - visit.touches[0].time if len(visit.touches) else np.nan

    rest = feature + len(counts)
    for place, item in enumerate(items):
        row = find(rows, item) if item else place
        step = latest[row]
        column = search.start + place
        for counted in range(len(counts)):
            out[feature + counted, column] = counts[counted, row]
        out[rest, column] = step == 0
        out[rest + 1, column] = step + 1 if step >= 0 else np.nan
        out[rest + 2, column] = search.time - visit.touches[step].time if step >= 0 else np.nan
        out[rest + 3, column] = visit.shown_counts[row]
        out[rest + 4, column] = search.time - visit.shown_times[row]
        out[rest + 5, column] = visit.shown_counts[row] if step < 0 else 0
        out[rest + 6, column] = len(visit.touches)
        out[rest + 7, column] = since_any
    return rest + 8


class CatalogAttributes(NamedTuple):
    """Where a touched item's attributes come from."""

    logged: np.ndarray
    """Per attribute, the numbers first: its place in an event's values, or -1 for the catalog."""
    keys: np.ndarray
    """Of the catalog's rows, which are sorted by key and time."""
    times: np.ndarray
    attributes: Attributes


@subroutine
def attribute_features(
    visit: Visit,
    catalog: CatalogAttributes,
    of_candidates: Attributes,
    search: Struct,
    out: np.ndarray,
    feature: int,
) -> int:
    """Returns the next feature."""
    rows = np.empty(len(visit.touches), np.int64)
    for step, touch in enumerate(visit.touches):
        rows[step] = _catalog_row(catalog.keys, catalog.times, touch.item, search.time)
    n_numbers = len(of_candidates.numbers)
    for attribute, logged in enumerate(catalog.logged):
        if attribute < n_numbers:
            numbers = of_candidates.numbers[attribute]
            listed = catalog.attributes.numbers[attribute]
            last, mean = _last_and_mean(visit, logged, listed, rows, numbers[search.start :])
            for row in range(search.start, search.end):
                out[feature, row] = numbers[row] / last
                out[feature + 1, row] = numbers[row] / mean
            feature += 2
        else:
            members = of_candidates.categories[attribute - n_numbers]
            theirs = catalog.attributes.categories[attribute - n_numbers]
            counts = _level_counts(visit, logged, theirs, rows, members, search.start)
            _shares(counts, len(visit.touches), members, search, out[feature])
            feature += 1
    return feature


@subroutine
def _catalog_row(keys: np.ndarray, times: np.ndarray, item: np.uint64, time: float) -> int:
    """The item's row as of that time, or -1."""
    low = 0
    high = len(keys)
    while low < high:
        middle = (low + high) // 2
        if (keys[middle], times[middle]) <= (item, time):
            low = middle + 1
        else:
            high = middle
    return low - 1 if low and keys[low - 1] == item else -1


@subroutine
def _last_and_mean(
    visit: Visit, logged: int, catalog: np.ndarray, rows: np.ndarray, of_candidates: np.ndarray
) -> tuple[float, float]:
    """Of the touched items whose value is known. One that its event lacks is the list's."""
    last = np.nan
    total = 0.0
    known = 0
    for step in range(len(rows) - 1, -1, -1):
        if logged < 0:
            value = catalog[rows[step]] if rows[step] >= 0 else np.nan
        else:
            value = np.uint64(visit.values[step, logged]).view(np.float64)
            if np.isnan(value) and visit.touched_rows[step] >= 0:
                value = of_candidates[visit.touched_rows[step]]
        if not np.isnan(value):
            last = value
            total += value
            known += 1
    return last, total / known


@subroutine
def _level_counts(
    visit: Visit,
    logged: int,
    catalog: Members,
    rows: np.ndarray,
    of_candidates: Members,
    start: int,
) -> np.ndarray:
    """An index from each level to how many touches had it."""
    size = len(rows)
    for row in rows:
        if logged < 0 and row >= 0:
            size += catalog.offsets[row + 1] - catalog.offsets[row]
    counts = new_index(size)
    for step, row in enumerate(rows):
        if logged >= 0:
            key = visit.values[step, logged]
            if not key and visit.touched_rows[step] >= 0:
                key = of_candidates.keys[of_candidates.offsets[start + visit.touched_rows[step]]]
            put(counts, key, max(find(counts, key), 0) + 1)
        elif row >= 0:
            for member in range(catalog.offsets[row], catalog.offsets[row + 1]):
                key = catalog.keys[member]
                put(counts, key, max(find(counts, key), 0) + 1)
    return counts


@subroutine
def _shares(
    counts: np.ndarray, n_touches: int, of_candidates: Members, search: Struct, out: np.ndarray
) -> None:
    """For a list column, the mean over its members."""
    for row in range(search.start, search.end):
        alike = 0
        for member in range(
            of_candidates.offsets[row], of_candidates.offsets[row + 1] if n_touches else 0
        ):
            if of_candidates.keys[member] != MISSING_KEY:
                alike += max(find(counts, of_candidates.keys[member]), 0)
        out[row] = alike / (of_candidates.offsets[row + 1] - of_candidates.offsets[row]) / n_touches
