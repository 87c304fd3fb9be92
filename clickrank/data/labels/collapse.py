"""The events of whole queries, collapsed into one row per query and item."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from clickrank.config import Columns
from clickrank.data.labels.audit import RowAudit
from clickrank.io.fields import GRADE, ITEM, OUTCOME_TIME, PREFIX, QUERY
from clickrank.io.times import MOMENT
from clickrank.util.groups import is_run_start, row_keys, run_numbers, run_starts
from encoders.core.arrays import to_arrow
from encoders.core.hashing import combine

_NO_TIME = np.iinfo(np.int64).max


def collapse(
    events: pa.Table, columns: Columns, pooled: bool, files: Sequence[str], audit: RowAudit
) -> pa.Table:
    """A row has its strongest event's grade, its first event's features and its query's time.

    Rows are sorted by query key and then by a hash, so their order reveals neither grade nor
    position.
    """
    order, pairs = _by_pair(events)
    queries, grades = events[QUERY].to_numpy()[order], events[GRADE].to_numpy()[order]
    times = _times(events, columns)[order]
    firsts, duplicates = _first_events(events, order, pairs, grades, times)
    if not pooled:
        audit.counts["duplicate events merged"] += duplicates
    starts = run_starts(pairs)
    rows = events.take(order[firsts])
    strongest = np.maximum.reduceat(grades, starts)
    rows = _set_column(rows, GRADE, pa.array(strongest))
    if columns.time:
        first_times = np.minimum.reduceat(times, run_starts(queries))
        row_times = first_times[run_numbers(queries[starts])]
        no_time = row_times == _NO_TIME
        rows = _set_column(rows, columns.time, pa.array(row_times, MOMENT, mask=no_time))
        if not pooled:
            deciding = np.where(grades == strongest[run_numbers(pairs)], times, _NO_TIME)
            outcomes = np.minimum.reduceat(deciding, starts)
            outcomes = np.where(outcomes == _NO_TIME, row_times, outcomes)
            rows = rows.append_column(OUTCOME_TIME, pa.array(outcomes, MOMENT, mask=no_time))
    if columns.event and not pooled and len(rows):
        rows = _drop_unshown(rows, grades[firsts] == grades.min(), files, audit)
    return rows


def _by_pair(events: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts events by query and (query, item) hash, and those hashes sorted."""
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
    """Each pair's first event, as an index into `order`, and the number of duplicates."""
    first, lowest = is_run_start(pairs), grades.min(initial=np.inf)
    shared = np.flatnonzero(~(first & np.roll(first, -1)))
    # An impression comes before a click on it, even if their timestamps disagree.
    keys = [grades[shared], times[shared], grades[shared] > lowest, run_numbers(pairs)[shared]]
    ranked = np.lexsort(keys)
    repeated = ~is_run_start(*(key[ranked] for key in keys))
    if repeated.any():  # break ties by content, so the order of the files does not matter
        tied = events.take(order[shared])
        logged = [n for n in tied.column_names if not n.startswith(PREFIX)]
        ranked = np.lexsort([row_keys({n: to_arrow(tied[n]) for n in logged}, logged), *keys])
    indices = np.arange(len(pairs))
    indices[shared] = shared[ranked]
    return indices[first], int(repeated.sum())


def _drop_unshown(
    rows: pa.Table, shown: np.ndarray, files: Sequence[str], audit: RowAudit
) -> pa.Table:
    """Rejects clicks without an impression, whose missing features would leak the grade."""
    positive = rows[GRADE].to_numpy() > rows[GRADE].to_numpy().min()
    if shown.all() or not shown[positive].sum() > positive.sum() / 2:
        return rows  # the log records only each item's strongest event
    groups = run_numbers(rows[QUERY].to_numpy())
    unknown = (np.bincount(groups, shown) == 0)[groups]
    n_missing = np.sum([column.is_null().to_numpy() for column in rows.columns], axis=0)
    not_shown = ~shown & ~unknown & (n_missing > np.median(n_missing[shown]))
    audit.reject(rows, unknown, "event on an unknown search", files)
    audit.reject(rows, not_shown, "event on an item that its search did not show", files)
    return rows.filter(~unknown & ~not_shown)


def _set_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
