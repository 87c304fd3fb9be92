"""The first rows of a log, typed as far as they can be without a config."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from clickrank.config import Dialect
from clickrank.ingest.readers import Reader
from clickrank.ingest.shapes import exploded, lists_of_objects
from clickrank.io.context import ReadContext
from clickrank.io.fields import PREFIX
from clickrank.io.sources import Source
from clickrank.io.values.conversion import Kind, convert
from clickrank.io.values.schema import infer, majority_kind
from clickrank.onboarding.guesses.vocabulary import named_like
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names
from encoders.columns.arrays import to_arrow

SAMPLE_ROWS = 100_000
SAMPLE_FILES = 8


@dataclass
class Sample:
    frame: pd.DataFrame
    kinds: dict[str, Kind]
    doubts: list[str] = field(default_factory=list)

    def of_kind(self, *kinds: Kind) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds or not kinds]

    def filled(self) -> list[str]:
        """The columns that have any value."""
        return [name for name in self.kinds if self.frame[name].notna().any()]

    def rows(self, kept: pd.Series) -> "Sample":
        return Sample(self.frame[kept].reset_index(drop=True), self.kinds)

    def distinct(self, name: str) -> int:
        return self.frame[name].nunique() if self.kinds[name] not in ("list", "vector") else 0


def head_of(source: Source, reader: Reader, dialect: Dialect) -> pa.Table | None:
    for subject, table in reader.records(ReadContext(source, dialect, SAMPLE_ROWS)):
        if subject in ("events", "actions"):
            return with_objects_as_rows(table) if reader.format.is_table else table
    return None


def with_objects_as_rows(table: pa.Table) -> pa.Table:
    for name, (sizes, fields) in lists_of_objects(table):
        items = named_like("item", fields) or [key for key in fields if key == "id"]
        if not items:
            continue
        if items[0] == "id":  # which would be taken for the row's values
            fields = {
                f"{name}.id" if key == "id" else key: values for key, values in fields.items()
            }
        # Objects with times of their values are a visit's events, and have no position.
        is_list_of_shown = not named_like("time", fields) and not named_like("position", fields)
        return exploded(table, name, (sizes, fields), "position" if is_list_of_shown else None)
    return table


def spaced(sources: Sequence[Source]) -> Sequence[Source]:
    """A few files from all over the log."""
    return sources[:: math.ceil(len(sources) / SAMPLE_FILES) or 1]


def sample_of(tables: Sequence[pa.Table], dialect: Dialect) -> Sample:
    frames, kinds, doubts = [], dict[str, Kind](), []
    for table in tables:
        table, columns = table.rename_columns(match_names(table.column_names, kinds)), {}
        for name in (name for name in table.column_names if not name.startswith(PREFIX)):
            values = to_arrow(table[name])
            try:
                kind = kinds.get(name) or majority_kind(infer(name, values, dialect)[1])
                values = convert(values, kind, dialect, None)
            except (ClickrankError, pa.ArrowException) as error:
                doubts.append(f"Column {name!r}: {error}")
                kind, values = "category", pa.nulls(len(values), pa.string())
                if not pa.types.is_nested(table[name].type):
                    values = convert(to_arrow(table[name]), kind, dialect, None)
            kinds[name], columns[name] = kind, values
        frames.append(pa.table(columns).to_pandas())
    return Sample(pd.concat(frames, ignore_index=True), kinds, list(dict.fromkeys(doubts)))
