"""Is it healthy, and is it earning?"""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from clickrank.monitoring.days import Summary
from clickrank.monitoring.readings import stored_readings
from clickrank.reporting.charts import by_day
from clickrank.service.console.visit import Page, Visit

SHOWN_DAYS = 30


class Figure(NamedTuple):
    title: str
    meaning: str
    total: str
    chart: str


def overview(visit: Visit) -> Page:
    stored = visit.days().contents.days
    first = max(min(stored, default="9"), str(datetime.now(UTC).date() - timedelta(SHOWN_DAYS - 1)))
    days = {date.fromisoformat(n): stored[n].summary for n in sorted(stored) if n >= first}
    days = {day: summary for day, summary in days.items() if summary.searches}
    holdback = visit.model.active.holdback
    if holdback:
        visit.history.read_experiments()
    drift = visit.history.drift()
    values = {
        "figures": list(_figures(days, _marks(visit, days))) if days else [],
        "n_days": len(days),
        "attention": [*_problems(visit, days), *(finding.text for finding in drift.findings)],
        "unchecked": drift.unchecked,
        "holdback": holdback,
        "reading": next(reversed(stored_readings(visit.registry, holdback)), None)
        if holdback
        else None,
        "has_log": bool(visit.history.folders),
        "needs": visit.service.health().needs,
    }
    return Page("overview", values)


def _figures(days: dict[date, Summary], marks: dict[date, str]) -> Iterator[Figure]:
    summaries = list(days.values())

    def counted(title: str, meaning: str, name: str) -> Figure:
        values = [getattr(own, name) for own in summaries]
        chart = by_day(title, list(days), values, _short, marks=marks, has_bars=True)
        return Figure(title, meaning, f"{sum(values):,.0f}", chart)

    def rate(title: str, meaning: str, part: str, whole: str) -> Figure:
        pairs = [(getattr(own, part), getattr(own, whole)) for own in summaries]
        chart = by_day(title, list(days), [a / b for a, b in pairs], percent, marks=marks)
        return Figure(
            title, meaning, f"{sum(a for a, _ in pairs) / sum(b for _, b in pairs):.1%}", chart
        )

    yield counted("Searches", "First pages that were answered.", "searches")
    yield rate("Click rate", "Searches with a click.", "clicked", "searches")
    yield rate("Conversion", "Visitors who searched, and bought that day.", "buyers", "visitors")
    yield counted("Revenue", "What the purchases reported as revenue.", "revenue")
    p50, p99 = ([getattr(own, name) for own in summaries] for name in ("p50", "p99"))
    chart = by_day("Latency", list(days), p50, "{:.3g} ms".format, beside=p99, marks=marks)
    latest = f"{p50[-1]:g} ms" if p50[-1] is not None else "unknown"
    yield Figure(
        "Latency", "The last day's median. The grey line is the 99th percentile.", latest, chart
    )


def _marks(visit: Visit, days: dict[date, Summary]) -> dict[date, str]:
    """The days on which a version first answered, or the rules changed."""
    found: dict[date, list[str]] = {}
    for (_, before), (day, summary) in pairwise([(None, None), *days.items()]):
        assert summary and day
        known = before.models if before else summary.models[:1]
        found[day] = [name.rpartition("@")[2] for name in summary.models if name not in known][-1:]
    for day in visit.model.rule_history.days():
        found.setdefault(day, []).append("rules")
    return {day: ", ".join(labels) for day, labels in found.items() if labels}


def _problems(visit: Visit, days: dict[date, Summary]) -> Iterator[str]:
    if problem := visit.service.health().problem:
        yield problem
    if visit.model.watch_status.needs_attention:
        yield visit.model.watch_status.text
    newest = next(reversed(visit.registry.versions()), None)
    if newest and newest.number > visit.registry.pointer().highest_promoted and newest.refusals:
        yield f"The gate refused {newest}. {newest.refusals[0]}"
    if days and (datetime.now(UTC).date() - max(days)).days > 1:
        yield f"No search has come since {max(days)}."


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _short(number: float) -> str:
    for size, letter in ((1e9, "bn"), (1e6, "m"), (1e4, "k")):
        if number >= size:
            return f"{number / (1e3 if letter == 'k' else size):.3g}{letter}"
    return f"{number:,.0f}"
