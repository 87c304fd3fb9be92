"""Answering one request to `/rank`, step by step."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from clickrank.service import repeats
from clickrank.service.deadline import Ticket
from clickrank.service.live import ActiveModels
from clickrank.service.metrics import Metrics
from clickrank.service.ordering import Ordering
from clickrank.service.ranking import Scored, arrange, leading, score
from clickrank.service.recorder import Recorder
from clickrank.service.search import Search
from clickrank.service.settings import Settings
from clickrank.traffic.journal import SHORT_TIMEOUT, StoreError
from clickrank.traffic.store import Store
from clickrank.util.errors import ClickrankError

CATCH_UP_SECONDS = 0.1
LATE = "This is the engine's order: the service could not rank within its deadline."
NO_EARLIER_PAGE = (
    "No earlier page of this search is known, so this one may repeat or skip items. Send the same "
    "items as for the first page, with its `search_id` in `query`, within an hour."
)

Ranking = dict[str, Any]
"""The fields of a `bodies.Ranking`."""


class Answering:
    def __init__(
        self,
        search: Search,
        models: ActiveModels,
        settings: Settings,
        recorder: Recorder,
        metrics: Metrics,
    ):
        self._search = search
        self._models = models
        self._settings = settings
        self._recorder = recorder
        self._metrics = metrics
        self._given_id = search.given_id(models.roles)
        self._reload_key: bytes | None = None
        self._arms: list[Scored] = []
        self._warnings: list[str] = []

    def rank(self, ticket: Ticket) -> Ranking | None:
        """None if the deadline or the caller's departure came first. Then nothing is recorded."""
        ordering = self._of_earlier_page() or self._ranked()
        if not ticket.claim():
            return None
        self._record(ordering)
        return self._ranking(ordering)

    def pass_through(self) -> tuple[Ranking, Callable[[], None]]:
        """The engine's order, without waiting for anything; and a function that records it."""
        search = self._search
        search_id = self._given_id or uuid4().hex
        ordering = arrange(search, search_id, [score(search, None)], ActiveModels(), 0)
        if search.record:
            self._metrics.late.inc()
        self._warnings.append(LATE)
        return self._ranking(ordering), partial(self._record, ordering)

    def _of_earlier_page(self) -> Ordering | None:
        if not self._search.is_paged or not self._given_id:
            return None
        return self._recalled(partial(repeats.by_id, search_id=self._given_id))

    def _ranked(self) -> Ordering:
        search = self._search
        models = self._models
        self._catch_up()
        earlier = None
        if key := repeats.reload_key(search, models):
            self._reload_key = key
            earlier = self._recalled(partial(repeats.reloaded, key=key))
        earlier_id = earlier.search_id if earlier else None
        self._arms = [score(search, arm, earlier_id) for arm in models.arms or [models.current]]
        self._refuse_mistakes()
        self._warnings += [warning for arm in self._arms for warning in arm.warnings]
        scores = leading(self._arms).scores
        if earlier and repeats.still_holds(earlier, scores, search.has_time(models.roles)):
            earlier.places["score"] = scores[earlier.places["row"]]
            return earlier
        if search.offset and search.record:
            self._warnings.append(NO_EARLIER_PAGE)
        search_id = earlier_id or self._given_id or uuid4().hex
        return arrange(search, search_id, self._arms, models, self._settings.explore)

    def _catch_up(self) -> None:
        for keeper in self._models.keepers:
            try:
                keeper.activity.catch_up(CATCH_UP_SECONDS)
            except StoreError as error:
                failure = self._recorder.note("read", str(error))
                self._warnings.append(
                    f"Ranked without the store's activity since it was last read. {failure}"
                )

    def _recalled(self, find: Callable[[Store, Search], Ordering | None]) -> Ordering | None:
        if not self._search.record and not self._recorder.has_store:
            return None
        try:
            return find(self._recorder.store(), self._search)
        except StoreError as error:
            self._recorder.note("read", str(error))
            return None

    def _refuse_mistakes(self) -> None:
        if not self._settings.strict:
            return
        audits = [arm.audit for arm in self._arms if arm.audit]
        if mistakes := [mistake for audit in audits for mistake in audit.mistakes]:
            raise ClickrankError(" ".join(["Refused under --strict:", *dict.fromkeys(mistakes)]))

    def _record(self, ordering: Ordering) -> None:
        """A page that is asked for again is recorded once."""
        search = self._search
        recorder = self._recorder
        if not search.record or not (recorder.is_recording or search.is_paged):
            return
        places, _ = ordering.page(search)
        if places["is_recorded"].all():
            return
        answer = ordering.as_answer(search, places)
        failures = recorder.write(answer, SHORT_TIMEOUT, self._models.keepers)
        self._warnings += [f"This answer is not recorded. {failure}" for failure in failures]
        ordering.places["is_recorded"][search.page] = True
        try:
            repeats.remember(recorder.store(), search, ordering, self._reload_key)
        except StoreError as error:
            if not failures and search.is_paged:
                failure = recorder.note("store", str(error))
                self._warnings.append(f"Later pages may repeat or skip items. {failure}")

    def _ranking(self, ordering: Ordering) -> Ranking:
        search = self._search
        places, scores = ordering.page(search)
        warnings = list(dict.fromkeys(self._warnings))
        if search.record:
            self._count(warnings)
        rows = places["row"].tolist()
        unknown = np.sort(places["row"][places["is_unknown"]]).tolist()
        return {
            "model": ordering.rankers.model,
            "search_id": ordering.search_id,
            "experiment": ordering.rankers.experiment,
            "arms": ordering.rankers.arms,
            "items": [{"id": search.ids[r], "score": s} for r, s in zip(rows, scores, strict=True)],
            "unknown": [search.ids[row] for row in unknown],
            "warnings": warnings,
        }

    def _count(self, warnings: list[str]) -> None:
        metrics = self._metrics
        metrics.candidates.inc(len(self._search.ids))
        if warnings:
            metrics.warnings.inc(len(warnings))
        if self._arms and (audit := leading(self._arms).audit):
            for name, count in audit.unknown.items():
                metrics.unknown_ids.labels(name).inc(count)
