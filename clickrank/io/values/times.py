"""Parsing UTC timestamps from epoch numbers and common date formats."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from clickrank.config import Dialect
from clickrank.io.values.numbers import Clues, clues_in, matches
from clickrank.util.errors import ClickrankError
from encoders.columns.arrays import is_text, to_floats

MOMENT = pa.timestamp("us", "UTC")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
SHORT_DATE = r"^(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d{2})(\D|$)"
_TIME = r"(?:[T ,:]+(?:at )?\d{1,2}:\d{2}.{0,70})?$"
_YEAR_LAST = rf"^[a-z]{{3}} ({_MONTH}) +(\d{{1,2}}) (\d{{1,2}}:[\d:]+(?: \S+)?) (\d{{4}})$"
_CLOCK = r"(:\d{2}(?:[.,]\d+)?(?:\s*[ap]m)?)\s*"
# To what pandas reads rightly. It takes GMT+1 for an hour behind, as POSIX does.
_RESPELLINGS = (
    (_YEAR_LAST, r"\1 \2 \4 \3"),
    (r"(\d) \([^()]*\)$", r"\1"),
    (_CLOCK + r"(?:utc|gmt)\s*([-+])", r"\1 \2"),
    (_CLOCK + r"([-+])(\d(?::\d{2})?)$", r"\1 \20\3"),
    (_CLOCK + r"([-+]\d{2})$", r"\1 \2:00"),
)
DATE = (
    r"^(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/]\d{1,2}[-/]\d{2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}[-/ ]{_MONTH}[-/ ]|{_MONTH} \d{{1,2}},? )\d{{2,4}}){_TIME}"
    rf"|(?i:{_YEAR_LAST})"
)
_ZONE = _CLOCK + r"(?:z|[a-z]{3,5}|[a-z]+/[a-z_/]+|[-+]\d{2}:?\d{2}(?: [a-z]+)?)$"
_MAX_FORMATS = 12


def parse_times(values: pa.Array, dialect: Dialect) -> pa.Array:
    """Null where a value is not a time. Times without a zone are taken in `dialect.timezone`."""
    if values.type == MOMENT:
        return values
    if is_text(values.type):
        return _from_text(values, dialect)
    if not pa.types.is_temporal(values.type):
        return _from_numbers(to_floats(values), dialect.timezone)
    if getattr(values.type, "tz", None):
        return values.cast(MOMENT, safe=False)
    return _localised(values.cast(pa.timestamp("us"), safe=False), dialect.timezone)


def _localised(naive: pa.Array, zone: str) -> pa.Array:
    if zone != "UTC":
        naive = pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest")
    return naive.cast(MOMENT)


def _from_numbers(numbers: np.ndarray, zone: str) -> pa.Array:
    known = numbers[~np.isnan(numbers)]
    for digits, layout in ((8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")):
        years = known / 10 ** (digits - 4)
        if len(known) and years.min() >= 1950 and years.max() < 2100:
            integers = pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False)
            dates = pc.strptime(integers.cast(pa.string()), layout, "us", error_is_null=True)
            if len(dates) - dates.null_count == len(known):
                return _localised(dates, zone)
    if len(known) and known.min() > 36_526 and known.max() < 55_000:
        seconds = ((numbers - 25_569) * 86_400).round()  # Excel serial dates, from 2000 to 2050
        return _localised(_from_numbers(seconds, "UTC").cast(pa.timestamp("us")), zone)
    size = np.abs(numbers)  # 1e11 is 1973 in milliseconds and the year 5138 in seconds
    per_unit = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1], 1e-3)
    micros = np.where(size < 1e19, np.round(numbers * per_unit), np.nan)
    return pa.array(micros, from_pandas=True).cast(pa.int64(), safe=False).cast(MOMENT)


def _from_text(texts: pa.Array, dialect: Dialect) -> pa.Array:
    for iso in (MOMENT, pa.timestamp("us")):
        try:
            texts.drop_null()[:1].cast(iso)  # try one value first: a failing cast is slow
            return parse_times(texts.cast(iso), dialect)
        except pa.ArrowInvalid:
            continue
    numeric = matches(texts, r"^-?\d+(?:\.\d*)?$|^\d{5},\d+$")
    numbers = pc.replace_substring(pc.if_else(numeric, texts, None), ",", ".")
    epochs = _from_numbers(to_floats(numbers), dialect.timezone)
    dates = pc.if_else(numeric, None, texts)
    if dates.null_count == len(dates):
        return epochs
    for pattern, replacement in _RESPELLINGS:
        dates = pc.replace_substring_regex(dates, f"(?i){pattern}", replacement)
    day_first = (
        day_comes_first(day_clues(dates)) if dialect.day_first is None else dialect.day_first
    )
    naive = _parse_by_format(_year_first(dates, bool(day_first)).to_pandas())
    zoned = matches(dates, _ZONE)
    return pc.coalesce(
        epochs, pc.if_else(zoned, naive.cast(MOMENT), _localised(naive, dialect.timezone))
    )


def _parse_by_format(texts: pd.Series) -> pa.Array:
    """One vectorised pass per date format that occurs."""
    result = pd.Series(pd.NaT, texts.index, "datetime64[us]")
    unparsed = texts[texts.str.contains(r"\d", na=False)]
    for _ in range(_MAX_FORMATS):
        if unparsed.empty:
            break
        layout = guess_datetime_format(unparsed.iloc[0]) or "mixed"
        if re.match(r"%Y.%d|%m.%d|%d.%m", layout):  # pandas swaps day and month to make a date fit
            unparsed = unparsed.iloc[1:]
            continue
        parsed = pd.to_datetime(unparsed, format=layout, utc=True, errors="coerce")
        parsed = parsed.dropna()
        result[parsed.index] = parsed.dt.tz_localize(None).dt.as_unit("us")
        unparsed = unparsed.drop(parsed.index.union(unparsed.index[:1]))
    return pa.array(result)


def _year_first(texts: pa.Array, day_first: bool) -> pa.Array:
    """Dates such as 25/03/2025 as 2025-03-25, and null if they don't fit the order."""
    day, month = (r"\1", r"\2") if day_first else (r"\2", r"\1")
    swapped = pc.replace_substring_regex(texts, SHORT_DATE, rf"\3-{month}-{day}\4")
    for century, years in (("19", "69|[7-9]\\d"), ("20", "\\d\\d")):  # as strptime has it
        swapped = pc.replace_substring_regex(swapped, f"^({years})-", rf"{century}\1-")
    swapped = pc.if_else(matches(swapped, r"^\d{4}-(?:1[3-9]|[2-9]\d)"), None, swapped)
    return pc.if_else(matches(texts, SHORT_DATE), swapped, texts)


def day_clues(texts: pa.Array) -> Clues:
    short = texts.filter(matches(texts, SHORT_DATE))
    if not len(short):
        return {}
    fields = pc.extract_regex(short, SHORT_DATE.replace(r"(\D|$)", ""))
    first, second = (fields.field(name).cast(pa.int8()) for name in ("first", "second"))
    months = pc.greater(second, 12)
    years = pc.and_not(matches(short, r"^\d\d-\d\d-\d\d(\D|$)"), months)
    days = pc.and_not(pc.or_(pc.greater(first, 12), matches(short, r"^\d+\.")), years)
    return clues_in(short, day=days, month=months, year=years, unclear=pc.not_equal(first, second))


def day_comes_first(clues: Clues) -> bool | None:
    """None if no value depends on it."""
    day, month = clues.get("day"), clues.get("month")
    if bool(day) != bool(month):
        return bool(day)
    if "year" in clues and not day:
        raise ClickrankError(
            f"{clues['year']!r} does not show where the year is. If it comes first, write it "
            "with four digits. If it comes last, set data.day_first to true or false."
        )
    if "unclear" in clues:
        shown = (
            f"{day!r} and {month!r} disagree on" if day else f"{clues['unclear']!r} does not show"
        )
        raise ClickrankError(
            f"{shown} whether the day or the month comes first. "
            "Set data.day_first to true or false."
        )
    return None
