"""Each column's kind, inferred from all input files. A bundle stores it, to read input alike."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from clickrank.config import Columns, Dialect
from clickrank.io.values.conversion import TYPES, Kind, as_texts, clean_text, convert
from clickrank.io.values.numbers import Clues, decimal_clues, decimal_mark, matches, parse_numbers
from clickrank.io.values.times import DATE, day_clues, day_comes_first, parse_times
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing, match_names
from encoders.columns.arrays import decoded, is_list, is_text, to_arrow, to_floats

KindCounts = Counter[str]
"""Values per kind. Under "id" are digits that a float would change: `007`, or 19 of them."""

CLEAR_MAJORITY = 0.9
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:ids?|sku|code|key|zip|ean|isbn)$|^id[\W_])|[a-z]I[dD]$")
_ID_VALUE = r"^-?(?:0\d+|\d{16,})$"
_MISSING_AMONG_NUMBERS = pa.array(["NA", "na", "n/a", "None", "none", "-", "?", "NAN", "NaT"])


class Schema(BaseModel):
    kinds: dict[str, Kind]
    separators: dict[str, str]
    dialect: Dialect
    dialects: dict[str, Dialect] = {}
    """Of the columns whose values showed their decimal mark or their order of day and month."""
    texts: list[str] = []
    """The query's columns that are no ids. They are read in one spelling, whatever was typed."""

    def column(self, name: str, values: pa.Array, origin: str) -> pa.Array:
        dialect = self.dialects.get(name, self.dialect)
        try:
            typed = convert(values, self.kinds[name], dialect, self.separators.get(name))
        except (ClickrankError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ClickrankError(f"{origin}, column {name!r}: {error}") from None
        return as_texts(typed) if name in self.texts else typed

    def with_dialects(self, files: Sequence[tuple[str, Mapping[str, Clues]]]) -> "Schema":
        """Decides how each column is spelled, from the clues in all the named files."""
        merged: dict[str, Clues] = {}
        origins: dict[str, list[str]] = {}
        for file, clues in files:
            for name, new in zip(match_names(list(clues), self.kinds), clues.values(), strict=True):
                if new.keys() - merged.setdefault(name, {}).keys():
                    origins.setdefault(name, []).append(file)
                merged[name] = new | merged[name]
        dialects = {}
        for name in filter(origins.__contains__, self.kinds):
            try:
                dialects[name] = spelled(self.dialect, self.kinds[name], merged[name])
            except ClickrankError as error:
                origin = listing(origins[name])
                raise ClickrankError(f"{origin}, column {name!r}: {error}") from None
        learned = {name: dialect for name, dialect in dialects.items() if dialect != self.dialect}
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
    numbers = columns.label, columns.position, columns.engine_rank, columns.quantity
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
        kind = majority_kind(totals[name])
        stays_list = name in columns.categorical and kind == "list"
        kinds[name] = kind if stays_list else declared.get(name, kind)
    ids = {columns.user, columns.session, *columns.categorical}
    texts = [name for name in columns.query if kinds.get(name) == "category"]
    texts = [name for name in texts if name not in ids and not named_like_id(name)]
    return Schema(kinds=kinds, separators=columns.lists, dialect=dialect, texts=texts)


def named_like_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def majority_kind(kind_counts: KindCounts) -> Kind:
    total = kind_counts.total()
    if kind_counts["vector"] + kind_counts["list"] >= (1 - CLEAR_MAJORITY) * total > 0:
        return "vector" if kind_counts["vector"] > kind_counts["list"] else "list"
    if not kind_counts["id"] and kind_counts["number"] >= CLEAR_MAJORITY * total > 0:
        return "number"
    return "time" if kind_counts["time"] >= CLEAR_MAJORITY * total > 0 else "category"


def settled(texts: pa.Array, kind: Kind, dialect: Dialect, clues: Clues) -> tuple[Dialect, bool]:
    """A dialect to read the texts in, and whether it is certain without the column's other values.

    What the texts show of their spelling is added to `clues`.
    """
    if kind == "number" and dialect.decimal is None:
        clues |= (shown := decimal_clues(texts))
        decimal = "," if "comma" in shown and "point" not in shown else "."
        is_clear = ("point" in shown) != ("comma" in shown)
        is_certain = is_clear or shown.keys().isdisjoint({"lone_comma", "lone_point"})
        return dialect.model_copy(update={"decimal": decimal}), is_certain
    if kind == "time" and dialect.day_first is None:
        clues |= (shown := day_clues(texts))
        day_first = "day" in shown or "month" not in shown
        is_clear = ("day" in shown) != ("month" in shown)
        is_certain = is_clear or shown.keys().isdisjoint({"unclear", "year"})
        return dialect.model_copy(update={"day_first": day_first}), is_certain
    return dialect, True


def infer(
    name: str, values: pa.Array, dialect: Dialect, clues: Clues | None = None
) -> tuple[pa.Array, KindCounts]:
    """The column, converted if that is sure to lose nothing, and its values counted by kind."""
    values = decoded(values)
    present = len(values) - values.null_count
    if not present:
        return values, KindCounts()
    if is_text(values.type):
        return _infer_text(name, values, dialect, {} if clues is None else clues)
    if is_list(values.type):
        return values, KindCounts({_list_kind(values): present})
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return values, KindCounts(time=present)
    if pa.types.is_temporal(values.type) or pa.types.is_binary(values.type):
        return values, KindCounts(category=present)
    numbers = to_floats(values)
    if named_like_id(name) and not _has_fractions(numbers):
        return values, KindCounts(id=present)
    too_long = 0 if pa.types.is_floating(values.type) else int((np.abs(numbers) >= 1e15).sum())
    return values, +KindCounts(id=too_long, number=present - too_long)


def _list_kind(lists: pa.Array) -> Kind:
    members = lists.flatten()
    is_vector = pa.types.is_floating(members.type) and _has_fractions(to_floats(members))
    return "vector" if is_vector else "list"


def _has_fractions(numbers: np.ndarray) -> bool:
    return bool((np.nan_to_num(numbers) % 1).any())


def _infer_text(
    name: str, values: pa.Array, dialect: Dialect, clues: Clues
) -> tuple[pa.Array, KindCounts]:
    levels = values.dictionary_encode()
    texts = clean_text(levels.dictionary.cast(pa.string()))
    counts = np.bincount(levels.indices.drop_null().to_numpy(), minlength=len(texts))

    def n_rows(mask: pa.Array) -> int:
        return int(counts[mask.to_numpy(zero_copy_only=False)].sum())

    present = n_rows(texts.is_valid())
    bracketed = matches(texts, r"(?s)^\[.*\]$")
    if n_rows(bracketed) >= CLEAR_MAJORITY * present > 0:
        fractional = pc.any(matches(texts[:100], r"^\[[-+\d.e,\s]*\d\.\d*[1-9][-+\d.e,\s]*\]$"))
        kind: Kind = "vector" if fractional.as_py() else "list"
        return convert(texts, kind, dialect, None).take(levels.indices), KindCounts({kind: present})
    known = pc.if_else(pc.is_in(texts, _MISSING_AMONG_NUMBERS), None, texts)
    present = n_rows(known.is_valid())
    kind = "time" if n_rows(matches(known, DATE)) >= CLEAR_MAJORITY * present > 0 else "number"
    if kind == "number":
        ids = n_rows(matches(known, r"^-?\d+$" if named_like_id(name) else _ID_VALUE))
        if ids and not (named_like_id(name) and n_rows(matches(known, r"^-?\d+[.,]\d+$"))):
            numbers = n_rows(matches(known, r"^-?\d+(?:\.\d+)?$")) - ids
            return values, +KindCounts(id=ids, number=numbers, category=present - ids - numbers)
        if dialect.decimal == "." and pc.match_substring(known, ",").true_count:
            known = pc.if_else(matches(known, r"^\d+,(?:\d{1,2}|\d{4,})$"), None, known)
    dialect, certain = settled(known, kind, dialect, clues)
    typed = parse_times(known, dialect) if kind == "time" else parse_numbers(known, dialect.decimal)
    parsed = n_rows(typed.is_valid())
    kind_counts = KindCounts({kind: parsed, "category": present - parsed})
    # Another file may make this a category, where "yes" has to be "yes" and not 1.
    lossless = certain and parsed == present > 0 and not n_rows(matches(known, "^[a-z]+$"))
    return (typed.take(levels.indices) if lossless else values), kind_counts
