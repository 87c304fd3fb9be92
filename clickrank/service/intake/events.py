"""Taking in events, from `/events`, from browsers and from Kafka."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from clickrank.events import ga4
from clickrank.events.event import EVENT_ID, ORDER_ID, SEARCH_ID, EventNames
from clickrank.events.vendors import UnreadableError, vendor_of
from clickrank.experiments.arms import note_logins
from clickrank.experiments.design import event_names_of
from clickrank.service.bodies import Receipt
from clickrank.service.deadline import UnavailableError
from clickrank.service.intake.items import as_item
from clickrank.service.intake.vendors import Translator
from clickrank.service.models.event_check import malformed
from clickrank.service.models.live import LiveModel
from clickrank.service.recorder import Recorder
from clickrank.traffic import limits
from clickrank.traffic.journal import StoreError
from clickrank.traffic.records import Reported, now
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from clickrank.util.notices import Notice

UNCHECKED = Notice("unchecked", "There is no model yet, so the events' columns were not checked.")
Findings = tuple[dict[int, str], Sequence[Notice | str]]
"""By index, why a row cannot be used; and warnings."""
Write = Callable[[Reported], None]
"""Stores and logs a record, or raises UnavailableError."""


class _Row(NamedTuple):
    fields: Any
    origin: int
    """The index of the posted event."""
    call: Hashable


def _past_limits(rows: list[_Row]) -> dict[int, str]:
    """By the index of the posted event. Each call has the limits to itself."""
    faults: dict[int, str] = {}
    for _, group in groupby(rows, attrgetter("call")):
        call = [row for row in group if isinstance(row.fields, dict)]
        refused = limits.faults([row.fields for row in call])
        faults |= {call[place].origin: reason for place, reason in refused.items()}
    return faults


class EventIntake:
    def __init__(
        self,
        models: Sequence[LiveModel],
        recorder: Recorder,
        change_items: Callable[[list[Any]], Findings],
    ):
        self._models = models
        self._recorder = recorder
        self._change_items = change_items
        self._translator = Translator(recorder.store)
        self._usual_names = event_names_of(None)

    @property
    def names(self) -> EventNames:
        ranker = self._models[0].ranker
        return ranker.event_names if ranker else self._usual_names

    def take(self, calls: list[list[Any]], write: Write | None = None) -> Receipt:
        """The events of one call, or of several that are stored at once, as Kafka's messages are.

        Some may be changes to items, and a vendor's event may stand for several rows.
        """
        if max(map(len, calls), default=0) > limits.MAX_EVENTS:
            raise ClickrankError(f"One call may have {limits.MAX_EVENTS:,} events at most.")
        of_vendors: list[Notice] = []
        items, events, faults = self._sorted_out(calls, of_vendors)
        n_posted = sum(map(len, calls))
        counted = self._recorder.metrics.events
        warnings: list[Notice | str] = [*dict.fromkeys(of_vendors)]
        try:
            if items:
                refused, about_items = self._change_items([row.fields for row in items])
                faults |= {items[place].origin: reason for place, reason in refused.items()}
                warnings += about_items
            if events:
                faults |= _past_limits(events)
                events = [row for row in events if row.origin not in faults]
                refused, about_events = self._checked([row.fields for row in events])
                faults |= {events[place].origin: reason for place, reason in refused.items()}
                warnings[:0] = about_events
                usable = [row for place, row in enumerate(events) if place not in refused]
                warnings += self._record(usable, write)
        except UnavailableError:
            counted.labels("failed").inc(n_posted)
            raise
        counted.labels("accepted").inc(n_posted - len(faults))
        counted.labels("rejected").inc(len(faults))
        return Receipt.of(n_posted, faults, list(map(str, warnings)))

    def with_time(self, event: Any, time: str) -> Any:
        """An event of ours that has none gets this one. A change to an item does not."""
        if isinstance(event, dict) and ga4.is_of_protocol(event):
            return {ga4.TIME: time} | event
        if not isinstance(event, dict) or vendor_of(event) or as_item(event) is not None:
            return event
        name = self.names.columns.time or "timestamp"
        given = {canonical(key): value for key, value in event.items() if value}
        if canonical(name) in given or "timestamp" in given:
            return event
        search = given.get(canonical(self.names.search), given.get(SEARCH_ID))
        if search and given.keys().isdisjoint([EVENT_ID, ORDER_ID]):
            # Its copy will get another time, and must still be known by its search.
            return event | {name: time, EVENT_ID: search}
        return event | {name: time}

    def _sorted_out(
        self, calls: list[list[Any]], notices: list[Notice]
    ) -> tuple[list[_Row], list[_Row], dict[int, str]]:
        """The changes to items, the events, and by index why a vendor's event is unreadable."""
        items: list[_Row] = []
        events: list[_Row] = []
        faults = {}
        size = 0
        translate = self._translator.for_call(self._models[0].ranker, self.names)
        posted = ((number, event) for number, call in enumerate(calls) for event in call)
        for index, (call, event) in enumerate(posted):
            if (item := as_item(event)) is not None:
                items.append(_Row(item, index, call))
            elif isinstance(event, dict) and (vendor := vendor_of(event)):
                try:
                    rows = translate(self.with_time(event, now()), vendor, notices)
                except UnreadableError as error:
                    faults[index] = f"It is {error}."
                    continue
                events += [_Row(row, index, (call, index)) for row in rows]
                size += sum(limits.size(list(row.values())) for row in rows)
            else:
                events.append(_Row(event, index, call))
            if len(events) > limits.MAX_ROWS or size > limits.MAX_ROWS_SIZE:
                raise ClickrankError(
                    f"The events are about over {limits.MAX_ROWS:,} items, or come to over "
                    f"{limits.MAX_ROWS_SIZE:,} characters. Send fewer at once."
                )
        return items, events, faults

    def _checked(self, rows: list[Any]) -> Findings:
        """A row is refused, and a warning given, only if all the models agree on it."""
        versions = [loaded for model in self._models if (loaded := model.active.ranking)]
        if not versions:
            return malformed(rows), [UNCHECKED]
        findings = []
        for loaded in versions:
            is_clock_ahead = bool(loaded.keeper and loaded.keeper.activity.clock.is_ahead)
            findings.append(loaded.event_check.check(rows, is_clock_ahead))
        faults, notices = findings[0]
        for other_faults, other_notices in findings[1:]:
            faults = {index: reason for index, reason in faults.items() if index in other_faults}
            shared = {(notice.code, notice.subject) for notice in other_notices}
            notices = [notice for notice in notices if (notice.code, notice.subject) in shared]
        if len(versions) < len(self._models):  # one without a version takes any object
            faults = {index: faults[index] for index in malformed(rows)}
        self._recorder.metrics.warnings.inc(len(notices))
        return faults, notices

    def _record(self, rows: list[_Row], write: Write | None) -> list[Notice]:
        if not rows:
            return []
        record = Reported.model_construct(time=now(), events=self._without_later_orders(rows))
        if write:
            write(record)
        elif delays := self._recorder.accept(record):
            return delays
        # The events are safe, so a store that fails now only delays their effect.
        with suppress(StoreError):
            for model in self._models:
                self._apply(model, record)
        return []

    def _apply(self, model: LiveModel, record: Reported) -> None:
        """Before the reply, so that no caller sends faster than the process can follow."""
        active = model.active
        for keeper in active.keepers:
            keeper.activity.catch_up()
        for experiment in (active.holdback, active.experiment):
            if experiment and experiment.split:
                events = experiment.event_names()[-1].read(record.events)
                visitors = dict.fromkeys(event.visitor for event in events)
                note_logins(experiment, visitors, self._recorder.store())

    def _without_later_orders(self, rows: list[_Row]) -> list[Any]:
        """A record's lines of one order add up, so it may hold only those of the first call."""
        sent = [row.fields for row in rows]
        if rows[0].call == rows[-1].call or ORDER_ID not in map(canonical, set().union(*sent)):
            return sent
        first_calls: dict[str | None, Hashable] = {}
        return [
            row.fields
            for row, event in zip(rows, self.names.read(sent), strict=True)
            if not event.order or first_calls.setdefault(event.identity, row.call) == row.call
        ]
