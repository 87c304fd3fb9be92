"""Whether searches and events arrive as they usually do, and answers leave in time."""

from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import median_low

import pandas as pd
import pyarrow as pa
from scipy.special import pdtr

from clickrank.config.durations import DAY
from clickrank.monitoring.days import COUNTED_SECONDS, LATE, SEARCHES, Days
from clickrank.monitoring.findings import Finding

_HOUR = 3_600
_PERIODS = {
    300: "5 minutes",
    900: "15 minutes",
    _HOUR: "hour",
    4 * _HOUR: "4 hours",
    12 * _HOUR: "12 hours",
    DAY: "day",
}
"""A busy shop's silence shows in the first. A small one's, or a rare event's, takes longer."""
_USUAL_DAYS = 7
_FALL, _ORDINARY, _CHANCE = 3, 1.5, 1e-4
"""A fall is to under a third of the usual, and could hardly happen with two thirds of it."""
_LATE_SHARE, _FEW_LATE = 0.02, 10


class Counts:
    def __init__(self, days: Days):
        tables = [days.read(day, "counts") for day in ["", *days.names[: _USUAL_DAYS + 2]]]
        rows = pa.concat_tables(tables).to_pandas()
        self._table = rows.pivot_table("count", "time", "name", aggfunc="sum", fill_value=0)
        self.start = rows["time"].min()
        self.last_search = rows["time"][rows["name"] == SEARCHES].max()

    def until(self, end: float, seconds: float) -> pd.Series:
        """By name, in the seconds before that time."""
        times = self._table.index
        sums = self._table[(end - seconds <= times) & (times < end)].sum()
        return sums.reindex(sums.index.union([SEARCHES, LATE]), fill_value=0)


def about_volume(days: Days, now: float) -> Iterator[Finding]:
    """For each kind, the shortest period that shows its fall."""
    counts = Counts(days)
    if pd.isna(counts.last_search):
        return
    yield from _about_late(counts, now)
    if now - counts.last_search > DAY + COUNTED_SECONDS:
        last = datetime.fromtimestamp(counts.last_search, UTC)
        yield Finding(kind="searches", column="", text=f"No search has come since {last:%Y-%m-%d}.")
        return
    # The last minute of a replica's log may not have come yet.
    end = (now - 60) // COUNTED_SECONDS * COUNTED_SECONDS
    found: dict[str, Finding] = {}
    for seconds in _PERIODS:
        latest = counts.until(end, seconds)
        for name, usual in _usual(counts, end, seconds, latest).items():
            if latest[name] < usual / _FALL and pdtr(latest[name], usual / _ORDINARY) < _CHANCE:
                found.setdefault(name, _fall(name, latest[name], usual, _PERIODS[seconds]))
    yield from found.values()


def _usual(counts: Counts, end: float, seconds: float, latest: pd.Series) -> dict[str, float]:
    """By the same hours of earlier days. Events go by their number per search."""
    ends = [end - age * DAY for age in range(1, _USUAL_DAYS + 1)]
    earlier = [counts.until(own, seconds) for own in ends if own - seconds >= counts.start]
    if earlier:
        usual = {SEARCHES: median_low(own[SEARCHES] for own in earlier)}
    else:  # on its first day a shop has only the hours before, and a quiet night is no silence
        earlier = [counts.until(end - seconds, DAY)]
        hours_before = [counts.until(end - n * seconds, seconds)[SEARCHES] for n in (1, 2)]
        is_silent = not latest[SEARCHES] and seconds <= _HOUR
        usual = {SEARCHES: max(hours_before) if is_silent else 0}
    for name in latest.index.drop([SEARCHES, LATE]):
        rates = [own[name] / own[SEARCHES] for own in earlier if own[SEARCHES]]
        usual[name] = median_low(rates or [0]) * latest[SEARCHES]
    return usual


def _fall(name: str, count: int, usual: float, period: str) -> Finding:
    what = f"{'fallen' if count else 'stopped'}: {count:,} came in the last {period}"
    text = f"{what}, where about {usual:,.0f} are usual"
    if name == SEARCHES:
        text = f"Searches have {text}. Is the service down, or does the shop not call it?"
        return Finding(kind="searches", column="", text=text)
    text = f"The events {name!r} have {text} for so many searches. Check what sends them."
    return Finding(kind="events", column=name, text=text)


def _about_late(counts: Counts, now: float) -> Iterator[Finding]:
    latest = counts.until(now, _HOUR + COUNTED_SECONDS)
    if latest[LATE] >= max(_FEW_LATE, _LATE_SHARE * latest[SEARCHES]):
        text = (
            f"{latest[LATE]:,} of the last hour's {latest[SEARCHES]:,} answers were late, and kept "
            "the engine's order. Add workers, or send fewer items."
        )
        yield Finding(kind="late", column="", text=text)
