"""Telling apart searches that share an id, as they do when a counter restarts."""

import numpy as np

from clickrank.util.groups import is_run_start, run_numbers, run_starts
from encoders.columns.hashing import combine

NO_TIME = np.iinfo(np.int64).max
GAP = 6 * 3_600 * 10**6  # between impressions, in microseconds
_CLOCK_SKEW = 60 * 10**6  # a click may be stamped this long before its impression
_LOW_BITS = np.uint64(0xFFFFFFFF)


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
