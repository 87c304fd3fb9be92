"""The results of interleaving, of a watch and of A/B tests. See docs/experiments.md."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, get_args

import numpy as np
from scipy.stats import binomtest

from clickrank.events.event import main_currency
from clickrank.events.visitors import Visitor
from clickrank.experiments.design import Experiment, Metric
from clickrank.experiments.intervals import (
    Comparison,
    Lift,
    Loss,
    compare_means,
    sequential_lift,
    sequential_loss,
)
from clickrank.experiments.tally import Logged, Search, Tally

DAILY_SEARCHES = 100
"""Counted for one visitor. A robot's clicks would otherwise drown everyone else's."""
MIN_REPEATS = 10
SAME_CLICKS = 0.8
"""A request that comes that often, with the same clicks in this share, is taken for a script's."""
MIN_OTHER_REQUESTS = 20
"""With fewer, there is no ordinary traffic to tell a script from."""
RECENT = timedelta(minutes=30)
_ANONYMOUS = " of the search"
"""Starts the made-up session of a search without a visitor. No id starts with a space."""
MIN_RATIO_P = 1e-4
"""It is this low because the report may be read every day."""


@dataclass(frozen=True)
class Outcome:
    """Wins, losses and the lift are the second arm's."""

    searches: int
    visitors: int
    wins: int
    losses: int
    ties: int
    """Searches with a click, and as many for each arm."""
    clicks: tuple[int, int]
    shared_clicks: int
    lift: Lift
    contested_searches: int
    """Those whose arms differed."""
    anonymous_searches: int
    recent_searches: int
    excess_searches: int
    """Left out, for being past DAILY_SEARCHES."""
    repeated_searches: int
    """Left out, as copies of one search and its clicks."""
    unlisted_clicks: int
    """Left out: on an item that the search's answer did not hold."""
    clicks_without_ids: int
    other_events: list[str]
    damaged_lines: int
    """In the whole log, since such a line does not say which experiment it is of."""


def measure(experiment: Experiment, read: Callable[[], Iterable[Logged]]) -> Outcome:
    tally = Tally(experiment, read)
    within_limit = _within_daily_limit(_by_person(tally))
    searches = _without_repeats(within_limit)
    clicks, visitors = _clicks_and_visitors(searches)
    first, second, shared = clicks.T
    sessions = [search.visitor.session or "" for search in searches]
    recently = (datetime.now(UTC) - RECENT).timestamp()
    return Outcome(
        searches=len(searches),
        visitors=len(np.unique(visitors)),
        wins=int((second > first).sum()),
        losses=int((second < first).sum()),
        ties=int(((second == first) & clicks.any(axis=1)).sum()),
        clicks=(int(first.sum()), int(second.sum())),
        shared_clicks=int(shared.sum()),
        lift=sequential_lift(clicks[:, :2], visitors),
        contested_searches=sum(search.is_contested for search in searches),
        anonymous_searches=sum(session.startswith(_ANONYMOUS) for session in sessions),
        recent_searches=sum(search.time > recently for search in searches),
        excess_searches=len(tally.searches) - len(within_limit),
        repeated_searches=len(within_limit) - len(searches),
        unlisted_clicks=tally.unlisted_clicks,
        clicks_without_ids=tally.clicks_without_ids,
        other_events=sorted(tally.other_events),
        damaged_lines=tally.damaged_lines,
    )


class WatchOutcome(NamedTuple):
    visitors: int
    loss: Loss


def measure_watch(
    experiment: Experiment, read: Callable[[], Iterable[Logged]], challenger: str
) -> tuple[WatchOutcome, WatchOutcome]:
    """That of one version, such as "v3", and that of all of the watch's challengers."""

    def outcome(searches: list[Search]) -> WatchOutcome:
        clicks, visitors = _clicks_and_visitors(searches)
        return WatchOutcome(len(np.unique(visitors)), sequential_loss(clicks, visitors))

    searches = _without_repeats(_within_daily_limit(_by_person(Tally(experiment, read))))
    own = [search for search in searches if (search.model or "").endswith(f"@{challenger}")]
    return outcome(own), outcome(searches)


def _by_person(tally: Tally) -> Iterable[Search]:
    """Its searches, each with the person who made it as its visitor."""
    for id, search in tally.searches.items():
        stranger = Visitor(session=f"{_ANONYMOUS} {id}")
        search.visitor = tally.logins.person(search.visitor) or stranger
    return tally.searches.values()


def _clicks_and_visitors(searches: list[Search]) -> tuple[np.ndarray, np.ndarray]:
    """For each search, the clicks by team, and its visitor's number."""
    numbers: dict[Visitor, int] = {}
    visitors = np.array([numbers.setdefault(s.visitor, len(numbers)) for s in searches], int)
    return np.array([search.clicks for search in searches], float).reshape(-1, 3), visitors


def _within_daily_limit(searches: Iterable[Search]) -> list[Search]:
    kept = []
    counts = Counter[tuple[Visitor, float]]()
    for search in sorted(searches, key=lambda search: search.time):
        key = search.visitor, search.time // 86_400
        counts[key] += 1
        if counts[key] <= DAILY_SEARCHES:
            kept.append(search)
    return kept


def _without_repeats(searches: list[Search]) -> list[Search]:
    """A script counts once, however many ids it takes."""
    requests = Counter(search.request for search in searches)
    outcomes = Counter((search.request, search.clicked) for search in searches if search.clicked)
    repeated = {
        (request, clicked)
        for (request, clicked), count in outcomes.items()
        if count >= max(MIN_REPEATS, SAME_CLICKS * requests[request])
    }
    if len(requests) - len(repeated) < MIN_OTHER_REQUESTS:
        return searches
    kept = []
    seen = set()
    for search in searches:
        if (key := (search.request, search.clicked)) not in seen:
            kept.append(search)
        if key in repeated:
            seen.add(key)
    return kept


@dataclass(frozen=True)
class SplitOutcome:
    visitors: tuple[int, int]
    searches: tuple[int, int]
    metrics: dict[str, Comparison]
    ratio_p: float
    """The chance of arms this far from their shares."""
    days: float
    """From the first answer to the last."""
    in_both_arms: int
    """Visitors who saw both, as by logging in on a second device. Each counts in their first."""
    unlisted_clicks: int
    currency: str
    """The one that the metric `revenue` is in."""
    revenues: dict[str, list[float]]
    """By currency, each arm's sum."""
    unreadable_revenue: int
    revenue_of_others: int
    damaged_lines: int

    @property
    def is_lopsided(self) -> bool:
        return self.ratio_p < MIN_RATIO_P


@dataclass(slots=True)
class _Person:
    arm: int
    """That of their first answer."""
    since: float
    saw_both: bool = False
    clicks: float = 0
    has_bought: bool = False
    revenue: float = 0.0


def measure_split(experiment: Experiment, read: Callable[[], Iterable[Logged]]) -> SplitOutcome:
    tally = Tally(experiment, read)
    searches = sorted(tally.searches.values(), key=lambda search: search.time)
    people: dict[Visitor, _Person] = {}
    for search in searches:
        who = tally.logins.person(search.visitor)
        person = people.setdefault(who, _Person(search.arm or 0, search.time))
        person.saw_both |= search.arm != person.arm
        person.clicks += sum(search.clicks)
    bought = []
    for sale in tally.sales.values():
        origin = tally.searches.get(sale.search or "")
        if not origin and sale.search in tally.kept_orders:
            continue
        buyer = people.get(tally.logins.person(origin.visitor if origin else sale.visitor))
        if buyer and sale.time >= buyer.since:
            buyer.has_bought = True
            bought.append((buyer, sale))
    currency = main_currency(Counter(sale.currency for _, sale in bought))
    revenues: dict[str, list[float]] = {}
    for buyer, sale in bought:
        revenues.setdefault(sale.currency or currency, [0, 0])[buyer.arm] += sale.revenue
        if sale.currency in ("", currency):
            buyer.revenue += sale.revenue

    arms = np.array([person.arm for person in people.values()], int)
    values = [(each.clicks, each.has_bought, each.revenue) for each in people.values()]
    columns = zip(get_args(Metric), np.array(values, float).reshape(-1, 3).T, strict=True)
    n_second = int(arms.sum())
    in_second = sum(search.arm == 1 for search in searches)
    return SplitOutcome(
        visitors=(len(arms) - n_second, n_second),
        searches=(len(searches) - in_second, in_second),
        metrics={name: compare_means(column, arms) for name, column in columns},
        ratio_p=float(binomtest(n_second, len(arms), experiment.split).pvalue) if people else 1.0,
        days=(searches[-1].time - searches[0].time) / 86_400 if searches else 0,
        in_both_arms=sum(person.saw_both for person in people.values()),
        unlisted_clicks=tally.unlisted_clicks,
        currency=currency,
        revenues=revenues,
        unreadable_revenue=tally.unreadable_revenue,
        revenue_of_others=tally.revenue_of_others,
        damaged_lines=tally.damaged_lines,
    )
