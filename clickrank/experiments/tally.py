"""What the service's log says of an experiment's searches. Both kinds are judged from this."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from clickrank.events.event import SEARCH_ID, Event, added_up
from clickrank.events.visitors import Logins, Visitor
from clickrank.experiments.design import Experiment
from clickrank.experiments.shuffles import SHARED
from clickrank.io.context import Rejection
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.conversion import as_id
from clickrank.io.values.scalars import id_texts
from clickrank.traffic.records import Answer, ItemChanges, Record, Reported, arrival
from clickrank.util.names import canonical

LATEST_CLICK = timedelta(days=7)
"""After the experiment's end."""
MAX_WORTH = 10
"""Of one click, where the typical one has 1. A wrong price would otherwise blind a watch."""
Logged = Record | ItemChanges | Rejection


@dataclass(slots=True)
class Search:
    time: float
    visitor: Visitor
    arm: int | None
    """In an A/B test."""
    request: int
    """In interleaving, a hash of what was asked for, whoever asked."""
    model: str | None
    clicked: int = 0
    """A hash of the items that were clicked."""
    is_contested: bool = False
    clicks: list[float] = field(default_factory=lambda: [0, 0, 0])
    """By team, so SHARED is the last. In a watch, they are weighted as by the objective."""


class Sale(NamedTuple):
    time: float
    search: str | None
    visitor: Visitor
    revenue: float
    currency: str


class Tally:
    """Reads the log twice, events first, so that no answer's items stay in memory."""

    def __init__(self, experiment: Experiment, read: Callable[[], Iterable[Logged]]):
        self.searches: dict[str, Search] = {}
        self.sales: dict[object, Sale] = {}
        """By identity, so each is here once, with the time of its first arrival."""
        self.kept_orders: set[str | None] = set()
        """The searches that asked to keep their order, and so count for no arm."""
        self.logins = Logins()
        self.other_events: set[str] = set()
        self.clicks_without_ids = 0
        self.unreadable_revenue = 0
        self.revenue_of_others = 0
        """How many events had a sum, and were no sale."""
        self.damaged_lines = 0
        self._experiment = experiment
        self._names = experiment.event_names()
        self._chosen = defaultdict[str, set[str]](set)
        """By search, the chosen items that no answer has shown yet."""
        self._users_of_searches: dict[str, tuple[float, str]] = {}

        end = ((experiment.stopped or datetime.now(UTC)) + LATEST_CLICK).timestamp()
        for record in read():
            if isinstance(record, Reported) and arrival(record) <= end:
                self._add_call(record)
        for record in read():
            if isinstance(record, Rejection):
                self.damaged_lines += 1
            elif isinstance(record, Answer):
                self._add_answer(record)

    @property
    def unlisted_clicks(self) -> int:
        """On an item that the search's answer did not hold."""
        return sum(len(items) for id, items in self._chosen.items() if id in self.searches)

    def _add_call(self, record: Reported) -> None:
        time = arrival(record)
        # The arms' configs may name the columns differently.
        readings = zip(*(names.read(record.events) for names in self._names), strict=True)
        for event in added_up(max(reading, key=_completeness) for reading in readings):
            if event.meaning.is_sale:
                self._add_sale(event, time)
            if time >= self._experiment.started.timestamp():
                self._add_event(event, time)

    def _add_sale(self, event: Event, time: float) -> None:
        identity = event.identity or len(self.sales)
        if identity not in self.sales or time < self.sales[identity].time:
            self.sales[identity] = Sale(
                time, event.search, event.visitor, event.revenue, event.currency
            )

    def _add_event(self, event: Event, time: float) -> None:
        self.logins.note(event.visitor, time)
        if event.search and event.user and not event.session:
            first = self._users_of_searches.get(event.search, (time, event.user))
            self._users_of_searches[event.search] = min(first, (time, event.user))
        if not event.meaning.is_choice:
            self.other_events.add(event.meaning.name or "(no name)")
        elif event.search and event.item:
            self._chosen[event.search].add(event.item)
        else:
            self.clicks_without_ids += 1
        if event.amount and not event.meaning.is_sale:
            self.revenue_of_others += 1
        elif event.amount and math.isnan(event.amount):
            self.unreadable_revenue += 1

    def _add_answer(self, answer: Answer) -> None:
        experiment = self._experiment
        arm = answer.assigned.get(experiment.id)
        is_interleaved = experiment.id in (answer.experiment, answer.watch)
        if not (answer.keep_order or (arm in (0, 1) if experiment.split else is_interleaved)):
            return
        id = as_id(answer.search_id) or answer.search_id
        if answer.keep_order:
            self.kept_orders.add(id)
            return
        time = arrival(answer)
        visitor = experiment.visitor(answer.query)
        self.logins.note(visitor, time)
        if id in self._users_of_searches:
            since, user = self._users_of_searches[id]
            self.logins.note(Visitor(user, visitor.session), since)
        if id not in self.searches:
            request = 0 if experiment.split else _request(answer, experiment)
            self.searches[id] = Search(time, visitor, arm, request, answer.model)
        search = self.searches[id]
        search.time = min(search.time, time)
        search.is_contested |= any(team != SHARED for team in answer.teams)
        if not (chosen := self._chosen.get(id)):
            return
        teams = answer.teams or [SHARED] * len(answer.items)
        worths = answer.worths or [1] * len(answer.items)
        for item, team, worth in zip(id_texts(answer.items), teams, worths, strict=False):
            if item in chosen:
                chosen.remove(item)  # a click, its retry and the sale after it are one
                search.clicks[team] += min(worth, MAX_WORTH)
                search.clicked ^= hash(item)


def _completeness(event: Event) -> int:
    return sum(map(bool, [event.meaning.name, event.item, event.search, *event.visitor]))


def _request(answer: Answer, experiment: Experiment) -> int:
    ids = {SEARCH_ID}
    asked: set[str] = set()
    for roles in experiment.columns:
        ids.update(filter(None, [*roles.search, roles.user, roles.session, roles.time]))
        asked.update(name for name in roles.query if name != roles.user)
    varying = set(map(canonical, ids - asked))
    fields = flatten(answer.query).items()
    query = sorted(pair for pair in fields if canonical(pair[0]) not in varying)
    # Which items come on a page depends on the coins.
    items = [] if answer.offset or answer.later else sorted(map(str, answer.items))
    return hash(repr([query, items]))
