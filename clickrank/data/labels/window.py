"""The rolling window, counted back from the newest plausible event."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.inputs import FilePart, Inputs
from encoders.core.arrays import to_arrow, to_seconds

DAY = 86_400


@dataclass(frozen=True)
class Window:
    column: str
    start: float
    end: float
    expired: frozenset[FilePart]
    """Parts that ended more than a day before it, and so need not be read."""

    @classmethod
    def of(cls, inputs: Inputs, days: float) -> "Window":
        column, newest, tallies = str(inputs.columns.time), {}, []
        for file_part in inputs.file_parts("events"):
            raw = inputs.read(file_part)
            seconds = pd.Series(to_seconds(inputs.schema.conform(raw, [column], "")[column]))
            tallies.append(seconds.groupby(seconds // DAY).agg(["size", "max"]))
            newest[file_part] = seconds.max()
        per_day = pd.concat(tallies).groupby(level=0).agg({"size": "sum", "max": "max"})
        end = newest_plausible(per_day["max"].to_numpy(), per_day["size"].to_numpy())
        expired = (file_part for file_part, time in newest.items() if time < end - (days + 1) * DAY)
        return cls(column, end - days * DAY, end, frozenset(expired))

    def apply(self, rows: pa.Table, audit: RowAudit) -> pa.Table:
        seconds = to_seconds(to_arrow(rows[self.column]))
        early, late = seconds <= self.start, seconds > self.end
        audit.counts["rows from before the window"] += int(early.sum())
        audit.counts["rows left out for an implausibly late time"] += int(late.sum())
        return rows.filter(~early & ~late)


def newest_plausible(latest: np.ndarray, events: np.ndarray) -> float:
    """From each day's latest time and number of events, in order.

    Wrong clocks show as a trickle after a week of silence, or as a small share a year ahead.
    """
    gaps, after = np.diff(latest) / DAY, events[::-1].cumsum()[::-1][1:]
    usual_day = np.average(events, weights=events) if len(events) else 0
    stray = (gaps > 7) & (after < usual_day / 10) | (gaps > 365) & (after < events.sum() / 10)
    return float(latest[stray.argmax()] if stray.any() else latest.max(initial=-np.inf))
