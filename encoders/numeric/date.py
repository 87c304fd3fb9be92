"""The parts of a date."""

import zoneinfo
from collections.abc import Sequence
from datetime import date
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from encoders.base.encoder import Encoder, Output
from encoders.base.options import some_of, with_options
from encoders.columns.arrays import to_floats, to_seconds
from encoders.columns.batch import Batch

PARTS = {
    "year": pc.year,
    "month": pc.month,
    "day": pc.day,
    "weekday": pc.day_of_week,
    "hour": pc.hour,
    "minute": pc.minute,
    "part_of_day": lambda times: pc.divide(pc.hour(times), 6),
    "days": lambda times: times.cast(pa.date32()).cast(pa.int32()),
}
_YEARS_1_TO_9999 = (-62_135_510_400, 253_402_128_000)


@with_options
class DateEncoder(Encoder):
    """The calendar parts of dates, given as timestamps, ISO 8601 text or seconds since 1970.

    Parameters
    ----------
    parts : sequence of str, default=("year", "month", "day", "weekday", "hour")
        Any of "year", "month", "day", "weekday" (Monday is 0), "hour", "minute", "part_of_day"
        (night, morning, afternoon and evening are 0 to 3) and "days" (since 1970).
    country : str or None, default=None
        A code such as "DE" or "US-CA". Adds the holiday's name as a category before the parts, and
        a holiday flag after them.
    timezone : str, default="UTC"
        The zone in which the parts are read, such as "Europe/Berlin".

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import DateEncoder
    >>> X = pd.DataFrame({"time": ["2024-12-23T08:30:00Z"]})
    >>> DateEncoder(["weekday", "hour"], timezone="Europe/Berlin").fit_transform(X).tolist()
    [[0.0, 9.0]]
    """

    row_wise = True

    parts: Sequence[str] = some_of(list(PARTS), default=("year", "month", "day", "weekday", "hour"))
    country: str | None = None
    timezone: str = "UTC"

    @property
    def category_outputs(self) -> int:
        return len(self.columns_) if self.country else 0

    def check(self) -> None:
        try:
            zoneinfo.ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{self.timezone!r} is not a time zone like Europe/Berlin.") from None
        if self.country:
            _holidays(self.country, 2000)

    def encode(self, batch: Batch) -> Output:
        kinds, numbers = [], []
        for column in self.columns_:
            times = self._local(to_seconds(batch.columns[column]))
            numbers += [to_floats(PARTS[part](times)) for part in self.parts]
            if self.country:
                days = times.cast(pa.date32()).dictionary_encode()
                names = [
                    _holidays(self.country, d.year).get(d, "none") for d in days.dictionary.tolist()
                ]
                kinds.append(pa.array(names, pa.string()).take(days.indices))
                numbers.append(to_floats(pc.not_equal(kinds[-1], "none")))
        return [*kinds, *numbers]

    def output_names(self) -> list[str]:
        kinds = [f"{column}_holiday_kind" for column in self.columns_ if self.country]
        parts = [*self.parts, *(["holiday"] if self.country else [])]
        return [*kinds, *(f"{column}_{part}" for column in self.columns_ for part in parts)]

    def _local(self, seconds: np.ndarray) -> pa.Array:
        known = (seconds > _YEARS_1_TO_9999[0]) & (seconds < _YEARS_1_TO_9999[1])
        whole = np.floor(np.where(known, seconds, 0)).astype(np.int64)
        return pc.local_timestamp(pa.array(whole, pa.timestamp("s", self.timezone), mask=~known))


@cache
def _holidays(code: str, year: int) -> dict[date, str]:
    import holidays

    country, _, region = code.upper().partition("-")
    try:
        # By default, the library names holidays in the language of the machine's locale.
        language = holidays.country_holidays(country).default_language
        return dict(holidays.country_holidays(country, region or None, year, language=language))
    except NotImplementedError:
        raise ValueError(f'country must be a code like "DE" or "US-CA"; got {code!r}.') from None
