"""Type inference: counts a column's values by kind, and picks the kind of the majority."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Dialect
from clickrank.io.values.conversion import Kind, clean_text, convert
from clickrank.io.values.numbers import Clues, decimal_clues, matches, parse_numbers
from clickrank.io.values.times import DATE, day_clues, parse_times
from encoders.columns.arrays import decoded, is_list, is_text, to_floats

KindCounts = Counter[str]
"""Values per kind. Under "id" are digits that a float would change: `007`, or 19 of them."""

CLEAR_MAJORITY = 0.9
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:ids?|sku|code|key|zip|ean|isbn)$|^id[\W_])|[a-z]I[dD]$")
_ID_VALUE = r"^-?(?:0\d+|\d{16,})$"
_MISSING_AMONG_NUMBERS = pa.array(["NA", "na", "n/a", "None", "none", "-", "?", "NAN", "NaT"])


def named_like_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def majority_kind(kind_counts: KindCounts) -> Kind:
    total = kind_counts.total()
    if nested := kind_counts["vector"] + kind_counts["list"]:
        if nested >= (1 - CLEAR_MAJORITY) * total:
            return "vector" if kind_counts["vector"] > kind_counts["list"] else "list"
    elif not kind_counts["id"] and kind_counts["number"] >= CLEAR_MAJORITY * total > 0:
        return "number"
    return "time" if kind_counts["time"] >= CLEAR_MAJORITY * total > 0 else "category"


def settled(texts: pa.Array, kind: Kind, dialect: Dialect, clues: Clues) -> tuple[Dialect, bool]:
    """A dialect to read the texts in, and whether it is certain without the column's other values.

    What the texts show of their spelling is added to `clues`.
    """
    if kind == "number" and dialect.decimal is None:
        clues |= (own := decimal_clues(texts))
        doubt, key = own.keys() & {"lone_comma", "lone_point"}, "decimal"
        shown: list[object] = [mark for c, mark in (("point", "."), ("comma", ",")) if c in own]
        fallback: object = "."
    elif kind == "time" and dialect.day_first is None:
        clues |= (own := day_clues(texts))
        doubt, key = own.keys() & {"unclear", "year"}, "day_first"
        shown, fallback = [clue == "day" for clue in ("day", "month") if clue in own], True
    else:
        return dialect, True
    return dialect.model_copy(update={key: [*shown, fallback][0]}), len(shown) == 1 or not doubt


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
    whole = not (np.nan_to_num(numbers) % 1).any()
    too_long = not pa.types.is_floating(values.type) and np.nanmax(np.abs(numbers)) >= 1e15
    is_id = too_long or (whole and named_like_id(name))
    return values, KindCounts({"id" if is_id else "number": present})


def _list_kind(lists: pa.Array) -> Kind:
    members = lists.flatten()
    fractional = (
        pa.types.is_floating(members.type) and (np.nan_to_num(to_floats(members)) % 1).any()
    )
    return "vector" if fractional else "list"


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
            return values, KindCounts(id=ids, category=present - ids)
        if dialect.decimal == "." and pc.match_substring(known, ",").true_count:
            known = pc.if_else(matches(known, r"^\d+,(?:\d{1,2}|\d{4,})$"), None, known)
    dialect, certain = settled(known, kind, dialect, clues)
    typed = parse_times(known, dialect) if kind == "time" else parse_numbers(known, dialect.decimal)
    parsed = n_rows(typed.is_valid())
    kind_counts = KindCounts({kind: parsed, "category": present - parsed})
    # Another file may make this a category, where "yes" has to be "yes" and not 1.
    lossless = certain and parsed == present > 0 and not n_rows(matches(known, "^[a-z]+$"))
    return (typed.take(levels.indices) if lossless else values), kind_counts
