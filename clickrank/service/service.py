"""What the routes do, apart from HTTP."""

import threading
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from clickrank.activity.live.keeper import Keeper
from clickrank.catalog.changes import note_store
from clickrank.io.values.conversion import as_id
from clickrank.model.services import announced
from clickrank.monitoring.findings import Drift
from clickrank.ranking.query import Candidates, Query
from clickrank.service import pages
from clickrank.service.answers import Body, Live, answer
from clickrank.service.bodies import Erased, Health
from clickrank.service.buckets import Buckets
from clickrank.service.deadline import Ticket, UnavailableError
from clickrank.service.intake.events import EventIntake
from clickrank.service.intake.items import ItemIntake
from clickrank.service.metrics import Metrics
from clickrank.service.models.live import LiveModel
from clickrank.service.models.versions import Choice, Novelty
from clickrank.service.recorder import Recorder
from clickrank.service.settings import Settings
from clickrank.service.upkeep import Upkeep
from clickrank.traffic.erasures import IdNames, key_of
from clickrank.traffic.journal import LONG_TIMEOUT, StoreError
from clickrank.traffic.log import tidy_log
from clickrank.traffic.records import Record, now
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion
from clickrank.util.turns import patiently

if TYPE_CHECKING:
    from clickrank.service.intake.kafka import TopicReader

REFRESH_SECONDS = 0.5
CATCH_UP_SECONDS = 0.2
SAVE_SECONDS = 1.0
TIDY_SECONDS = 60.0


class Service:
    def __init__(self, settings: Settings):
        self.settings = settings
        self.metrics = Metrics()
        self.recorder = Recorder(settings, self.metrics)
        each_model = settings.each_model()
        self.models = {own.name: LiveModel(own, self.recorder) for own in each_model}
        self.model = self.models[settings.name]
        """The one that answers a request that names none."""
        self.items = ItemIntake(list(self.models.values()), self.recorder, self.metrics)
        self.events = EventIntake(list(self.models.values()), self.recorder, self.items.change)
        self.buckets = Buckets(settings, self.recorder, self._id_names)
        self._novelty = Novelty()
        self._stopping = threading.Event()
        self._upkeep: Upkeep | None = None
        self._announcements = ExitStack()
        self._readers = self._topic_readers()
        self._has_read_changes = False
        self.catch_up()
        self.metrics.serving([model.name for model in self.models.values()])
        for own in each_model:
            note_store(settings.store_folder, own.name, settings.name)
        with suppress(OSError):  # in a read-only workdir; a report then asks for --log
            self.buckets.announce_log()

    def named(self, name: str | None) -> LiveModel:
        if name is None:
            return self.model
        if name not in self.models:
            name = name[:120]
            raise ClickrankError(f"There is no model {name!r}. {suggestion(name, self.models)}")
        return self.models[name]

    def query(self, values: dict[str, Any], model: str | None = None, **options: Any) -> Query:
        """A recommendation that names no model goes to the first that can make it."""
        if not model and options.get("is_recommendation"):
            rankers = {name: live.ranker for name, live in self.models.items()}
            model = next(
                (n for n, ranker in rankers.items() if ranker and ranker.recommender), None
            )
        live = self.named(model)
        return Query(values, live.active.roles, model=live.asked_as, **options)

    def live(self, query: Query, choice: Choice | None = None, is_late: bool = False) -> Live:
        """`choice` takes the place of the visitor's own arms, in a trial."""
        model = self.named(query.model)
        models = model.active
        choice = choice or models.choose(query, None if is_late else self.recorder.store)
        return Live(model, models, choice, self.recorder, self.metrics, self._novelty)

    def rank(self, query: Query, given: Candidates, ticket: Ticket) -> Body | None:
        """See `answers.answer`."""
        live = self.live(query)
        try:
            body = answer(query, given, live, ticket)
        except ClickrankError:
            if not live.choice.rankers.watch:
                raise
            # The watch's other version may need a column that callers no longer send.
            choice = live.models.current_alone(live.choice.assigned)
            body = answer(query, given, live._replace(choice=choice), ticket)
        if body and query.record:
            live.model.callers.note(query, given)
        return body

    def answer(self, body: dict[str, Any], time: str | None = None) -> Body:
        """What `/rank` answers, without HTTP or a deadline. `time` stands for the clock."""
        options = dict(body)
        given = Candidates.of(options.pop("items"))
        query = self.query(options.pop("query", {}), arrival=time or now(), **options)
        answered = self.rank(query, given, Ticket())
        assert answered  # only a deadline gives none
        return answered

    def places_of(self, model: LiveModel, search_id: str) -> np.ndarray | None:
        """Of a recent search's whole list. Raises StoreError."""
        ranking = pages.recall(self.recorder.store(), pages.key_of(model.asked_as, search_id))
        return ranking.places if ranking else None

    def record(self, record: Record, timeout: float = LONG_TIMEOUT) -> list[str]:
        """Returns what failed."""
        return self.recorder.append(record, timeout)

    def erase(self, user_id: str, column: str | None) -> Erased:
        names = self._id_names()
        if not (column := column or next(iter(names.user), None)):
            raise ClickrankError("No model names a user column. Add ?column=NAME.")
        key = key_of(as_id(user_id) or "")
        last_seen = max((keeper.activity.last_seen(key) for keeper in self._keepers()), default=0)
        return Erased(records=self.recorder.erase(user_id, column, names, last_seen))

    def health(self) -> Health:
        """It reads only what is in memory."""
        models = self.model.active
        of_models = [model.problem for model in self.models.values()]
        stale = " ".join(filter(None, [*of_models, self.buckets.problem]))
        spool = self.recorder.spool
        is_losing = spool and spool.is_full
        of_activity = [problem for keeper in self._keepers() for problem in keeper.problems]
        of_topics = [reader.problem for reader in self._readers]
        problems = list(filter(None, [stale, *self.recorder.problems, *of_activity, *of_topics]))
        needs = {
            name: None
            for ranker in (loaded.ranker for loaded in models.serving)
            for name in ranker.required_columns
            if name not in (ranker.bundle.columns.item, ranker.bundle.columns.time)
        }
        return Health(
            status="stale" if stale and not is_losing else "degraded" if problems else "ok",
            digest=models.ranking.digest if models.ranking else None,
            model=models.rankers.model,
            experiment=models.rankers.experiment,
            arms=models.rankers.arms,
            watch=self.model.watch_status.text or None,
            needs=list(needs),
            models={name: model.active.rankers.model for name, model in self.models.items()},
            problem=" ".join(problems) or None,
            notes=[note for keeper in self._keepers() for note in keeper.notes],
        )

    def metrics_text(self) -> bytes:
        """With what the monitor last found."""
        stored = {
            name: Drift.stored(own.settings.own_registry) for name, own in self.models.items()
        }
        self.metrics.drifting(
            {(n, f.column, f.kind) for n, own in stored.items() for f in own.findings}
        )
        return self.metrics.text()

    def require_ready(self) -> None:
        if not (self._has_read_changes and all(own.has_caught_up for own in self.models.values())):
            raise UnavailableError("This process has not read the store since it started.")
        if not all(own.has_started for own in self.models.values()):
            problem = self.health().problem or ""
            raise UnavailableError(f"This process has not loaded its model yet. {problem}".strip())

    def start(self) -> None:
        """Starts the upkeep."""
        pauses = {
            self.refresh: REFRESH_SECONDS,
            self.catch_up: CATCH_UP_SECONDS,
            self.save: SAVE_SECONDS,
            self.trim: SAVE_SECONDS,
            self.share: SAVE_SECONDS,
            self.tidy: TIDY_SECONDS,
        }
        self._upkeep = Upkeep(pauses | self.buckets.jobs, self._stopping)
        for model in self.models.values():
            if model.registry:
                with suppress(OSError):  # nobody can promote in a read-only workdir either
                    self._announcements.enter_context(
                        announced(model.registry, self.settings.trusted)
                    )
        for reader in self._readers:
            reader.start()

    def refresh(self) -> None:
        with patiently():
            for model in self.models.values():
                model.refresh()
        self.metrics.serving([model.name for model in self.models.values()])
        keeper = (current := self.model.active.current) and current.keeper
        self.metrics.unreadable.set(keeper.activity.progress.n_unreadable if keeper else 0)

    def catch_up(self) -> None:
        """Applies what other processes have added to the store, so that no request has to."""
        if not self.recorder.has_store:
            self._has_read_changes = True
            return
        try:
            status = self.recorder.status()
            self._has_read_changes = True
            for keeper in self._keepers():
                keeper.catch_up(status)
            self.recorder.note("read", None)
        except StoreError as error:
            self.recorder.note("read", str(error))

    def save(self) -> None:
        keepers = self._keepers()
        for keeper in keepers:
            keeper.save_if_due([each.version for each in keepers])

    def share(self) -> None:
        """What a replica needs if it starts with an empty disk, or on an empty store."""
        self.recorder.back_up_changes()
        keepers = self._keepers()
        for keeper in keepers:
            keeper.share([each.version for each in keepers])

    def trim(self) -> None:
        self.recorder.check_disks()
        if not self.recorder.is_recording:
            return
        with suppress(StoreError):  # `catch_up` tells of a store that fails
            self.recorder.store().keep_within_bound()
            for keeper in self._keepers():
                keeper.trim_if_due()

    def tidy(self) -> None:
        if not self.settings.log:
            return
        self.recorder.share_erasures()
        self.recorder.back_up_changes()
        if self.recorder.spool:
            return
        try:
            tidy_log(self.settings.log, self.settings.log_days, self._stopping)
            self.recorder.note("tidy", None)
        except OSError as error:
            self.recorder.note("tidy", f"The log's older files cannot be compressed: {error}.")

    def close(self) -> None:
        if self._upkeep:
            self._upkeep.close()
            for reader in self._readers:
                reader.close()
        self.buckets.upload(is_last=True)
        self._announcements.close()
        self.recorder.close()

    def _topic_readers(self) -> list["TopicReader"]:
        if not self.settings.topics:
            return []
        from clickrank.service.intake.kafka import TopicReader  # which needs an extra

        topics = self.settings.topics
        return [TopicReader(url, self.events, self.recorder, self._stopping) for url in topics]

    def _id_names(self) -> IdNames:
        versions = [loaded for model in self.models.values() for loaded in model.active.versions]
        return IdNames.of([loaded.ranker.event_names for loaded in versions])

    def _keepers(self) -> list[Keeper]:
        return [keeper for model in self.models.values() for keeper in model.active.keepers]
