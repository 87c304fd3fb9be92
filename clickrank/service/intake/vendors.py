"""Events of GA4, Segment and Snowplow, as the rows that the served model's log would have."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

from clickrank.config.inputs import DEFAULT_GRADES
from clickrank.events.actions import PURCHASE, Action, number
from clickrank.events.event import CURRENCY, EVENT_ID, ORDER_ID, REVENUE, Event, EventNames
from clickrank.events.links import ANSWER, Linker, Shown
from clickrank.events.vendors import UnreadableError, actions_of
from clickrank.events.visitors import Visitor, role_values
from clickrank.io.values.scalars import id_texts, plain_seconds
from clickrank.ranking.ranker import Ranker
from clickrank.traffic.journal import LONG_TIMEOUT, StoreError
from clickrank.traffic.records import Answer, Reported, arrival
from clickrank.traffic.store import Erasure, Store, decoded
from clickrank.util.notices import Notice

MAX_RECORDS = 5_000
"""Of the journal. A process that is further behind, as at its start, reads only the newest."""
CROWDED = Notice(
    "crowded_events",
    "A click, view or cart with many items does not say which was chosen, and is left out.",
)
_ROLES = {"user_id": "user", "session_id": "session", "timestamp": "time", "position": "position"}
Translate = Callable[[dict[str, Any], str, list[Notice]], list[dict[str, Any]]]
"""From an event, its vendor, and a list to add warnings to. Raises UnreadableError."""


class Translator:
    """Safe in any thread. It learns the answers and lists of all processes from the journal."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store
        self._journal: str | None = None
        self._position = 0
        self._linker = Linker()
        self._lock = threading.Lock()

    def for_call(self, ranker: Ranker | None, names: EventNames) -> Translate:
        """It reads the journal once, and only if the call has a vendor's event."""

        @cache
        def catch_up() -> None:
            with suppress(StoreError):  # storing the events then fails too, and says so
                self._catch_up(ranker, names)

        def translate(
            event: dict[str, Any], vendor: str, notices: list[Notice]
        ) -> list[dict[str, Any]]:
            rows = []
            for action in (own for own in actions_of(event, vendor) if own.visitor):
                if action.is_crowded:
                    notices.append(CROWDED)
                    continue
                with self._lock:
                    catch_up()
                    rows += _completed(self._linker.rows(action), action)
                    for click in self._linker.clicks_before(action):
                        rows += _completed(self._linker.rows(click), click)
            return [under_names(row, ranker) for row in rows]

        return translate

    def _catch_up(self, ranker: Ranker | None, names: EventNames) -> None:
        store = self._store()
        journal = store.status(LONG_TIMEOUT).identity
        if journal != self._journal:  # another store numbers its entries anew
            self._position = 0
            self._journal = journal
        if store.count_after(self._position, MAX_RECORDS, LONG_TIMEOUT) < MAX_RECORDS:
            entries = store.read(self._position, MAX_RECORDS, LONG_TIMEOUT)
        else:
            self._linker.forget(store.erasures(LONG_TIMEOUT))
            entries = store.newest(MAX_RECORDS, LONG_TIMEOUT)
        for entry in entries:
            record = decoded(entry)
            if isinstance(record, Answer):
                visitor = Visitor.of(record.query, names.columns)
                self._linker.note_list(filter(None, visitor), _as_list(record, names))
            elif isinstance(record, Reported):
                for visitor, shown in _reported_lists(names.read(record.events), ranker):
                    self._linker.note_list(filter(None, visitor), shown)
            elif isinstance(record, Erasure):
                self._linker.forget([record.user])
            self._position = entry.position


def _as_list(answer: Answer, names: EventNames) -> Shown:
    (given,) = role_values(answer.query, names.columns, "time")
    seconds = plain_seconds(given)
    seconds = arrival(answer) if math.isnan(seconds) else seconds
    pairs = zip(id_texts(answer.items), answer.positions, strict=True)
    positions = {item or "": position for item, position in pairs}
    return Shown(answer.search_id, round(seconds * 1e6), ANSWER, None, positions)


def _reported_lists(events: list[Event], ranker: Ranker | None) -> Iterator[tuple[Visitor, Shown]]:
    """The lists again, of which `translate` made impressions."""
    names = _column_names(ranker)
    lists = defaultdict[tuple[Visitor, str, str], list[Event]](list)
    for event in events:
        if event.meaning.grade == 0 and event.visitor and event.search and event.time:
            lists[event.visitor, event.search, event.time].append(event)
    for (visitor, search, time), impressions in lists.items():
        seconds = plain_seconds(time)
        first = impressions[0].fields
        name, term = id_texts([first.get("list"), first.get(names["search_term"])])
        places = ((e.item, number(e.fields.get(names["position"]))) for e in impressions)
        positions = {item: int(place) for item, place in places if item and place is not None}
        if positions and not math.isnan(seconds):
            yield visitor, Shown(search, round(seconds * 1e6), name, term, positions)


def _completed(rows: list[dict[str, Any]], action: Action) -> list[dict[str, Any]]:
    try:
        time = datetime.fromtimestamp(action.time / 1e6, UTC).isoformat(timespec="microseconds")
    except (ValueError, OverflowError, OSError):
        raise UnreadableError("its time is out of range") from None
    # With the event's id, an order's second line of an item would be a copy of the first.
    ids = {ORDER_ID: action.order} if action.order else {EVENT_ID: action.event_id}
    for row, product in zip(rows, action.products, strict=False):  # a search has no rows
        row |= {"timestamp": time} | ids
        if action.kind == PURCHASE and product.price:
            row[REVENUE] = product.price * (product.quantity or 1)
            row[CURRENCY] = action.currency
    return rows


def under_names(row: dict[str, Any], ranker: Ranker | None) -> dict[str, Any]:
    """From the usual names of columns and events to those of the model's log."""
    row = {name: value for name, value in row.items() if value not in (None, ANSWER)}
    activity = ranker.bundle.activity if ranker else None
    if activity and row["event"] not in (grades := activity.spec.grades):
        alike = (name for name, grade in grades.items() if grade == DEFAULT_GRADES[row["event"]])
        row["event"] = next(alike, row["event"])
    names = _column_names(ranker)
    return {names.get(name, name): value for name, value in row.items()}


def _column_names(ranker: Ranker | None) -> dict[str, str]:
    """By their usual names."""
    names = {usual: usual for usual in [*_ROLES, "search_term"]}
    if ranker:
        bundle = ranker.bundle
        names |= {usual: getattr(bundle.columns, role) or usual for usual, role in _ROLES.items()}
        if bundle.activity and bundle.activity.spec.query:
            names["search_term"] = bundle.activity.spec.query
    return names
