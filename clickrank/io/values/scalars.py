"""A request's few JSON values, converted without Arrow, whose every call costs more than they do.

Each function gives what `Schema.column` gives for the same values.
"""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import islice
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.io.values.conversion import NO_BREAK, NULL_WORDS, as_id, as_text, unreadable
from clickrank.io.values.schema import Schema
from clickrank.util.errors import ClickrankError
from encoders.columns.arrays import to_arrow, to_seconds

_TEXT_TYPES = frozenset([str, int, NoneType])
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d:\d\d)?", re.ASCII)
_EPOCH = re.compile(r"\d{10}(\d{3})?", re.ASCII)


def converted(values: list[Any], column: str, schema: Schema) -> list[Any] | np.ndarray | None:
    """Numbers and seconds as an array with NaN, and texts and their lists as a list with None.

    None if any value is unusual for the column's kind: only `Schema.column` reads those.
    """
    kind = schema.kinds[column]
    if kind == "category":
        texts = _usual_texts(values)
        return list(map(as_text, texts)) if texts and column in schema.texts else texts
    if kind == "number":
        return _usual_numbers(values)
    if kind == "time":
        return _usual_times(values, schema.dialect.timezone == "UTC")
    return _usual_lists(values) if kind == "list" else None


def unreadable_places(values: list[Any], name: str, schema: Schema) -> list[int]:
    """The places of the values that the column's kind cannot hold."""
    if converted(values, name, schema) is not None:
        return []
    lost = _read_in_parts(values, lambda raw: unreadable(raw, schema.column(name, raw, "")), True)
    return np.flatnonzero(lost).tolist()


def _read_in_parts(values: list[Any], read: Callable[[pa.Array], np.ndarray], lost: Any) -> list:
    """By halves, to find the values that make `read` fail. They get `lost`."""
    try:
        return read(to_arrow(values)).tolist()
    except (ClickrankError, pa.ArrowException):
        if len(values) == 1:
            return [lost]
    half = len(values) // 2
    return _read_in_parts(values[:half], read, lost) + _read_in_parts(values[half:], read, lost)


def _usual_texts(values: list[Any]) -> list[Any] | None:
    if _are_clean_texts(values):
        return values
    return list(map(_id_text, values)) if _TEXT_TYPES.issuperset(map(type, values)) else None


def _usual_numbers(values: list[Any]) -> np.ndarray | None:
    types = set(map(type, values))
    if not (types <= {int, float, NoneType} or types <= {bool, NoneType}):
        return None
    try:
        return np.array(values, np.float64)
    except OverflowError:
        return None


def _usual_times(values: list[Any], is_utc: bool) -> np.ndarray | None:
    times = [_common_time(value, is_utc) for value in values]
    if sum(map(math.isnan, times)) > sum(value is None for value in values):
        return None
    return np.array(times)


def _usual_lists(values: list[Any]) -> list[Any] | None:
    if not {list, NoneType}.issuperset(map(type, values)):
        return None
    members = [member for value in values if value for member in value]
    texts = _usual_texts(members)
    if texts is None:
        return None
    if texts is members:
        return values
    remaining = iter(texts)
    return [None if value is None else list(islice(remaining, len(value))) for value in values]


def id_texts(values: Sequence[Any]) -> Sequence[str | None]:
    """Each value as a category's text. A list or an object is None, as a missing value is."""
    if _are_clean_texts(values):
        return values
    return [_id_text(value) for value in values]


def _id_text(value: Any) -> str | None:
    """As `as_id`, which the usual values do not need."""
    if type(value) is int:
        return str(value)
    if type(value) is not str:
        return None if value is None else as_id(value)
    text = value.strip()
    return as_id(text) if text.endswith(".0") or text in NULL_WORDS or not text.isascii() else text


def _are_clean_texts(values: Sequence[Any]) -> bool:
    try:
        stripped = list(map(str.strip, values))
    except TypeError:
        return False
    joined = "\n".join(stripped) + "\n"
    if not joined.isascii() and NO_BREAK.search(joined):
        return False
    return ".0\n" not in joined and stripped == list(values) and NULL_WORDS.isdisjoint(stripped)


def seconds(values: Sequence[Any], column: str, schema: Schema) -> list[float]:
    """Times in seconds since 1970, and NaN for a value that is not a time."""
    is_utc = schema.dialect.timezone == "UTC"
    times = [_common_time(value, is_utc) for value in values]
    others: dict[type, list[int]] = {}
    for index, time in enumerate(times):
        if math.isnan(time) and isinstance(values[index], str | int | float):
            others.setdefault(type(values[index]), []).append(index)
    for indices in others.values():
        some = [values[index] for index in indices]
        read = _read_in_parts(some, lambda raw: to_seconds(schema.column(column, raw, "")), np.nan)
        for index, time in zip(indices, read, strict=True):
            times[index] = time
    return times


def plain_seconds(value: Any) -> float:
    """Without a model's schema: ISO 8601, by default in UTC, or a time since 1970. Else NaN."""
    return _common_time(value, is_utc=True)


def _common_time(value: Any, is_utc: bool) -> float:
    """ISO 8601, or seconds or milliseconds since 1970. NaN for all else."""
    if type(value) is str and _ISO_TIME.fullmatch(value):
        try:
            time = datetime.fromisoformat(value)
        except ValueError:
            return math.nan
        if time.tzinfo:
            return time.timestamp()
        return time.replace(tzinfo=UTC).timestamp() if is_utc else math.nan
    if type(value) is str and _EPOCH.fullmatch(value):
        value = int(value)
    if type(value) not in (int, float) or not 1e9 <= value < 1e13:
        return math.nan
    return round(value * (1e6 if value < 1e11 else 1e3)) / 1e6
