"""The events of whole queries, collapsed into one row per query and item."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from clickrank.config import Columns
from clickrank.data.labels.audit import RowAudit
from clickrank.io.fields import GRADE, ITEM, PREFIX, QUERY
from clickrank.io.times import MOMENT
from clickrank.util.groups import is_run_start, row_keys, run_numbers, run_starts
from encoders.core.arrays import to_arrow
from encoders.core.hashing import combine

_NO_TIME = np.iinfo(np.int64).max


def collapse(
    events: pa.Table, columns: Columns, pooled: bool, files: Sequence[str], audit: RowAudit
) -> pa.Table:
    """A row has its strongest event's grade, its first event's features and its query's time.

    Rows come by query key, and within a query in an order that says nothing about anything.
    """
    order, pairs = _by_pair(events)
    queries, grades = events[QUERY].to_numpy()[order], events[GRADE].to_numpy()[order]
    times = _times(events, columns)[order]
    firsts, repeats = _first_events(events, order, pairs, grades, times)
    if not pooled:
        audit.counts["duplicate events merged"] += repeats
    starts = run_starts(pairs)
    rows = events.take(order[firsts])
    rows = _with(rows, GRADE, pa.array(np.maximum.reduceat(grades, starts)))
    if columns.time:
        first_times = np.minimum.reduceat(times, run_starts(queries))
        row_times = first_times[run_numbers(queries[starts])]
        rows = _with(rows, columns.time, pa.array(row_times, MOMENT, mask=row_times == _NO_TIME))
    if columns.event and not pooled and len(rows):
        rows = _shown_only(rows, grades[firsts] == grades.min(), files, audit)
    return rows


def _by_pair(events: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts events by query and pair, and the sorted keys of the pairs."""
    queries = events[QUERY].to_numpy()
    pairs = combine(queries, events[ITEM].to_numpy())
    by_pair = pairs.argsort()
    # Two plain sorts are several times faster than one on two keys.
    ranks = np.unique(queries, return_inverse=True)[1][by_pair]
    order = by_pair[np.sort(ranks << 32 | np.arange(len(ranks))) & 0xFFFFFFFF]
    return order, pairs[order]


def _times(events: pa.Table, columns: Columns) -> np.ndarray:
    if not columns.time:
        return np.zeros(len(events), np.int64)
    return events[columns.time].cast(pa.int64()).fill_null(_NO_TIME).to_numpy()


def _first_events(
    events: pa.Table, order: np.ndarray, pairs: np.ndarray, grades: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each pair's first event, as a place in `order`, and how many events were repeats."""
    first, lowest = is_run_start(pairs), grades.min(initial=np.inf)
    shared = np.flatnonzero(~(first & np.roll(first, -1)))
    # An impression comes before a click on it, whatever two clocks may say.
    keys = [grades[shared], times[shared], grades[shared] > lowest, run_numbers(pairs)[shared]]
    ranked = np.lexsort(keys)
    repeated = ~is_run_start(*(key[ranked] for key in keys))
    if repeated.any():  # content breaks the ties, so that the order of the files doesn't
        tied = events.take(order[shared])
        own = [n for n in tied.column_names if not n.startswith(PREFIX)]
        ranked = np.lexsort([row_keys({n: to_arrow(tied[n]) for n in own}, own), *keys])
    indices = np.arange(len(pairs))
    indices[shared] = shared[ranked]
    return indices[first], int(repeated.sum())


def _shown_only(
    rows: pa.Table, shown: np.ndarray, files: Sequence[str], audit: RowAudit
) -> pa.Table:
    """In a log of impressions, a click without one has gaps that would give its grade away."""
    positive = rows[GRADE].to_numpy() > rows[GRADE].to_numpy().min()
    if shown.all() or not shown[positive].sum() > positive.sum() / 2:
        return rows  # each row holds only its strongest event
    groups = run_numbers(rows[QUERY].to_numpy())
    unknown = (np.bincount(groups, shown) == 0)[groups]
    gaps = np.sum([column.is_null().to_numpy() for column in rows.columns], axis=0)
    bare = ~shown & ~unknown & (gaps > np.median(gaps[shown]))
    audit.reject(rows, unknown, "event on an unknown search", files)
    audit.reject(rows, bare, "event on an item that its search did not show", files)
    return rows.filter(~unknown & ~bare)


def _with(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
