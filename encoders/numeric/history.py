"""Time-series features per key."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from encoders.base.encoder import AdditiveEncoder, Output, State, require_columns
from encoders.base.options import one_of, require_at_least, with_options
from encoders.columns.batch import Batch
from encoders.columns.sums import (
    Timeline,
    decayed_sum,
    last_of,
    running_sum,
    span_before,
    with_late_totals,
)


@with_options
class HistoryEncoder(AdditiveEncoder):
    """Lags, window counts and means, and moving averages, from strictly earlier training rows.

    The columns are crossed into a key. A key's rows at one time are one step, with their mean as
    its value. Fitting needs `times`; new rows without them continue from the end of the training
    rows.

    Parameters
    ----------
    of : {"label", "number"}, default="label"
        Track the label, or the last column, which is then not part of the key.
    lags : sequence of int, default=(1,)
        Each gives the key's value that many steps earlier.
    windows : sequence of str, default=("7d",)
        Durations such as "12h" or "7d". Each gives the count and the mean within it.
    half_lives : sequence of str, default=("7d",)
        Durations. Each gives an exponential moving average.
    gap : str, default="0s"
        A row sees only training rows that are older than it by more than this duration.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import HistoryEncoder
    >>> X, days = pd.DataFrame({"item": ["a"] * 3}), ["2024-05-01", "2024-05-02", "2024-05-03"]
    >>> encoder = HistoryEncoder(lags=[1], windows=["7d"], half_lives=[])
    >>> encoder.fit_transform(X, [1, 0, 1], times=days).tolist()  # lag, count, mean
    [[nan, 0.0, nan], [1.0, 1.0, 1.0], [0.0, 2.0, 0.5]]
    """

    needs_time = True

    of: str = one_of(("label", "number"), default="label")
    lags: Sequence[int] = (1,)
    windows: Sequence[str] = ("7d",)
    half_lives: Sequence[str] = ("7d",)
    gap: str = "0s"

    @property
    def supervised(self) -> bool:
        return self.of == "label"

    def check(self) -> None:
        require_columns(self._key, 1, np.inf, "the key's columns, and then any number")
        for lag in self.lags:
            require_at_least("each of lags", lag, 1)
        shortest = min(map(_seconds, [*self.windows, *self.half_lives]), default=1)
        if _seconds(self.gap) < 0 or shortest <= 0:
            raise ValueError("windows and half_lives must be positive, and gap not negative.")
        if not self.output_names():
            raise ValueError("Give it some lags, windows or half_lives.")

    def learn(self, batch: Batch) -> State:
        values = batch.labels() if self.supervised else batch.numbers(self.columns_[-1])
        if batch.times is None:
            raise ValueError("History needs each row's time: pass times=.")
        levels, times = batch.levels(self._key), np.where(np.isnan(values), np.nan, batch.times)
        known = times if batch.outcome_times is None or not self.supervised else batch.outcome_times
        entries = map(levels.spread, (times, known, np.ones(batch.n_rows), values))
        return with_late_totals(levels.keys[levels.codes], *entries)

    def encode(self, batch: Batch) -> Output:
        sums, levels = self.derived(self._accumulated), batch.levels(self._key)
        times = np.full(batch.n_rows, np.inf) if batch.times is None else batch.times
        until = np.where(np.isposinf(times), sums["now"], times - _seconds(self.gap))
        keys, until = levels.keys[levels.codes], levels.spread(until)
        start, end = span_before(self.state_, keys, until)
        outputs = [last_of(sums["mean"], start, end + 1 - lag, np.nan) for lag in self.lags]
        for window in self.windows:
            first = span_before(self.state_, keys, until - _seconds(window))[1]
            count, total = (
                last_of(sums[name], start, end, 0) - last_of(sums[name], start, first, 0)
                for name in ("count", "total")
            )
            outputs += [count, total / np.where(count > 0, count, np.nan)]
        outputs += [last_of(sums["averages"][life], start, end, np.nan) for life in self.half_lives]
        return [levels.gather_known(values) for values in outputs]

    def output_names(self) -> list[str]:
        stem = f"{'_x_'.join(self._key)}_{'label' if self.supervised else self.columns_[-1]}"
        return [
            *(f"{stem}_lag{lag}" for lag in self.lags),
            *(f"{stem}_{name}_{window}" for window in self.windows for name in ("count", "mean")),
            *(f"{stem}_ema_{life}" for life in self.half_lives),
        ]

    @property
    def _key(self) -> list[str]:
        return self.columns_ if self.supervised else self.columns_[:-1]

    def _accumulated(self) -> State:
        sums: Timeline = self.state_
        return {
            "now": np.nextafter(sums["times"].max(initial=-np.inf), np.inf),
            "mean": sums["total"] / np.maximum(sums["count"], 1),  # a late outcome is a step too
            "count": running_sum(sums, "count"),
            "total": running_sum(sums, "total"),
            "averages": {
                life: decayed_sum(sums, "total", _seconds(life))
                / decayed_sum(sums, "count", _seconds(life))
                for life in self.half_lives
            },
        }


def _seconds(duration: str) -> float:
    try:
        if duration[-1].isalpha():
            return pd.Timedelta(duration.replace("d", "D").replace("w", "W")).total_seconds()
    except (ValueError, TypeError, IndexError):
        pass
    raise ValueError(f'{duration!r} is not a duration like "30min", "12h" or "7d".')
