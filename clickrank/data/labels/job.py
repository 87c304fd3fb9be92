"""What every step of the `label` stage needs to know."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.catalog.catalog import Catalog
from clickrank.config import Columns, Labels, Limits, Split
from clickrank.config.durations import DAY
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.inputs import FilePart, Inputs
from clickrank.io.artifact import Artifact, write_part
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_seconds

BEFORE = "rows from before the window"
Change = Callable[[int, pa.Table], pa.Table]
"""From a part's number and its rows to its new rows."""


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


class Job(NamedTuple):
    out: Path
    inputs: Inputs
    labels: Labels
    limits: Limits
    split: Split | None
    """Set when grading is fitted on the data, so that it can use training queries only."""
    window: Window | None
    searches: Catalog | None
    n_buckets: int

    def rewrite_parts(self, change: Change, workers: Workers) -> None:
        rows = Artifact(path=self.out)
        drafts = self.out / "_drafts"  # apart from the input, so that a lost worker's can be redone
        list(workers.map(partial(_rewrite, rows, change, drafts), rows.parts))
        for path in drafts.iterdir():
            path.replace(self.out / path.name)
        drafts.rmdir()

    @property
    def by_search(self) -> Path:
        return self.out / "_by_search"

    @property
    def unattributed(self) -> Path:
        return self.out / "_unattributed"

    @property
    def by_query(self) -> Path:
        return self.out / "_by_query"

    @property
    def lists(self) -> Path:
        return self.out / "_lists"

    @property
    def pooled(self) -> bool:
        return self.labels.pool or not self.inputs.columns.search

    @property
    def columns(self) -> Columns:
        """The roles in the output rows. Pooled rows have no search, user, time or position."""
        lost: dict[str, object] = dict.fromkeys(
            ["user", "session", "time", "position", "engine_rank"]
        )
        lost["search"] = []
        if self.inputs.columns.user in self.inputs.columns.query:
            del lost["user"]
        return self.inputs.columns.model_copy(update=lost if self.pooled else {})


def _rewrite(rows: Artifact, change: Change, out: Path, part: int) -> None:
    write_part(out, part, change(part, rows.read(part)))
