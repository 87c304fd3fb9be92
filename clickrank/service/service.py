"""What the routes do, apart from HTTP."""

from contextlib import suppress
from typing import Any

import numpy as np
from pydantic_core import PydanticSerializationError, to_json

from clickrank.activity.live import StoreError
from clickrank.experiments.design import note_log_folder
from clickrank.service.bodies import Erased, Health, Receipt, Rejected
from clickrank.service.events import faults
from clickrank.service.live import LiveModel
from clickrank.service.metrics import Metrics
from clickrank.service.ranking import Scored, Search
from clickrank.service.recorder import Recorder
from clickrank.service.settings import Settings
from clickrank.traffic.journal import LONG_TIMEOUT
from clickrank.traffic.records import SEARCH_ID, Reported, now, search_column
from clickrank.util.errors import ClickrankError

APPLY_SECONDS = 3.0


class UnavailableError(Exception):
    """The caller should try again."""


class Service:
    def __init__(self, settings: Settings):
        self.settings, self.metrics = settings, Metrics()
        self._recorder = Recorder(settings, self.metrics)
        self.model = LiveModel(settings, self._recorder.store)
        self._random = np.random.default_rng()
        self.metrics.serving(self.model.name)
        if settings.log and (registry := settings.registry):
            with suppress(OSError):  # in a read-only workdir; a report then asks for --log
                note_log_folder(registry, settings.log)

    def rank(self, search: Search) -> dict[str, Any]:
        """The fields of a `Ranking`."""
        try:
            to_json([search.query, search.items, search.activity])
        except PydanticSerializationError:
            raise ClickrankError(
                "The request holds invalid Unicode, or is nested too deeply."
            ) from None
        lineup = self.model.lineup
        answer, arms = search.answer(lineup, self.settings.explore, self._random)
        if self.settings.strict and (
            mistakes := [mistake for arm in arms if arm.audit for mistake in arm.audit.mistakes]
        ):
            raise ClickrankError(" ".join(["Refused under --strict:", *dict.fromkeys(mistakes)]))
        warnings = list(dict.fromkeys(warning for arm in arms for warning in arm.warnings))
        if self._recorder.is_recording:
            warnings += [f"This answer is not recorded. {f}" for f in self._recorder.write(answer)]
        first = next((arm for arm in arms if arm.audit), arms[0])
        self._count(first, arms, warnings)
        # The scores fall with the position, also where items were swapped or interleaved.
        scores = first.scores[first.order].tolist()
        return {
            "model": answer.model,
            "search_id": answer.search_id,
            "experiment": answer.experiment,
            "items": [{"id": i, "score": s} for i, s in zip(answer.items, scores, strict=True)],
            "unknown": [search.items[row]["id"] for row in first.unknown],
            "warnings": warnings,
        }

    def report(self, rows: list[Any]) -> Receipt:
        current = self.model.lineup.current
        rejected = faults(rows, current.ranker.bundle if current else None)
        kept = [row for index, row in enumerate(rows) if index not in rejected]
        record = Reported.model_construct(time=now(), events=kept)
        if kept and (failures := self._recorder.write(record, LONG_TIMEOUT)):
            self.metrics.events.labels("failed").inc(len(rows))
            raise UnavailableError(" ".join([*failures, "Send the events again."]))
        self.metrics.events.labels("accepted").inc(len(kept))
        self.metrics.events.labels("rejected").inc(len(rejected))
        self.catch_up(APPLY_SECONDS)  # here, so that the next search does not pay for it
        unchecked = "There is no model yet, so the events' columns were not checked."
        return Receipt(
            accepted=len(kept),
            rejected=[Rejected(index=index, reason=reason) for index, reason in rejected.items()],
            warnings=[] if current else [unchecked],
        )

    def erase(self, user_id: str, column: str | None) -> Erased:
        current = self.model.lineup.current
        roles = current.ranker.bundle.columns if current else None
        if not (column := column or (roles.user if roles else None)):
            raise ClickrankError("No model names a user column. Add ?column=NAME.")
        search = search_column(roles) if roles else SEARCH_ID
        try:
            records = self._recorder.store().erase(user_id, column, search)
        except StoreError as error:
            raise UnavailableError(
                f"{self._recorder.note('store', str(error))} Try again."
            ) from None
        self.catch_up(APPLY_SECONDS)
        return Erased(records=records)

    def health(self) -> Health:
        lineup, stale = self.model.lineup, self.model.problem
        gaps = [loaded.activity.problem for loaded in lineup.versions if loaded.activity]
        problems = list(filter(None, [stale, *self._recorder.problems, *gaps]))
        needs = {
            name: None
            for ranker in (loaded.ranker for loaded in lineup.versions)
            for name in ranker.required_columns
            if name not in (ranker.bundle.columns.item, ranker.bundle.columns.time)
        }
        return Health(
            status="stale" if stale else "degraded" if problems else "ok",
            model=lineup.current.name if lineup.current else None,
            digest=lineup.current.digest if lineup.current else None,
            experiment=lineup.experiment.id if lineup.experiment else None,
            needs=list(needs),
            problem=" ".join(problems) or None,
        )

    def refresh(self) -> None:
        self.model.refresh()
        self.metrics.serving(self.model.name)
        activity = (current := self.model.lineup.current) and current.activity
        self.metrics.unreadable.set(activity.n_unreadable if activity else 0)

    def catch_up(self, budget: float | None = None) -> None:
        """Applies what the store has gained, from this process and from others."""
        try:
            for loaded in self.model.lineup.versions:
                if loaded.activity:
                    loaded.activity.catch_up(budget)
            self._recorder.note("read", None)
        except StoreError as error:
            self._recorder.note("read", str(error))

    def close(self) -> None:
        self.model.close()
        self._recorder.close()

    def _count(self, first: Scored, arms: list[Scored], warnings: list[str]) -> None:
        self.metrics.candidates.inc(len(first.scores))
        self.metrics.warnings.inc(len(warnings))
        for name, count in (first.audit.unknown if first.audit else {}).items():
            self.metrics.unknown_ids.labels(name).inc(count)
        for failure in filter(None, (arm.store_failure for arm in arms)):
            self._recorder.note("read", failure)
