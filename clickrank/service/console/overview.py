"""Is it healthy, and is it earning?"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from clickrank.events.event import main_currency
from clickrank.monitoring.days import Summary
from clickrank.monitoring.readings import stored_readings
from clickrank.monitoring.searches import WEEK
from clickrank.reporting.charts import Values, by_day
from clickrank.service.console.visit import Page, Visit
from clickrank.util.names import listing

SHOWN_DAYS = 30


class Figure(NamedTuple):
    title: str
    meaning: str
    total: str
    chart: str
    trend: str = ""


def overview(visit: Visit) -> Page:
    stored = visit.days().contents.days
    today = datetime.now(UTC).date()
    first = str(today - timedelta(SHOWN_DAYS - 1))
    days = {date.fromisoformat(n): stored[n].summary for n in sorted(stored) if n >= first}
    days = {day: summary for day, summary in days.items() if summary.searches or summary.revenue}
    holdback = visit.model.active.holdback
    if holdback:
        visit.history.read_experiments()
    drift = visit.history.drift(visit.service.recorder.changes)
    readings = stored_readings(visit.registry, holdback) if holdback else []
    values = {
        "figures": list(_Figures(days, _marks(visit, days), today).all()) if days else [],
        "n_days": len(days),
        "attention": [*_problems(visit), *(finding.text for finding in drift.findings)],
        "unchecked": drift.unchecked,
        "holdback": holdback,
        "reading": readings[-1] if readings else None,
        "has_log": bool(visit.history.folders),
        "needs": visit.service.health().needs,
    }
    return Page("overview", values)


class _Figures(NamedTuple):
    days: dict[date, Summary]
    marks: dict[date, str]
    today: date

    def all(self) -> Iterator[Figure]:
        yield self._sum("Searches", "First pages that were answered.", attrgetter("searches"))
        yield self._rate("Click rate", "Searches with a click.", "clicked", "searches")
        buying = "Visitors who searched, and bought that day."
        yield self._rate("Conversion", buying, "buyers", "visitors")
        yield self._revenue()
        p50, p99 = ([getattr(own, name) for own in self.days.values()] for name in ("p50", "p99"))
        latest = f"{p50[-1]:.3g} ms" if p50[-1] is not None else "unknown"
        meaning = "The last day's median. The grey line is the 99th percentile."
        yield Figure("Latency", meaning, latest, self._chart("Latency", p50, _ms, beside=p99))

    def _revenue(self) -> Figure:
        sales, sums = Counter[str](), defaultdict[str, float](float)
        for summary in self.days.values():
            for name, (count, amount) in summary.currencies.items():
                sales[name] += count
                sums[name] += amount
        main = main_currency(sales)

        def revenue(summary: Summary) -> float:
            return (
                summary.currencies.get(main, (0, 0))[1] if summary.currencies else summary.revenue
            )

        meaning = "What the purchases reported, on the day of each."
        if others := [
            f"{sums[name]:,.0f} {name}" for name, _ in sales.most_common() if name != main
        ]:
            meaning += f" Beside it: {listing(others, 6)}."
        return self._sum(f"Revenue, {main}" if main else "Revenue", meaning, revenue)

    def _sum(self, title: str, meaning: str, value: Callable[[Summary], float]) -> Figure:
        def total(summaries: Iterable[Summary]) -> float:
            return sum(map(value, summaries))

        chart = self._chart(title, list(map(value, self.days.values())), _short, has_bars=True)
        layout = "{:,.0f}".format
        return Figure(
            title, meaning, layout(total(self.days.values())), chart, self._trend(total, layout)
        )

    def _rate(self, title: str, meaning: str, part: str, whole: str) -> Figure:
        def rate(summaries: Iterable[Summary]) -> float:
            pairs = [(getattr(own, part), getattr(own, whole)) for own in summaries]
            return sum(a for a, _ in pairs) / max(sum(b for _, b in pairs), 1)

        rates = [rate([own]) if own.searches else None for own in self.days.values()]
        layout = "{:.1%}".format
        chart = self._chart(title, rates, percent)
        return Figure(
            title, meaning, layout(rate(self.days.values())), chart, self._trend(rate, layout)
        )

    def _trend(
        self, of: Callable[[Iterable[Summary]], float], layout: Callable[[float], str]
    ) -> str:
        """Against the same days of the week. Today is not whole, and the first day may not be."""
        ages = range(1, min((self.today - min(self.days)).days - WEEK, WEEK + 1))
        if not ages:
            return ""
        last, before = (
            of(own for day, own in self.days.items() if (self.today - day).days - shift in ages)
            for shift in (0, WEEK)
        )
        period = f"The last {len(ages)} whole days" if len(ages) > 1 else "Yesterday"
        change = f", which is {last / before - 1:+.1%}" if before else ""
        return f"{period}: {layout(last)}{change} on the week before ({layout(before)})."

    def _chart(
        self, title: str, values: Values, layout: Callable[[float], str], **more: Any
    ) -> str:
        days = list(self.days)
        return by_day(title, days, values, layout, marks=self.marks, unfinished=self.today, **more)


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


def _problems(visit: Visit) -> Iterator[str]:
    if problem := visit.service.health().problem:
        yield problem
    if visit.model.watch_status.needs_attention:
        yield visit.model.watch_status.text
    newest = next(reversed(visit.registry.versions()), None)
    if newest and newest.number > visit.registry.pointer().highest_promoted and newest.refusals:
        yield f"The gate refused {newest}. {newest.refusals[0]}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _ms(number: float) -> str:
    return f"{number:.3g} ms"


def _short(number: float) -> str:
    for size, letter in ((1e9, "bn"), (1e6, "m"), (1e4, "k")):
        if number >= size:
            return f"{number / (1e3 if letter == 'k' else size):.3g}{letter}"
    return f"{number:,.0f}"
