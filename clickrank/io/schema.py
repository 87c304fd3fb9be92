"""The merged schema of all input files. The bundle stores it to convert scoring input alike."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
from pydantic import BaseModel

from clickrank.config import Columns, Dialect
from clickrank.io.inference import KindCounts, majority_kind
from clickrank.io.values import TYPES, Kind, convert
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, match_names
from encoders.core.arrays import to_arrow


class Schema(BaseModel):
    kinds: dict[str, Kind]
    separators: dict[str, str]
    dialect: Dialect

    def column(self, name: str, values: pa.Array, origin: str) -> pa.Array:
        try:
            return convert(values, self.kinds[name], self.dialect, self.separators.get(name))
        except (ClickrankError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ClickrankError(f"{origin}, column {name!r}: {error}") from None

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


def declared_kinds(columns: Columns) -> dict[str, Kind]:
    """The kinds that follow from the config, whatever the values look like."""
    kinds: dict[str, Kind] = dict.fromkeys(
        [*columns.ids, *columns.flags, *columns.chosen], "category"
    )
    kinds |= {name: "number" for name in (columns.label, columns.position) if name}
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
