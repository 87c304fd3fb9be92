"""Counts and rejected rows, collected while events are turned into graded rows."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.io.context import Rejection, as_json
from clickrank.io.fields import LINE, PREFIX, SOURCE
from clickrank.io.writing import spreadsheet_safe

MAX_QUOTED_ROWS = 1_000  # per part and reason; the rest are listed by file and line alone


@dataclass
class RowAudit:
    counts: Counter[str] = field(default_factory=Counter)
    rejections: list[Rejection] = field(default_factory=list)

    def add(self, *others: "RowAudit") -> None:
        for other in others:
            self.counts.update(other.counts)
            self.rejections += other.rejections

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
