"""The rolling window, counted back from the newest plausible event."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.inputs import FilePart, Inputs
from encoders.columns.arrays import to_arrow, to_seconds

DAY = 86_400
BEFORE = "rows from before the window"


@dataclass(frozen=True)
class Window:
    column: str
    start: float
    end: float
    expired: frozenset[FilePart]
    """Parts that end over a day before the window starts, and so need not be read."""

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
        rows = audit.leave_out(rows, early, BEFORE)
        return audit.leave_out(rows, late[~early], "rows left out for an implausibly late time")


def newest_plausible(latest: np.ndarray, events: np.ndarray) -> float:
    """The newest time that is not an outlier, given each day's latest time and event count.

    Outliers, from wrong clocks, follow a gap of over a week and total under a tenth of a typical
    day, or follow a gap of over a year and total under a tenth of the log.
    """
    gaps, after = np.diff(latest) / DAY, events[::-1].cumsum()[::-1][1:]
    typical_day = np.average(events, weights=events) if len(events) else 0
    outlier = (gaps > 7) & (after < typical_day / 10) | (gaps > 365) & (after < events.sum() / 10)
    return float(latest[outlier.argmax()] if outlier.any() else latest.max(initial=-np.inf))
