"""What every reader is given, and what it yields."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from clickrank.config import Dialect
from clickrank.io.sources import Source

Subject = Literal[
    "events", "items", "users", "searches", "activity", "reported", "changes", "actions", "lists",
    "misses",
]  # fmt: skip


class Chunk(NamedTuple):
    subject: Subject
    table: pa.Table
    """The file's own columns, and the line number of each row."""


class Rejection(NamedTuple):
    file: str
    line: int
    reason: str
    row: str
    """A JSON object, which no spreadsheet takes for a formula."""


@dataclass
class ReadContext:
    """One pass over one file."""

    source: Source
    dialect: Dialect
    chunk_rows: int
    expected: Sequence[str] = ()
    """Column names that help to find the header."""
    rejections: list[Rejection] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """Records that are left out on purpose, by reason."""
    notes: Counter[str] = field(default_factory=Counter)
    """Anything else worth counting."""
    ranking_fields: set[str] = field(default_factory=set)
    """The columns that describe a whole ranking, where the format tells them apart."""

    def lines(self) -> Iterator[tuple[int, str]]:
        """The file's text, with each line's number."""
        with self.source.open(self.dialect.encoding) as file:
            yield from enumerate(file, 1)

    def reject(self, line: int, reason: str, text: str) -> None:
        self.rejections.append(Rejection(self.source.name, line, reason, as_json({"text": text})))


def as_json(row: dict[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False, default=str)[:2000]
