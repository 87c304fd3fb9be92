"""Counts and rejected rows, collected while events are turned into graded rows."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.config.formats import is_traffic
from clickrank.ingest.files import REJECTIONS, IngestedFile
from clickrank.io.context import Rejection, as_json
from clickrank.io.fields import EVENTS, LINE, PREFIX, SOURCE
from clickrank.io.output import spreadsheet_safe

MAX_QUOTED_ROWS = 1_000  # per part and reason; the rest are listed by file and line alone


@dataclass
class RowAudit:
    counts: Counter[str] = field(default_factory=Counter)
    rejections: list[Rejection] = field(default_factory=list)
    filtered: Counter[str] = field(default_factory=Counter)
    """Records that are left out on purpose, by reason."""
    used: int = 0
    events: set[str] = field(default_factory=set)
    """The names of the events that occur."""
    ungraded: set[str] = field(default_factory=set)
    """Of those that were reported to the service, the ones without a grade."""
    clicked: Counter[bool] = field(default_factory=Counter)
    """Positive rows, by whether their item may ever have been shown."""

    @classmethod
    def of(cls, files: Iterable[IngestedFile]) -> "RowAudit":
        """What the readers counted and rejected."""
        audit = cls()
        for file in files:
            rejections = json.loads((file.path / REJECTIONS).read_text())
            audit.add(cls(file.notes, [Rejection(*row) for row in rejections], file.filtered))
        return audit

    def add(self, *others: "RowAudit") -> None:
        for other in others:
            self.counts.update(other.counts)
            self.rejections += other.rejections
            self.filtered.update(other.filtered)
            self.used += other.used
            self.events |= other.events
            self.ungraded |= other.ungraded
            self.clicked.update(other.clicked)

    @property
    def set_aside(self) -> int:
        """How many of the rejected rows are the service's."""
        return sum(is_traffic(rejection.file) for rejection in self.rejections)

    def leave_out(self, rows: pa.Table, mask: np.ndarray, reason: str) -> pa.Table:
        """The other rows."""
        self.filtered[reason] += int(rows[EVENTS].to_numpy()[mask].sum())
        return rows.filter(~mask) if mask.any() else rows

    def reject(self, rows: pa.Table, mask: np.ndarray, reason: str, files: Sequence[str]) -> None:
        if not mask.any():
            return
        rows = rows.filter(mask)
        logged = [name for name in rows.column_names if not name.startswith(PREFIX)]
        quoted = [as_json(row) for row in rows.select(logged)[:MAX_QUOTED_ROWS].to_pylist()]
        quoted += [""] * (len(rows) - len(quoted))
        entries = zip(rows[SOURCE].to_pylist(), rows[LINE].to_pylist(), quoted, strict=True)
        self.rejections += [Rejection(files[at], line, reason, row) for at, line, row in entries]

    def write_rejections(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            rows = ([spreadsheet_safe(str(c)) for c in row] for row in sorted(self.rejections))
            csv.writer(file).writerows([Rejection._fields, *rows])
