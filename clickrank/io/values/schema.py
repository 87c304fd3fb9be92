"""The merged schema of all input files. The bundle stores it to convert scoring input alike."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
from pydantic import BaseModel

from clickrank.config import Columns, Dialect
from clickrank.io.values.conversion import TYPES, Kind, convert
from clickrank.io.values.inference import KindCounts, majority_kind
from clickrank.io.values.numbers import Clues, decimal_mark
from clickrank.io.values.times import day_comes_first
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing, match_names
from encoders.columns.arrays import to_arrow


class Schema(BaseModel):
    kinds: dict[str, Kind]
    separators: dict[str, str]
    dialect: Dialect
    dialects: dict[str, Dialect] = {}
    """Of the columns whose values showed their decimal mark or their order of day and month."""

    def column(self, name: str, values: pa.Array, origin: str) -> pa.Array:
        dialect = self.dialects.get(name, self.dialect)
        try:
            return convert(values, self.kinds[name], dialect, self.separators.get(name))
        except (ClickrankError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ClickrankError(f"{origin}, column {name!r}: {error}") from None

    def with_dialects(self, files: Sequence[tuple[str, Mapping[str, Clues]]]) -> "Schema":
        """Decides how each column is spelled, from the clues in all the named files."""
        merged: dict[str, Clues] = {}
        origins: dict[str, list[str]] = {}
        for file, clues in files:
            for name, own in zip(match_names(list(clues), self.kinds), clues.values(), strict=True):
                if own.keys() - merged.setdefault(name, {}).keys():
                    origins.setdefault(name, []).append(file)
                merged[name] = own | merged[name]
        dialects = {}
        for name in filter(origins.__contains__, self.kinds):
            try:
                dialects[name] = spelled(self.dialect, self.kinds[name], merged[name])
            except ClickrankError as error:
                raise ClickrankError(
                    f"{listing(origins[name])}, column {name!r}: {error}"
                ) from None
        learned = {name: found for name, found in dialects.items() if found != self.dialect}
        return self.model_copy(update={"dialects": learned})

    def with_known_names(self, table: pa.Table) -> pa.Table:
        return table.rename_columns(match_names(table.column_names, self.kinds))

    def conform(self, table: pa.Table, names: Iterable[str], origin: str) -> dict[str, pa.Array]:
        """The named columns, converted to their kinds. An absent column is all nulls."""
        present = set(table.column_names)
        return {
            name: self.column(name, to_arrow(table[name]), origin)
            if name in present
            else pa.nulls(len(table), TYPES[self.kinds[name]])
            for name in names
        }


def spelled(dialect: Dialect, kind: Kind, clues: Clues) -> Dialect:
    """The dialect, completed by a column's clues."""
    if kind == "number" and dialect.decimal is None:
        return dialect.model_copy(update={"decimal": decimal_mark(clues)})
    if kind == "time" and dialect.day_first is None:
        return dialect.model_copy(update={"day_first": day_comes_first(clues)})
    return dialect


def declared_kinds(columns: Columns) -> dict[str, Kind]:
    """The kinds that follow from the config, whatever the values look like."""
    kinds: dict[str, Kind] = dict.fromkeys(
        [*columns.ids, *columns.flags, *columns.chosen], "category"
    )
    numbers = columns.label, columns.position, columns.engine_rank
    kinds |= {name: "number" for name in numbers if name}
    kinds |= {name: "time" for name in [columns.time] if name}
    return kinds | dict.fromkeys(columns.lists, "list")


def merge_schemas(
    file_schemas: Iterable[Mapping[str, Mapping[str, int]]], columns: Columns, dialect: Dialect
) -> Schema:
    """Sums each column's kind counts over the files. Its name is spelled as first seen."""
    totals: dict[str, KindCounts] = {}
    for file_schema in file_schemas:
        names = match_names(list(file_schema), totals)
        for name, kind_counts in zip(names, file_schema.values(), strict=True):
            totals.setdefault(name, KindCounts()).update(kind_counts)
    declared, kinds = declared_kinds(columns), {}
    for name in sorted(totals, key=lambda name: (canonical(name), name)):
        found = majority_kind(totals[name])
        stays_list = name in columns.categorical and found == "list"
        kinds[name] = found if stays_list else declared.get(name, found)
    return Schema(kinds=kinds, separators=columns.lists, dialect=dialect)
