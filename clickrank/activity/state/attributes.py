"""A candidate's attributes beside those of the items that its visitor touched."""

from typing import NamedTuple

import numpy as np

from clickrank.activity.state.index import find, new_index, put
from clickrank.activity.state.packed import Attributes, Struct
from clickrank.activity.state.visits import Visit
from clickrank.data.cells import Members
from clickrank.util.kernels import subroutine
from encoders.columns.hashing import MISSING_KEY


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
    own: Attributes,
    search: Struct,
    out: np.ndarray,
    feature: int,
) -> int:
    """Returns the next feature."""
    rows = np.empty(len(visit.touches), np.int64)
    for step, touch in enumerate(visit.touches):
        rows[step] = _catalog_row(catalog.keys, catalog.times, touch.item, search.time)
    n_numbers = len(own.numbers)
    for attribute, logged in enumerate(catalog.logged):
        if attribute < n_numbers:
            numbers = own.numbers[attribute]
            listed = catalog.attributes.numbers[attribute]
            last, mean = _last_and_mean(visit, logged, listed, rows, numbers[search.start :])
            for row in range(search.start, search.end):
                out[feature, row] = numbers[row] / last
                out[feature + 1, row] = numbers[row] / mean
            feature += 2
        else:
            members = own.categories[attribute - n_numbers]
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
    visit: Visit, logged: int, catalog: np.ndarray, rows: np.ndarray, own: np.ndarray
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
                value = own[visit.touched_rows[step]]
        if not np.isnan(value):
            last = value
            total += value
            known += 1
    return last, total / known


@subroutine
def _level_counts(
    visit: Visit, logged: int, catalog: Members, rows: np.ndarray, own: Members, start: int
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
                key = own.keys[own.offsets[start + visit.touched_rows[step]]]
            put(counts, key, max(find(counts, key), 0) + 1)
        elif row >= 0:
            for member in range(catalog.offsets[row], catalog.offsets[row + 1]):
                key = catalog.keys[member]
                put(counts, key, max(find(counts, key), 0) + 1)
    return counts


@subroutine
def _shares(
    counts: np.ndarray, n_touches: int, own: Members, search: Struct, out: np.ndarray
) -> None:
    """For a list column, the mean over its members."""
    for row in range(search.start, search.end):
        alike = 0
        for member in range(own.offsets[row], own.offsets[row + 1] if n_touches else 0):
            if own.keys[member] != MISSING_KEY:
                alike += max(find(counts, own.keys[member]), 0)
        out[row] = alike / (own.offsets[row + 1] - own.offsets[row]) / n_touches
