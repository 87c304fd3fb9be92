"""Parsing UTC timestamps from epoch numbers and common date formats."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from clickrank.config import Dialect
from clickrank.io.numbers import first_where, matches
from clickrank.util.errors import ClickrankError
from encoders.core.arrays import is_text, to_floats

MOMENT = pa.timestamp("us", "UTC")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SHORT_DATE = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.]\d{2}"
_TIME = r"(?:[T ,:]+(?:at )?\d{1,2}:\d{2}.{0,30})?$"
DATE = (
    r"^(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/]\d{1,2}[-/]\d{2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}[-/ ]{_MONTH}[-/ ]|{_MONTH} \d{{1,2}},? )\d{{2,4}}){_TIME}"
)
_ZONE = r":\d{2}(?:[.,]\d+)?\s*(?:[ap]m\s*)?(?:z|utc|gmt|(?:utc|gmt)?[-+]\d{2}(?::?\d{2})?)$"
_MAX_FORMATS = 12

# pandas warns when a date such as 25/03 overrides its dayfirst hint.
warnings.filterwarnings("ignore", "Parsing dates in .* when dayfirst", UserWarning, __name__)


def parse_times(values: pa.Array, dialect: Dialect) -> pa.Array:
    """Null where a value is not a time. Times without a zone are taken in `dialect.timezone`."""
    if values.type == MOMENT:
        return values
    if is_text(values.type):
        return _from_text(values, dialect)
    if not pa.types.is_temporal(values.type):
        return _from_numbers(to_floats(values))
    if getattr(values.type, "tz", None):
        return values.cast(MOMENT, safe=False)
    return _localised(values.cast(pa.timestamp("us"), safe=False), dialect.timezone)


def _localised(naive: pa.Array, zone: str) -> pa.Array:
    if zone != "UTC":
        naive = pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest")
    return naive.cast(MOMENT)


def _from_numbers(numbers: np.ndarray) -> pa.Array:
    known = numbers[~np.isnan(numbers)]
    for digits, layout in ((8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")):
        years = known / 10 ** (digits - 4)
        if len(known) and years.min() >= 1950 and years.max() < 2100:
            integers = pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False)
            dates = pc.strptime(integers.cast(pa.string()), layout, "us", error_is_null=True)
            if len(dates) - dates.null_count == len(known):
                return dates.cast(MOMENT)
    if len(known) and known.min() > 36_526 and known.max() < 55_000 and (known % 1).any():
        numbers = ((numbers - 25_569) * 86_400).round()  # Excel serial dates, from 2000 to 2050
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
    numeric = matches(texts, r"^-?\d+(?:\.\d*)?$")
    epochs = _from_numbers(to_floats(pc.if_else(numeric, texts, None)))
    dates = pc.if_else(numeric, None, texts)
    naive = _parse_by_format(dates.to_pandas(), _day_comes_first(dates, dialect))
    zoned = matches(dates, _ZONE)
    return pc.coalesce(
        epochs, pc.if_else(zoned, naive.cast(MOMENT), _localised(naive, dialect.timezone))
    )


def _parse_by_format(texts: pd.Series, day_first: bool) -> pa.Array:
    """One vectorised pass per date format that occurs."""
    result = pd.Series(pd.NaT, texts.index, "datetime64[us]")
    unparsed = texts[texts.str.contains(r"\d", na=False)]
    for _ in range(_MAX_FORMATS):
        if unparsed.empty:
            break
        year_first = unparsed.str.match(r"\d{4}")
        hint = day_first and not year_first.iloc[0]
        alike = unparsed[year_first == year_first.iloc[0]]
        layout = guess_datetime_format(unparsed.iloc[0], hint) or "mixed"
        parsed = pd.to_datetime(alike, format=layout, dayfirst=hint, utc=True, errors="coerce")
        parsed = parsed.dropna()
        result[parsed.index] = parsed.dt.tz_localize(None).dt.as_unit("us")
        unparsed = unparsed.drop(parsed.index.union(unparsed.index[:1]))
    return pa.array(result)


def _day_comes_first(texts: pa.Array, dialect: Dialect) -> bool:
    if dialect.day_first is not None:
        return dialect.day_first
    short = texts.filter(matches(texts, _SHORT_DATE))
    fields = pc.extract_regex(short, _SHORT_DATE)
    first, second = (fields.field(name).cast(pa.int8()) for name in ("first", "second"))
    days_first = first_where(short, pc.or_(pc.greater(first, 12), matches(short, r"^\d+\.")))
    months_first = first_where(short, pc.greater(second, 12))
    unclear = first_where(short, pc.not_equal(first, second))
    if unclear and bool(days_first) == bool(months_first):
        shown = f"{days_first!r} and {months_first!r} disagree on" if days_first else None
        raise ClickrankError(
            f"{shown or f'{unclear!r} does not show'} whether the day or the month comes first. "
            "Set data.day_first to true or false."
        )
    return bool(days_first)
