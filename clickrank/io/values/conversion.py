"""Turning a column of any type into one of the five kinds. Training and scoring share this."""

import ast
import json
import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Dialect
from clickrank.io.values.numbers import parse_numbers
from clickrank.io.values.times import MOMENT, parse_times
from clickrank.util.errors import ClickrankError
from clickrank.util.names import plain_text
from encoders.columns.arrays import decoded, is_list, is_text, to_arrow, to_text, value_text

Kind = Literal["category", "number", "time", "list", "vector"]
TYPES: dict[Kind, pa.DataType] = {
    "category": pa.string(),
    "number": pa.float64(),
    "time": MOMENT,
    "list": pa.list_(pa.string()),
    "vector": pa.list_(pa.float32()),
}
# "NA" and "None" are missing only among numbers: Namibia and "no extras" are real levels.
NULL_WORDS = {"", "NULL", "null", "Null", "\\N", "NaN", "nan", "N/A", "#N/A", "<NA>"}
_PLAIN_NULL_WORDS = set(map(plain_text, NULL_WORDS))
_NULL_TEXTS = pa.array(NULL_WORDS)
NO_BREAK = re.compile("[\u00a0\u2007\u202f]")  # spaces that come with pasted text
_WHOLE = re.compile(r"^(-?(?:0|[1-9]\d*))\.0$", re.ASCII)


def convert(values: pa.Array, kind: Kind, dialect: Dialect, separator: str | None) -> pa.Array:
    """Values that don't fit the kind become null."""
    if values.null_count == len(values):
        return pa.nulls(len(values), TYPES[kind])
    if kind in ("list", "vector"):
        return _to_lists(decoded(values), kind, dialect, separator)
    if pa.types.is_nested(values.type):
        raise ClickrankError(f"it holds lists or objects where a {kind} was expected.")
    if kind == "category":
        return clean_text(to_text(values))
    values = decoded(values)
    if kind == "time":
        if is_text(values.type):
            return per_level(values, lambda texts: parse_times(clean_text(texts), dialect))
        return parse_times(values, dialect)
    if is_text(values.type):
        return per_level(values, lambda texts: parse_numbers(clean_text(texts), dialect.decimal))
    if pa.types.is_temporal(values.type):
        raise ClickrankError("it holds times where numbers were expected.")
    return values if values.type == pa.float64() else values.cast(pa.float64(), safe=False)


def as_lists(values: pa.Array, separator: str) -> pa.Array:
    return convert(values, "list", Dialect(), separator)


def unreadable(raw: pa.Array, typed: pa.Array) -> np.ndarray:
    """A mask of the values that were present but became null in conversion."""
    raw = decoded(raw)
    cleaned = clean_text(to_text(raw)) if is_text(raw.type) else raw
    lost = pc.and_not(typed.is_null(), cleaned.is_null(nan_is_null=True))
    return lost.to_numpy(zero_copy_only=False)


def per_level(texts: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Applies `function` once per distinct text, which is faster since logs repeat values."""
    levels = texts.dictionary_encode()
    return function(levels.dictionary.cast(pa.string())).take(levels.indices)


def clean_text(texts: pa.Array) -> pa.Array:
    """Trimmed, with null words as nulls, and without the `.0` that float columns give to ids."""
    texts = pc.utf8_trim_whitespace(texts)
    if pc.string_is_ascii(texts).false_count:
        texts = pc.replace_substring_regex(texts, NO_BREAK.pattern, " ")
    if pc.ends_with(texts, ".0").true_count:
        texts = pc.replace_substring_regex(texts, _WHOLE.pattern, r"\1")
    null = pc.is_in(texts, _NULL_TEXTS)
    return pc.if_else(null, None, texts) if null.true_count else texts


def as_id(value: object) -> str | None:
    """One JSON value as a category column reads it: 7, 7.0 and " 7" are one id."""
    text = value_text(value) if isinstance(value, str | int | float) else None
    text = _WHOLE.sub(r"\1", NO_BREAK.sub(" ", (text or "").strip()))
    return None if text in NULL_WORDS else text


def as_text(value: object) -> str | None:
    """One JSON value as a query's text, in its one spelling."""
    text = plain_text(value if isinstance(value, str) else as_id(value) or "")
    if text in _PLAIN_NULL_WORDS:
        return None
    return as_id(text) if text.endswith(".0") else text


def as_texts(texts: pa.Array) -> pa.Array:
    """`as_text` for a category column."""
    return per_level(
        texts, lambda levels: pa.array(map(as_text, levels.to_pylist()), TYPES["category"])
    )


def _to_lists(values: pa.Array, kind: Kind, dialect: Dialect, separator: str | None) -> pa.Array:
    if not is_list(values.type):
        values = per_level(to_text(values), lambda texts: _split(clean_text(texts), separator))
    if not isinstance(values.type, pa.ListType) or values.offset:
        values = pa.concat_arrays([values.cast(pa.list_(values.type.value_type))])
    members = values.values
    if kind == "vector":
        members = convert(members, "number", dialect, None).cast(pa.float32(), safe=False)
    else:
        members = convert(members, "category", dialect, None)
    mask = values.is_null() if values.null_count else None
    return pa.ListArray.from_arrays(values.offsets, members, mask=mask)


def _split(texts: pa.Array, separator: str | None) -> pa.Array:
    if separator and not pc.starts_with(texts, "[").true_count:
        return pc.split_pattern(texts, separator)
    lists = [None if text is None else _members(text, separator) for text in texts.to_pylist()]
    return to_arrow(lists) if any(lists) else pa.array(lists, TYPES["list"])


def _members(text: str, separator: str | None) -> list[Any]:
    if text.startswith("[") and text.endswith("]"):
        # pandas writes a list as its repr, and a NumPy array likewise but without commas.
        for parse in (json.loads, lambda t: ast.literal_eval(t.replace("' '", "', '"))):
            try:
                return list(parse(text))
            except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                continue
        inner = text[1:-1]
        return inner.split(separator or ("," if "," in inner else None))
    return text.split(separator) if separator else [text]
