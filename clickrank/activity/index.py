"""Finding each key's entries before a given time."""

import numpy as np
import pandas as pd

from clickrank.util.groups import is_run_start
from encoders.columns.levels import ascending_order, distinct

_FEW = 2_000


class TimeIndex:
    """Entries sorted by key and then time."""

    def __init__(self, keys: np.ndarray, times: np.ndarray, wanted: np.ndarray):
        """`wanted` holds the keys that `before` is asked about. Ties keep their order."""
        every = np.concatenate([keys, wanted])
        codes = (distinct(every)[1] if len(every) < _FEW else pd.factorize(every)[0]) << 32
        by_time = ascending_order(times)
        self._times, self._wanted = times[by_time], codes[len(keys) :]
        codes = codes[by_time]
        ranks = ascending_order(codes >> 32)
        # The key and the rank in time are packed into one integer, so one search finds both.
        self._packed, self.order = codes[ranks] | ranks, by_time[ranks]
        self.is_first = is_run_start(self._packed >> 32)

    def last_until(self, time: float) -> np.ndarray:
        """In `order`, each key's last entry that is not after the time."""
        early = (self._packed & 0xFFFFFFFF) < self._times.searchsorted(time, "right")
        return np.flatnonzero(early & np.roll(self.is_first | ~early, -1))

    def before(self, times: np.ndarray | float) -> np.ndarray:
        """For each wanted key, where its entries from strictly before its time end in `order`."""
        return _search(self._packed, self._wanted | _search(self._times, np.atleast_1d(times)))


def _search(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`searchsorted`, which on large arrays is several times faster for sorted values."""
    if len(values) < _FEW:
        return ascending.searchsorted(values)
    order, found = ascending_order(values), np.empty(len(values), np.intp)
    found[order] = ascending.searchsorted(values[order])
    return found
