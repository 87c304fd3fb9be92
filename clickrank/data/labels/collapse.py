"""The events of whole queries, collapsed into one row per query and item."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Columns
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.grades import is_reported, with_column
from clickrank.data.labels.inputs import Inputs
from clickrank.io.fields import EVENTS, GRADE, ITEM, OUTCOME_TIME, PREFIX, QUERY, SOURCE
from clickrank.io.values.times import MOMENT
from clickrank.util.groups import is_run_start, row_keys, run_numbers, run_starts
from encoders.columns.arrays import to_arrow
from encoders.columns.hashing import combine
from encoders.columns.levels import ascending_order, distinct

NO_TIME = np.iinfo(np.int64).max
GAP = 6 * 3_600 * 10**6  # between impressions, in microseconds
_CLOCK_SKEW = 60 * 10**6  # a click may be stamped this long before its impression
_LOW_BITS = np.uint64(0xFFFFFFFF)
_FEWEST_CLICKS = 20


def keys_by_showing(
    queries: np.ndarray, times: np.ndarray, impressions: np.ndarray, fewest: int
) -> np.ndarray:
    """The sorted query keys, with a new key for each later showing of an id.

    A showing is at least `fewest` impressions after a gap. Every other event belongs to the latest
    showing before it. A new key keeps the high bits, and so the bucket, of the old one.
    """
    impressions, starts = impressions & (times != NO_TIME), run_starts(queries)
    first = np.minimum.reduceat(np.where(impressions, times, NO_TIME), starts)
    last = np.maximum.reduceat(np.where(impressions, times, -NO_TIME), starts)
    if not (spread := last - 1.0 * first > GAP).any():
        return queries
    rows = np.flatnonzero(spread[run_numbers(queries)] & (times != NO_TIME))
    shifted = np.where(impressions[rows], times[rows], times[rows] + _CLOCK_SKEW)
    rows = rows[np.lexsort((~impressions[rows], shifted, queries[rows]))]
    shown = np.flatnonzero(impressions[rows])
    after_gap = np.diff(times[rows[shown]], prepend=0) > GAP
    bursts = np.flatnonzero(is_run_start(queries[rows[shown]]) | after_gap)
    showings = shown[bursts[np.diff(bursts, append=len(shown)) >= fewest]]
    later = np.zeros(len(rows), bool)
    later[showings[~is_run_start(queries[rows[showings]])]] = True
    opens = later | is_run_start(queries[rows])
    opener = np.flatnonzero(opens)[opens.cumsum() - 1]
    moved, since = rows[later[opener]], times[rows[opener[later[opener]]]]
    keys = queries.copy()
    keys[moved] ^= combine(queries[moved], since.view(np.uint64)) & _LOW_BITS | np.uint64(1)
    return keys


def collapse(events: pa.Table, inputs: Inputs, pooled: bool, audit: RowAudit) -> pa.Table:
    """A row has its strongest event's grade, its first event's features and its query's time.

    Rows are sorted by query key and then by a hash, so their order reveals neither grade nor
    position.
    """
    columns = inputs.columns
    order, pairs = _by_pair(events)
    queries, grades = events[QUERY].to_numpy()[order], events[GRADE].to_numpy()[order]
    times = _times(events, columns)[order]
    reported, keys = is_reported(events)[order], queries
    if not pooled and len(events):
        keys = _by_showing(queries, grades, times, reported, columns)
    if reused := len(np.unique(keys[keys != queries])):
        audit.counts["searches told apart from an earlier one with the same id"] += reused
        events = with_column(events.take(order), QUERY, pa.array(keys))
        order, pairs = _by_pair(events)
        queries, grades, times = keys[order], grades[order], times[order]
        reported = reported[order]
    firsts, duplicates = _first_events(events, order, pairs, grades, times)
    if not pooled:
        audit.counts["duplicate events merged"] += duplicates
    starts = run_starts(pairs)
    rows = events.take(order[firsts])
    if inputs.log_format.hits_lack_visitor and not pooled:
        for name in filter(None, [columns.user, columns.session]):
            rows = _filled_within_query(rows, events, name)
    strongest = np.maximum.reduceat(grades, starts)
    rows = with_column(rows, GRADE, pa.array(strongest))
    n_events = np.add.reduceat(events[EVENTS].to_numpy()[order], starts, dtype=np.int32)
    rows = with_column(rows, EVENTS, pa.array(n_events))
    if columns.time:
        first_times = np.minimum.reduceat(np.where(reported, NO_TIME, times), run_starts(queries))
        row_times = first_times[run_numbers(queries[starts])]
        no_time = row_times == NO_TIME
        rows = with_column(rows, columns.time, pa.array(row_times, MOMENT, mask=no_time))
        if not pooled:
            deciding = np.where(grades == strongest[run_numbers(pairs)], times, NO_TIME)
            outcomes = np.minimum.reduceat(deciding, starts)
            outcomes = np.where(outcomes == NO_TIME, row_times, outcomes)
            rows = rows.append_column(OUTCOME_TIME, pa.array(outcomes, MOMENT, mask=no_time))
    if columns.event and not pooled and len(rows):
        dropped = np.zeros(len(rows), bool)
        for reason, mask in _unshown(rows, grades[firsts] == grades.min(), inputs, audit).items():
            if mask.any():
                rejected = events.take(order[mask[run_numbers(pairs)]])
                audit.reject(rejected, np.ones(len(rejected), bool), reason, inputs.files)
                dropped |= mask
        rows = rows.filter(~dropped) if dropped.any() else rows
    return rows


def _filled_within_query(rows: pa.Table, events: pa.Table, name: str) -> pa.Table:
    known = events.select([QUERY, name]).drop_null().group_by(QUERY).aggregate([(name, "min")])
    values = known[f"{name}_min"].take(pc.index_in(rows[QUERY], known[QUERY]))
    return with_column(rows, name, pc.coalesce(rows[name], values))


def _by_showing(
    queries: np.ndarray,
    grades: np.ndarray,
    times: np.ndarray,
    reported: np.ndarray,
    columns: Columns,
) -> np.ndarray:
    """The query keys, with new ones where a search id was used again later."""
    # A search id made of the user, the session or the query is meant to span time.
    if not columns.time or {*columns.search} <= {columns.user, columns.session, *columns.query}:
        return queries
    if columns.event:
        return keys_by_showing(queries, times, (grades == grades.min()) & ~reported, fewest=1)
    # Without events, a lone late row may just bear the time of its outcome.
    return keys_by_showing(queries, times, ~reported, fewest=2)


def _by_pair(events: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts events by query and (query, item) hash, and those hashes sorted."""
    queries = events[QUERY].to_numpy()
    pairs = combine(queries, events[ITEM].to_numpy())
    by_pair = ascending_order(pairs)
    # Two plain sorts are several times faster than one on two keys.
    ranks = distinct(queries[run_starts(queries)])[1][run_numbers(queries)]
    order = by_pair[ascending_order(ranks[by_pair])]
    return order, pairs[order]


def _times(events: pa.Table, columns: Columns) -> np.ndarray:
    if not columns.time:
        return np.zeros(len(events), np.int64)
    return events[columns.time].cast(pa.int64()).fill_null(NO_TIME).to_numpy()


def _first_events(
    events: pa.Table, order: np.ndarray, pairs: np.ndarray, grades: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each pair's first event, as an index into `order`, and the number of duplicates."""
    first, lowest = is_run_start(pairs), grades.min(initial=np.inf)
    shared = np.flatnonzero(~(first & np.roll(first, -1)))
    # An impression comes before a click on it, even if their timestamps disagree.
    later = (grades[shared] > lowest) + 2 * is_reported(events)[order[shared]]
    keys = [grades[shared], times[shared], later, run_numbers(pairs)[shared]]
    ranked = np.lexsort(keys)
    repeated = ~is_run_start(*(key[ranked] for key in keys))
    if repeated.any():  # break ties by content, so the order of the files does not matter
        tied = events.take(order[shared])
        logged = [n for n in tied.column_names if not n.startswith(PREFIX)]
        ranked = np.lexsort([row_keys({n: to_arrow(tied[n]) for n in logged}, logged), *keys])
    indices = np.arange(len(pairs))
    indices[shared] = shared[ranked]
    return indices[first], int(repeated.sum())


def _unshown(
    rows: pa.Table, shown: np.ndarray, inputs: Inputs, audit: RowAudit
) -> dict[str, np.ndarray]:
    """Clicks without an impression, whose missing features would leak the grade, by reason."""
    positive = rows[GRADE].to_numpy() > rows[GRADE].to_numpy().min()
    if shown.all() or shown[positive].sum() > positive.sum() / 2:
        audit.clicked[True] += int(positive.sum())
    else:  # the log records only each item's strongest event, or spells its ids in two ways
        items, sources = rows[ITEM].to_numpy(), rows[SOURCE].to_numpy()
        known = np.unique(items[shown])
        apart = not inputs.log_format.is_table
        apart |= not np.isin(sources[positive], sources[shown]).any()
        # In one table, a clicked id is only expected among the shown ones if those recur.
        telling = apart or (2 * len(known) <= shown.sum() and positive.sum() >= _FEWEST_CLICKS)
        audit.clicked.update((np.isin(items[positive], known) | (not telling)).tolist())
        return {}
    if shown.all():
        return {}
    groups = run_numbers(rows[QUERY].to_numpy())
    unknown = (np.bincount(groups, shown) == 0)[groups]
    n_missing = np.sum([column.is_null().to_numpy() for column in rows.columns], axis=0)
    not_shown = ~shown & ~unknown & (n_missing > np.median(n_missing[shown]))
    return {
        "event on an unknown search": unknown,
        "event on an item that its search did not show": not_shown,
    }
