"""The folder of one model's rolled-up log. All of it can be made again from the log."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from pydantic_core import from_json

from clickrank.io.values.scalars import id_texts
from clickrank.model.registry import Registry
from clickrank.traffic.log import stored
from clickrank.util.files import write_text
from encoders.columns.hashing import hash_strings

Kind = Literal["searches", "events", "counts", "sales", "queries", "misses"]
_KEY, _TEXT, _NUMBER, _FLAG = pa.uint64(), pa.string(), pa.float64(), pa.bool_()
_OWNERS = {"search": _KEY, "user": _KEY, "session": _KEY, "time": _NUMBER}
SCHEMAS: dict[Kind, pa.Schema] = {
    "searches": pa.schema(
        _OWNERS
        | {"query": _KEY, "words": _TEXT, "model": _TEXT, "milliseconds": _NUMBER}
        | {"is_first_page": _FLAG, "rules": pa.list_(_TEXT), "items": pa.list_(_TEXT)}
        | {"is_miss": _FLAG, "added": pa.list_(_TEXT), "record": pa.binary()}
        | {"revision": pa.int64()}
    ),
    "events": pa.schema(
        _OWNERS
        | {"item": _TEXT, "name": _TEXT, "is_click": _FLAG, "is_sale": _FLAG, "revenue": _NUMBER}
        | {"identity": _KEY, "currency": _TEXT}
    ),
    "counts": pa.schema({"time": _NUMBER, "name": _TEXT, "count": pa.int64()}),
    "sales": pa.schema({"search": _KEY, "item": _TEXT, "name": _TEXT}),
    "queries": pa.schema({"words": _TEXT, "searches": pa.int64(), "clicked": pa.int64()}),
    "misses": pa.schema(
        {"words": _TEXT, "item": _TEXT, "searches": pa.int64(), "clicked": pa.int64()}
    ),
}
"""Ids are hashed, with 0 for none. A search's `record` is its line of the log.

Of the searches in which the engine found nothing, "misses" has a row for each added item, and one
with an empty item for each query. "counts" has how many searches, late answers and events of each
name arrived in the five minutes from a time. "sales" has each with the search that led to it.
"""
FORMAT_VERSION = 4
SEARCHES, LATE = "(searches)", "(late)"
COUNTED_SECONDS = 300
_ADDED_LATER = {
    "is_miss": pa.scalar(False),
    "added": pa.scalar([], pa.list_(_TEXT)),
    "revision": pa.scalar(0),
    "currency": pa.scalar(""),
}
GROUP_ROWS = 4_096
_MAX_PARTS = 12


def days_later(day: str, number: int) -> str:
    return str(date.fromisoformat(day) + timedelta(number))


def keys_of(texts: list[str | None]) -> np.ndarray:
    keys = hash_strings([text or "" for text in texts])
    return keys * np.array(list(map(bool, texts)), np.uint64)


def read_part(file: pq.ParquetFile, names: Sequence[str], group: int | None = None) -> pa.Table:
    """All of it, or one group of rows.

    In format 1, only a search's record has its `items`.
    """
    groups = range(file.num_row_groups) if group is None else [group]
    table = file.read_row_groups(groups, names, use_threads=False)
    if "items" in names and "items" not in table.column_names:
        records = file.read_row_groups(groups, ["record"])["record"].to_pylist()
        items = [id_texts(from_json(record)["items"]) for record in records]
        table = table.append_column("items", pa.array(items, pa.list_(_TEXT)))
    for name, value in _ADDED_LATER.items():
        if name in names and name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table.select(names)


class Summary(BaseModel):
    searches: int = 0
    clicked: int = 0
    """The searches that had a click."""
    visitors: int = 0
    buyers: int = 0
    revenue: float = 0
    """In the day's main currency."""
    currencies: dict[str, tuple[int, float]] = {}
    """Of those that sales name, the number of sales and their sum."""
    p50: float | None = None
    p99: float | None = None
    models: list[str] = []
    """The versions that answered, in the order of their first answers."""
    fired: dict[int, dict[str, int]] = {}
    """By revision and a rule's name, in how many answers it moved or hid an item."""


class Day(BaseModel):
    parts: dict[str, list[str]] = {}
    sources: set[str] = set()
    """The log's files that have its records."""
    summary: Summary = Summary()


class Place(BaseModel):
    """How far one of the log's files has been read."""

    path: str = ""
    read: int = 0
    last_line: int = 0
    """The length and the checksum of the last line that was read."""
    checksum: int = 0
    stamp: tuple[int, int] | None = None
    """As in `Stored`, then."""

    @property
    def is_gone(self) -> bool:
        return not stored(self.path)


class Contents(BaseModel):
    format_version: int = FORMAT_VERSION
    places: dict[str, Place] = {}
    """By the file's name."""
    erasures: int = 0
    """A checksum of those that have been applied."""
    damaged_lines: int = 0
    days: dict[str, Day] = {}


class Days:
    """One process at a time changes it, in `roll_up`. Others see a change once it is saved."""

    def __init__(self, registry: Registry, in_memory: bool = False, folder: Path | None = None):
        """With `in_memory`, changes need no lock and no room on the disk, and cannot be saved."""
        self._unsaved: dict[str, pa.Buffer] | None = {} if in_memory else None
        self.folder = folder or registry.rollup.path
        self._path = self.folder / "contents.json"
        try:
            self.contents = Contents.model_validate_json(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            self.contents = Contents()
        self.contents.format_version = FORMAT_VERSION

    @property
    def names(self) -> list[str]:
        """As YYYY-MM-DD, the latest first."""
        return sorted(self.contents.days, reverse=True)

    def files(self, day: str, kind: Kind) -> Iterator[pq.ParquetFile]:
        """The latest first."""
        own = self.contents.days.get(day, Day())
        for name in reversed(own.parts.get(kind, [])):
            with self._open(day, name) as file:
                yield file

    def read(self, day: str, kind: Kind, columns: Sequence[str] | None = None) -> pa.Table:
        names = columns or SCHEMAS[kind].names
        tables = [read_part(file, names) for file in self.files(day, kind)]
        return pa.concat_tables([SCHEMAS[kind].empty_table().select(names), *reversed(tables)])

    def append(self, day: str, kind: Kind, table: pa.Table) -> None:
        """Small parts are merged, so that a day keeps few."""
        parts = self.contents.days.setdefault(day, Day()).parts.setdefault(kind, [])
        while parts and (
            len(parts) >= _MAX_PARTS or self._rows(day, parts[-1]) <= len(table) < 20_000
        ):
            with self._open(day, parts.pop()) as file:
                table = pa.concat_tables([read_part(file, table.column_names), table])
        parts.append(self._written(day, kind, table))

    def replace(self, day: str, kind: Kind, table: pa.Table) -> None:
        self.contents.days[day].parts[kind] = [self._written(day, kind, table)]

    def forget_details(self) -> None:
        """The next roll-up reads the whole log again. The summaries stay until then."""
        contents = self.contents
        for day in contents.days.values():
            day.parts.clear()
        contents.places.clear()
        contents.damaged_lines = 0

    def save(self) -> None:
        write_text(self._path, self.contents.model_dump_json())
        self.remove_unlisted()

    def remove_unlisted(self) -> None:
        for folder in self.folder.glob("????-??-??"):
            parts = self.contents.days.get(folder.name, Day()).parts
            kept = {name for names in parts.values() for name in names}
            if not kept:
                shutil.rmtree(folder)
            for path in folder.glob("*.parquet"):
                if path.name not in kept:
                    path.unlink()

    def _open(self, day: str, name: str) -> pq.ParquetFile:
        return pq.ParquetFile((self._unsaved or {}).get(name, self.folder / day / name))

    def _rows(self, day: str, name: str) -> int:
        with self._open(day, name) as file:
            return int(file.metadata.num_rows)

    def _written(self, day: str, kind: Kind, table: pa.Table) -> str:
        name = f"{kind}-{uuid.uuid4().hex[:12]}.parquet"
        texts = ["words", "model", "name", "currency", "items.list.element"]
        options = {"compression": "zstd", "use_dictionary": texts, "write_statistics": False}
        data = pa.BufferOutputStream()
        pq.write_table(table, data, GROUP_ROWS, **options)
        if self._unsaved is None:
            (self.folder / day).mkdir(parents=True, exist_ok=True)
            (self.folder / day / name).write_bytes(data.getvalue())
        else:
            self._unsaved[name] = data.getvalue()
        return name
