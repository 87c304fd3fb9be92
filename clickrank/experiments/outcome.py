"""An experiment's result, from the service's log. See docs/experiments.md."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from clickrank.experiments.design import Experiment
from clickrank.experiments.interleaving import SHARED
from clickrank.experiments.sequential import Lift, sequential_lift
from clickrank.experiments.visitors import canonical_fields, visitor_ids
from clickrank.io.context import Rejection
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.conversion import as_id
from clickrank.traffic.names import EventNames
from clickrank.traffic.records import SEARCH_ID, Answer, ItemChanges, Record, Reported
from clickrank.util.names import canonical

DAILY_SEARCHES = 100
"""Counted for one visitor. A robot's clicks would otherwise drown everyone else's."""
LATEST_CLICK = timedelta(days=7)
"""After the experiment's end."""
MIN_REPEATS = 10
SAME_CLICKS = 0.8
"""A request that comes that often, with the same clicks in this share, is taken for a script's."""
MIN_OTHER_REQUESTS = 20
"""With fewer, there is no ordinary traffic to tell a script from."""
RECENT = timedelta(minutes=30)
Logged = Record | ItemChanges | Rejection
_ANONYMOUS = "search"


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


@dataclass(slots=True)
class _Search:
    time: datetime
    visitor: str
    request: int
    """A hash of what was asked for, whoever asked."""
    clicked: int = 0
    """A hash of the items that were clicked."""
    is_contested: bool = False
    clicks: list[int] = field(default_factory=lambda: [0, 0, 0])
    """By team, so SHARED is the last."""


class _Clicks:
    """The clicked items of each search. A click, its retry and the sale after it are one."""

    def __init__(self, experiment: Experiment, records: Iterable[Logged]):
        self.items, self.without_ids, self.other_events = dict[str, set[str]](), 0, set[str]()
        self._names = [EventNames(own, experiment.filter or {}) for own in experiment.columns]
        # Earlier releases left these out of `events`.
        chosen = [name for own in experiment.columns for name, grade in own.chosen.items() if grade]
        self._graded = set(map(canonical, [*experiment.events, *chosen]))
        end = (experiment.stopped or datetime.now(UTC)) + LATEST_CLICK
        for record in records:
            if isinstance(record, Reported) and experiment.started <= _time(record) <= end:
                named = [own.rows(record.events, record.time) for own in self._names]
                for rows in zip(*named, strict=True):
                    self._add(rows)

    def _add(self, rows: tuple[dict[str, Any], ...]) -> None:
        """One event, under each arm's column names."""
        search = item = name = None
        for names, row in zip(self._names, rows, strict=True):
            search = search or as_id(row.get(names.search))
            item = item or as_id(row[names.columns.item])
            name = name or as_id(row[names.event])
        if not name or canonical(name) not in self._graded:
            self.other_events.add(name or "(no name)")
        elif search and item:
            self.items.setdefault(search, set()).add(item)
        else:
            self.without_ids += 1


def measure(experiment: Experiment, read: Callable[[], Iterable[Logged]]) -> Outcome:
    """Reads the log twice, clicks first, so that no answer's items stay in memory."""
    clicked, found = _Clicks(experiment, read()), dict[str, _Search]()
    damaged = 0
    for answer in read():
        damaged += isinstance(answer, Rejection)
        if not isinstance(answer, Answer) or answer.experiment != experiment.id:
            continue
        id = as_id(answer.search_id) or answer.search_id
        if not (search := found.get(id)):
            search = _Search(
                _time(answer), _visitor(answer, experiment), _request(answer, experiment)
            )
            found[id] = search
        search.is_contested |= any(team != SHARED for team in answer.teams)
        if waiting := clicked.items.get(id):
            for item, team in zip(map(as_id, answer.items), answer.teams, strict=False):
                if item in waiting:
                    waiting.remove(item)  # a search may be answered twice
                    search.clicks[team] += 1
                    search.clicked ^= hash(item)
    within_limit = _within_daily_limit(found.values())
    searches = _without_repeats(within_limit)
    numbers: dict[str, int] = {}
    visitors = np.array([numbers.setdefault(s.visitor, len(numbers)) for s in searches], int)
    clicks = np.array([search.clicks for search in searches], int).reshape(-1, 3)
    first, second, shared = clicks.T
    recently = datetime.now(UTC) - RECENT
    return Outcome(
        searches=len(searches),
        visitors=len(numbers),
        wins=int((second > first).sum()),
        losses=int((second < first).sum()),
        ties=int(((second == first) & clicks.any(axis=1)).sum()),
        clicks=(int(first.sum()), int(second.sum())),
        shared_clicks=int(shared.sum()),
        lift=sequential_lift(clicks[:, :2], visitors),
        contested_searches=sum(search.is_contested for search in searches),
        anonymous_searches=sum(search.visitor.startswith(_ANONYMOUS) for search in searches),
        recent_searches=sum(search.time > recently for search in searches),
        excess_searches=len(found) - len(within_limit),
        repeated_searches=len(within_limit) - len(searches),
        unlisted_clicks=sum(len(items) for id, items in clicked.items.items() if id in found),
        clicks_without_ids=clicked.without_ids,
        other_events=sorted(clicked.other_events),
        damaged_lines=damaged,
    )


def _within_daily_limit(searches: Iterable[_Search]) -> list[_Search]:
    kept, counts = [], Counter[Any]()
    for search in sorted(searches, key=lambda search: search.time):
        counts[key := (search.visitor, search.time.date())] += 1
        if counts[key] <= DAILY_SEARCHES:
            kept.append(search)
    return kept


def _without_repeats(searches: list[_Search]) -> list[_Search]:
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


def _request(answer: Answer, experiment: Experiment) -> int:
    roles = [(*own.search, own.user, own.session, own.time) for own in experiment.columns]
    ids = {SEARCH_ID, *(canonical(name) for names in roles for name in names if name)}
    ids -= {canonical(name) for own in experiment.columns for name in own.query if name != own.user}
    query = sorted(pair for pair in flatten(answer.query).items() if canonical(pair[0]) not in ids)
    # Which items come on a page depends on the coins.
    items = [] if answer.offset or answer.later else sorted(map(str, answer.items))
    return hash(repr([query, items]))


def _visitor(answer: Answer, experiment: Experiment) -> str:
    ids = visitor_ids(canonical_fields(flatten(answer.query)), experiment.columns)
    return ids[0] if ids else f"{_ANONYMOUS} {answer.search_id}"


def _time(record: Record) -> datetime:
    return datetime.fromisoformat(record.time).astimezone(UTC)
