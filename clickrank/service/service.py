"""What the routes do, apart from HTTP."""

import threading
from contextlib import suppress
from typing import Any

from clickrank.experiments.design import note_log_folder
from clickrank.service.answering import Answering, Ranking
from clickrank.service.bodies import Erased, Health, Receipt, Rejected
from clickrank.service.deadline import Ticket, UnavailableError
from clickrank.service.events import malformed
from clickrank.service.live import LiveModel
from clickrank.service.metrics import Metrics
from clickrank.service.recorder import Recorder
from clickrank.service.search import Search
from clickrank.service.settings import Settings
from clickrank.service.upkeep import Upkeep
from clickrank.traffic.journal import LONG_TIMEOUT, StoreError
from clickrank.traffic.records import SEARCH_ID, Record, Reported, now
from clickrank.traffic.tidying import tidy_log
from clickrank.util.errors import ClickrankError

REFRESH_SECONDS = 0.5
CATCH_UP_SECONDS = 0.2
SAVE_SECONDS = 1.0
TIDY_SECONDS = 60.0


class Service:
    def __init__(self, settings: Settings):
        self.settings = settings
        self.metrics = Metrics()
        self._recorder = Recorder(settings, self.metrics)
        self.model = LiveModel(settings, self._recorder)
        self._stopping = threading.Event()
        self._upkeep: Upkeep | None = None
        self.metrics.serving(self.model.name)
        if settings.log and (registry := settings.registry):
            with suppress(OSError):  # in a read-only workdir; a report then asks for --log
                note_log_folder(registry, settings.log)

    def answering(self, search: Search) -> Answering:
        return Answering(search, self.model.active, self.settings, self._recorder, self.metrics)

    def rank(self, search: Search, ticket: Ticket) -> Ranking | None:
        """See `Answering.rank`."""
        ranking = self.answering(search).rank(ticket)
        if ranking and search.record:
            self.model.callers.note(search)
        return ranking

    def record(self, record: Record, timeout: float = LONG_TIMEOUT) -> list[str]:
        """Returns what failed."""
        return self._recorder.write(record, timeout, self.model.active.keepers)

    def report(self, rows: list[Any]) -> Receipt:
        if loaded := self.model.active.ranking:
            is_ahead = bool(loaded.keeper and loaded.keeper.activity.clock.is_ahead)
            rejected, warnings = loaded.event_check.check(rows, is_ahead)
        else:
            rejected = malformed(rows)
            warnings = ["There is no model yet, so the events' columns were not checked."]
        kept = [row for index, row in enumerate(rows) if index not in rejected]
        record = Reported.model_construct(format_version=1, type="events", time=now(), events=kept)
        if kept and (failures := self.record(record)):
            self.metrics.events.labels("failed").inc(len(rows))
            raise UnavailableError(" ".join([*failures, "Send the events again."]))
        self.metrics.events.labels("accepted").inc(len(kept))
        self.metrics.events.labels("rejected").inc(len(rejected))
        if loaded and warnings:
            self.metrics.warnings.inc(len(warnings))
        return Receipt(
            accepted=len(kept),
            rejected=[Rejected(index=index, reason=reason) for index, reason in rejected.items()],
            warnings=warnings,
        )

    def erase(self, user_id: str, column: str | None) -> Erased:
        loaded = self.model.active.ranking
        names = loaded.ranker.event_names if loaded else None
        column = column or (names.columns.user if names else None)
        if not column:
            raise ClickrankError("No model names a user column. Add ?column=NAME.")
        search = names.search if names else SEARCH_ID
        return Erased(records=self._recorder.erase(user_id, column, search))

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
            digest=models.ranking.digest if models.ranking else None,
            **models.rankers._asdict(),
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
        self._recorder.share_erasures()
        try:
            tidy_log(self.settings.log, self.settings.log_days, self._stopping)
            self._recorder.note("tidy", None)
        except OSError as error:
            self._recorder.note("tidy", f"The log's older files cannot be compressed: {error}.")

    def close(self) -> None:
        if self._upkeep:
            self._upkeep.close()
        self._recorder.close()
