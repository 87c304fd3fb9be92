"""What the routes do, apart from HTTP."""

import threading
from contextlib import suppress
from typing import Any

import numpy as np

from clickrank.experiments.design import note_log_folder
from clickrank.service.bodies import Erased, Health, Receipt, Rejected
from clickrank.service.deadline import Ticket, UnavailableError
from clickrank.service.events import faults
from clickrank.service.live import ActiveModels, LiveModel
from clickrank.service.metrics import Metrics
from clickrank.service.ranking import Scored, Search, arrange, as_answer, score, search_id_of
from clickrank.service.recorder import Recorder
from clickrank.service.settings import Settings
from clickrank.service.upkeep import Upkeep
from clickrank.traffic.journal import LONG_TIMEOUT, SHORT_TIMEOUT, StoreError
from clickrank.traffic.records import SEARCH_ID, Answer, Record, Reported, now, search_column
from clickrank.traffic.tidying import tidy_log
from clickrank.util.errors import ClickrankError

REFRESH_SECONDS = 0.5
CATCH_UP_SECONDS = 0.2
SAVE_SECONDS = 1.0
TIDY_SECONDS = 60.0

Ranking = dict[str, Any]
"""The fields of a `bodies.Ranking`."""


class Service:
    def __init__(self, settings: Settings):
        self.settings = settings
        self.metrics = Metrics()
        self._recorder = Recorder(settings, self.metrics)
        self.model = LiveModel(settings, self._recorder.store)
        self._random = np.random.default_rng()
        self._stopping = threading.Event()
        self._upkeep: Upkeep | None = None
        self.metrics.serving(self.model.name)
        if settings.log and (registry := settings.registry):
            with suppress(OSError):  # in a read-only workdir; a report then asks for --log
                note_log_folder(registry, settings.log)

    def rank(self, search: Search, ticket: Ticket) -> Ranking | None:
        """None if the deadline or the caller's departure came first. Then nothing is recorded."""
        models = self.model.active
        search_id = search_id_of(search, models)
        arms = [score(search, arm) for arm in models.arms or [models.current]]
        self._refuse_mistakes(arms)
        shown = arrange(arms, self.settings.explore, self._random)
        answer = as_answer(search, search_id, shown, models)
        if not ticket.claim():
            return None
        warnings = list(dict.fromkeys(warning for arm in arms for warning in arm.warnings))
        warnings += self.record_answer(answer)
        for failure in filter(None, (arm.store_failure for arm in arms)):
            self._recorder.note("read", str(failure))
        return self._ranking(search, answer, arms, warnings)

    def pass_through(self, search: Search) -> tuple[Ranking, Answer]:
        """The engine's order, for a request that could not be ranked in time. It does not wait."""
        arms = [score(search, None)]
        search_id = search_id_of(search, self.model.active)
        answer = as_answer(search, search_id, arrange(arms, 0, self._random), ActiveModels())
        self.metrics.late.inc()
        warning = "This is the engine's order: the service could not rank within its deadline."
        return self._ranking(search, answer, arms, [warning]), answer

    def record_answer(self, answer: Answer) -> list[str]:
        """Returns warnings."""
        if not self._recorder.is_recording:
            return []
        failures = self._record(answer, SHORT_TIMEOUT)
        return [f"This answer is not recorded. {failure}" for failure in failures]

    def report(self, rows: list[Any]) -> Receipt:
        current = self.model.active.current
        rejected = faults(rows, current.ranker.bundle if current else None)
        kept = [row for index, row in enumerate(rows) if index not in rejected]
        record = Reported.model_construct(format_version=1, type="events", time=now(), events=kept)
        if kept and (failures := self._record(record, LONG_TIMEOUT)):
            self.metrics.events.labels("failed").inc(len(rows))
            raise UnavailableError(" ".join([*failures, "Send the events again."]))
        self.metrics.events.labels("accepted").inc(len(kept))
        self.metrics.events.labels("rejected").inc(len(rejected))
        unchecked = "There is no model yet, so the events' columns were not checked."
        return Receipt(
            accepted=len(kept),
            rejected=[Rejected(index=index, reason=reason) for index, reason in rejected.items()],
            warnings=[] if current else [unchecked],
        )

    def erase(self, user_id: str, column: str | None) -> Erased:
        current = self.model.active.current
        roles = current.ranker.bundle.columns if current else None
        column = column or (roles.user if roles else None)
        if not column:
            raise ClickrankError("No model names a user column. Add ?column=NAME.")
        search = search_column(roles) if roles else SEARCH_ID
        try:
            records = self._recorder.store().erase(user_id, column, search)
        except StoreError as error:
            failure = self._recorder.note("store", str(error))
            raise UnavailableError(f"{failure} Try again.") from None
        return Erased(records=records)

    def health(self) -> Health:
        """It reads only what is in memory."""
        models = self.model.active
        stale = self.model.problem
        of_activity = [problem for keeper in models.keepers for problem in keeper.problems]
        problems = list(filter(None, [stale, *self._recorder.problems, *of_activity]))
        needs = {
            name: None
            for ranker in (loaded.ranker for loaded in models.versions)
            for name in ranker.required_columns
            if name not in (ranker.bundle.columns.item, ranker.bundle.columns.time)
        }
        return Health(
            status="stale" if stale else "degraded" if problems else "ok",
            model=models.current.name if models.current else None,
            digest=models.current.digest if models.current else None,
            experiment=models.experiment.id if models.experiment else None,
            needs=list(needs),
            problem=" ".join(problems) or None,
            notes=[note for keeper in models.keepers for note in keeper.notes],
        )

    def require_ready(self) -> None:
        if not self.model.has_caught_up:
            raise UnavailableError("This process has not read the store since it started.")

    def start(self) -> None:
        """Starts the upkeep."""
        pauses = {
            self.refresh: REFRESH_SECONDS,
            self.catch_up: CATCH_UP_SECONDS,
            self.save: SAVE_SECONDS,
            self.trim: SAVE_SECONDS,
            self.tidy: TIDY_SECONDS,
        }
        self._upkeep = Upkeep(pauses, self._stopping)

    def refresh(self) -> None:
        self.model.refresh()
        self.metrics.serving(self.model.name)
        keeper = (current := self.model.active.current) and current.keeper
        self.metrics.unreadable.set(keeper.activity.progress.n_unreadable if keeper else 0)

    def catch_up(self) -> None:
        """Applies what other processes have added to the store, so that no request has to."""
        if not self._recorder.is_recording:
            return
        try:
            status = self._recorder.status()
            for keeper in self.model.active.keepers:
                keeper.catch_up(status)
            self._recorder.note("read", None)
        except StoreError as error:
            self._recorder.note("read", str(error))

    def save(self) -> None:
        for keeper in self.model.active.keepers:
            keeper.save_if_due()

    def trim(self) -> None:
        self._recorder.check_disks()
        if not self._recorder.is_recording:
            return
        with suppress(StoreError):  # `catch_up` tells of a store that fails
            self._recorder.store().keep_within_bound()
            for keeper in self.model.active.keepers:
                keeper.trim_if_due()

    def tidy(self) -> None:
        if not self.settings.log:
            return
        try:
            tidy_log(self.settings.log, self.settings.log_days, self._stopping)
            self._recorder.note("tidy", None)
        except OSError as error:
            self._recorder.note("tidy", f"The log's older files cannot be compressed: {error}.")

    def close(self) -> None:
        if self._upkeep:
            self._upkeep.close()
        self._recorder.close()

    def _refuse_mistakes(self, arms: list[Scored]) -> None:
        if not self.settings.strict:
            return
        if mistakes := [mistake for arm in arms if arm.audit for mistake in arm.audit.mistakes]:
            raise ClickrankError(" ".join(["Refused under --strict:", *dict.fromkeys(mistakes)]))

    def _record(self, record: Record, timeout: float) -> list[str]:
        """To the store, the log and the state. Returns what failed."""
        position, failures = self._recorder.write(record, timeout)
        if position is not None:
            for keeper in self.model.active.keepers:
                keeper.activity.apply_own(position, record)
        return failures

    def _ranking(
        self, search: Search, answer: Answer, arms: list[Scored], warnings: list[str]
    ) -> Ranking:
        first = next((arm for arm in arms if arm.audit), arms[0])
        self.metrics.candidates.inc(len(search.ids))
        if warnings:
            self.metrics.warnings.inc(len(warnings))
        for name, count in (first.audit.unknown if first.audit else {}).items():
            self.metrics.unknown_ids.labels(name).inc(count)
        # The scores fall with the position, also where items were swapped or interleaved.
        scores = np.sort(first.scores)[::-1].tolist()
        return {
            "model": answer.model,
            "search_id": answer.search_id,
            "experiment": answer.experiment,
            "items": [{"id": i, "score": s} for i, s in zip(answer.items, scores, strict=True)],
            "unknown": [search.ids[row] for row in first.unknown],
            "warnings": warnings,
        }
