"""A request's few JSON values, converted without Arrow, whose every call costs more than they do.

Each function gives what `Schema.column` gives for the same values.
"""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.io.values.conversion import NULL_WORDS, as_id
from clickrank.io.values.schema import Schema
from clickrank.util.errors import ClickrankError
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.hashing import hash_strings

_NULL_WORDS = frozenset(NULL_WORDS.to_pylist())
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d:\d\d)?", re.ASCII)
_EPOCH = re.compile(r"\d{10}(\d{3})?", re.ASCII)


def category_keys(values: Sequence[Any], missing: np.uint64) -> np.ndarray:
    """The key of each value's level. A missing value, a list or an object gets `missing`."""
    if _are_clean_texts(values):
        return hash_strings(values)
    texts = [str(value) if type(value) is int else as_id(value) for value in values]
    keys = hash_strings([text or "" for text in texts])
    if None in texts:
        keys[[text is None for text in texts]] = missing
    return keys


def _are_clean_texts(values: Sequence[Any]) -> bool:
    try:
        stripped = list(map(str.strip, values))
    except TypeError:
        return False
    joined = "\n".join(stripped) + "\n"
    return ".0\n" not in joined and stripped == list(values) and _NULL_WORDS.isdisjoint(stripped)


def seconds(values: Sequence[Any], column: str, schema: Schema) -> list[float]:
    """Times in seconds since 1970, and NaN for a value that is not a time."""
    is_utc = schema.dialects.get(column, schema.dialect).timezone == "UTC"
    found = [_common_time(value, is_utc) for value in values]
    others: dict[type, list[int]] = {}
    for index, time in enumerate(found):
        if math.isnan(time) and isinstance(values[index], str | int | float):
            others.setdefault(type(values[index]), []).append(index)
    for indices in others.values():
        times = _any_times([values[index] for index in indices], column, schema)
        for index, time in zip(indices, times, strict=True):
            found[index] = time
    return found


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


def _any_times(values: list[Any], column: str, schema: Schema) -> list[float]:
    try:
        return to_seconds(schema.column(column, to_arrow(values), "")).tolist()
    except (ClickrankError, pa.ArrowException):
        if len(values) == 1:
            return [math.nan]
    half = len(values) // 2  # to find the values at fault
    return _any_times(values[:half], column, schema) + _any_times(values[half:], column, schema)
