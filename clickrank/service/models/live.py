"""The versions that the service answers with, which follow the registry."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from clickrank.catalog.catalog import Catalog
from clickrank.experiments.design import (
    CURRENT,
    ENGINE,
    Experiment,
    running_experiment,
    watch_experiment,
)
from clickrank.io.remote import UnreachableError
from clickrank.model.history import Author
from clickrank.model.newest_catalog import NewestCatalog
from clickrank.model.registry import Registry
from clickrank.monitoring.watch import Status, watch_status
from clickrank.ranking.ranker import Ranker
from clickrank.rules.reach import NO_ITEM, reach
from clickrank.rules.revisions import CurrentRules, RuleHistory
from clickrank.rules.rule import ID, UNCHECKED, Rule, check_columns, parse_rules
from clickrank.service.bodies import SavedRules
from clickrank.service.deadline import UnavailableError
from clickrank.service.models.callers import Callers
from clickrank.service.models.versions import ActiveModels, Loaded, Watched, digest_of
from clickrank.service.recorder import Recorder
from clickrank.service.settings import Settings
from clickrank.util.errors import ClickrankError

OVERDUE_SECONDS = 30.0
EARLIER_VERSIONS = 3
"""How many a start tries, if recent requests could not use the current one."""
_log = logging.getLogger("clickrank")


class UnusableError(ClickrankError):
    """A version would refuse requests that the service has lately answered."""


class LiveModel:
    def __init__(self, settings: Settings, recorder: Recorder):
        self.settings = settings
        self.registry = settings.registry
        self._recorder = recorder
        self.active = ActiveModels()
        self.asked_as = settings.name if settings.is_one_of_several else None
        self.callers = Callers(settings.strict, self.asked_as)
        self.rule_history = RuleHistory(settings.own_registry)
        self.rules = CurrentRules(self.rule_history)
        self._changes_alone = Catalog.empty().following(recorder.changes)
        self._newest = NewestCatalog(settings.own_registry, recorder.changes)
        self._catalog: Catalog | None = None
        self._held_back: dict[Path, Loaded] = {}
        self._in_memory: list[Loaded] = []
        """During a refresh, the versions from before it. One may only change its role."""
        self._unwatchable: tuple[object, str] | None = None
        """A watch that could not start, and why. It is not tried again."""
        self.watch_status = Status()
        self._has_caught_up = False
        self.has_started = False
        """Whether it has loaded a version, or once knew that none had been promoted."""
        self._failure: str | None = None
        try:
            self._follow_current()
        except UnusableError:
            self._start_with_earlier_version()
        except UnreachableError:
            pass  # `refresh` tries again, and says so
        self.refresh()

    @property
    def problem(self) -> str | None:
        """Why the active models may not be the registry's."""
        if (seconds := time.monotonic() - self._refreshed) > OVERDUE_SECONDS:
            return f"No check for a new version has finished for {seconds:.0f} s."
        return self._failure

    def refresh(self) -> None:
        """Requests go on with the old model until the new one is loaded, or if it cannot be."""
        failure = None
        self._in_memory = self.active.versions
        steps = (
            self._follow_catalog,
            self._follow_current,
            self._follow_experiment,
            self._follow_watch,
            self.follow_rules,
        )
        for follow in steps:
            try:
                follow()
            except Exception as error:
                expected = isinstance(error, ClickrankError | OSError)
                text = str(error) if expected else f"{type(error).__name__}: {error}"
                if not failure and (failure := text) != self._failure:
                    _log.warning("Still serving %s. %s", self.name, text, exc_info=not expected)
        if not failure:
            self._held_back.clear()
        self._in_memory = []
        self._failure = failure
        self._refreshed = time.monotonic()

    @property
    def name(self) -> str:
        return self.active.rankers.model or ENGINE

    @property
    def ranker(self) -> Ranker | None:
        return loaded.ranker if (loaded := self.active.ranking) else None

    @property
    def catalog(self) -> Catalog:
        """The one that rules read, and that says which items there are."""
        if self._catalog:
            return self._catalog
        return ranker.catalog if (ranker := self.ranker) else self._changes_alone

    def require_registry(self) -> Registry:
        if not self.registry:
            raise ClickrankError(
                "The service was started with one version. Start it with --model NAME."
            )
        return self.registry

    def follow_rules(self) -> None:
        """Raises ClickrankError."""
        loaded = self.active.ranking
        self.rules.refresh(loaded.ranker.bundle.columns.item if loaded else ID)

    def save_rules(
        self, raw: Any, base: int | None, author: Author, dry_run: bool = False
    ) -> SavedRules:
        """Raises ConflictError. A dry run has the number of the revision that stays in force."""
        rules = parse_rules(raw)
        known = self.vocabulary()
        notices = check_columns(rules, *known, are_stored=True) if known else [UNCHECKED]
        warnings = [*map(str, notices), *self._about_idle(rules)]
        if dry_run:
            self.settings.own_registry.pull()
            current = self.rule_history.current()
            if base not in (None, current.number):
                raise current.conflict(base)
            return SavedRules(
                **current._replace(rules=rules).as_json(), warnings=warnings, saved=False
            )
        try:
            revision = self.rule_history.save(rules, author, base)
        except OSError as error:
            raise UnavailableError(
                f"The rules cannot be saved: {error.strerror or error}"
            ) from None
        self.follow_rules()  # an answer past the deadline does not look for new ones
        if base is None and revision.number > 1:
            warnings.append(
                f"These replace revision {revision.number - 1}, whoever made it. To be told of "
                "others' changes, send the `revision` that you started from."
            )
        return SavedRules(**revision.as_json(), warnings=warnings)

    def _about_idle(self, rules: list[Rule]) -> list[str]:
        """Of the new ones."""
        in_force: Sequence[Rule] = []
        with suppress(ClickrankError):  # damaged rules must not stand in the way of new ones
            in_force = self.rule_history.current().rules
        new = {n: rule for n, rule in enumerate(rules, 1) if rule not in in_force}
        counts = reach(list(new.values()), self.catalog)
        return [f"Rule {n} {NO_ITEM}" for n, count in zip(new, counts, strict=True) if count == 0]

    def vocabulary(self) -> tuple[list[str], list[str]] | None:
        """The columns that rules may name, of items and of queries. None without a model."""
        if not (versions := self.active.versions):
            return None
        of_items, of_queries = self.callers.fields()
        for loaded in versions:
            of_items += loaded.ranker.vocabulary.of_items
            of_queries += loaded.ranker.vocabulary.of_queries
        return [
            *of_items,
            *self.catalog.attributes,
            *self._recorder.changes.names.copy(),
        ], of_queries

    @property
    def has_caught_up(self) -> bool:
        """Whether the store has been read since the start. A later outage does not change that."""
        self._has_caught_up |= all(keeper.has_caught_up for keeper in self.active.keepers)
        return self._has_caught_up

    def _follow_catalog(self) -> None:
        self._newest.refresh()
        if (catalog := self._newest.catalog) and catalog is not self._catalog:
            catalog.build_index()
        self._catalog = catalog

    def _follow_current(self) -> None:
        settings = self.settings
        before = self.active.current
        if not before and settings.why_no_model():
            self.has_started |= settings.own_registry.storage.is_known
            return
        loaded = self._loaded(settings.bundle())
        if loaded is not before:
            self.active = replace(self.active, current=loaded, watched=None)
            _log.info("Now serving %s.", loaded.name)
        self.has_started = True

    def _start_with_earlier_version(self) -> None:
        """If none will do, the engine's order is passed through. /health says so in both cases."""
        assert self.registry
        for number in self.registry.pointer().history[-2::-1][:EARLIER_VERSIONS]:
            try:
                self.active = ActiveModels(self._loaded(self.registry.numbered(number).path))
            except ClickrankError:
                continue
            return

    def _follow_experiment(self) -> None:
        """After a failure there is none: searches of a half-known experiment would mislead."""
        active = ActiveModels(self.active.current, watched=self.active.watched)
        try:
            if self.registry:
                active = replace(active, holdback=self._running(holdback=True))
                if experiment := self._running(holdback=False):
                    arms = tuple(map(self._arm, experiment.labels))
                    active = replace(active, experiment=experiment, arms=arms, watched=None)
        finally:
            if active != self.active:
                self.active = active

    def _follow_watch(self) -> None:
        """A watch that cannot run is said in its status, and is no failure of the service."""
        if not self.registry:
            return
        watched = failure = None
        try:
            watched = self._watched()
        except ClickrankError as error:
            failure = str(error)
        if watched != self.active.watched:
            self.active = replace(self.active, watched=watched)
        self.watch_status = watch_status(self.registry, bool(self.settings.log), failure)

    def _watched(self) -> Watched | None:
        assert self.registry
        pointer, current = self.registry.pointer(), self.active.current
        watch = pointer.watch
        if not watch or watch.has_lapsed or not self.settings.log or self.active.experiment:
            return None
        if not current or current.path.name != f"v{pointer.current}":
            raise ClickrankError("the service has not loaded the current version.")
        if (known := self.active.watched) and known.watch == watch:
            return known
        if self._unwatchable and self._unwatchable[0] == watch:
            raise ClickrankError(self._unwatchable[1])
        try:
            experiment = watch_experiment(self.registry, watch)
            paths = [self.registry.version(label).path for label in experiment.arms]
            trusted, challenger = (self._loaded(path, must_suit=False) for path in paths)
        except UnreachableError:
            raise
        except ClickrankError as error:
            self._unwatchable = watch, str(error)
            raise
        return Watched(watch, experiment, trusted, challenger)

    def _running(self, holdback: bool) -> Experiment | None:
        assert self.registry
        if (experiment := running_experiment(self.registry, holdback)) and not self.settings.log:
            raise ClickrankError("An experiment is running, and needs a service with --log.")
        return experiment

    def _arm(self, label: str) -> Loaded | None:
        assert self.registry
        if label in (ENGINE, CURRENT):
            return self.active.current if label == CURRENT else None
        return self._loaded(self.registry.version(label).path)

    def _loaded(self, path: Path, must_suit: bool = True) -> Loaded:
        """With `must_suit`, only if it can take the requests that callers have lately sent."""
        # A recreated workdir has another model under the same path.
        digest = digest_of(path)
        known = [*self.active.versions, *self._in_memory, *self._held_back.values()]
        loaded = next((each for each in known if (each.path, each.digest) == (path, digest)), None)
        if loaded and loaded in self.active.serving:
            return loaded
        recorder = self._recorder
        loaded = loaded or Loaded(path, self.settings, recorder.changes, recorder.erased_at)
        if self.registry and must_suit:  # a version that the flags name is the operator's choice
            self._require_usable(loaded)
            self._held_back.pop(path, None)
        loaded.follow(recorder.store)
        return loaded

    def _require_usable(self, loaded: Loaded) -> None:
        # A few requests may be only the first that another worker has restored to the store.
        is_new = loaded is not self._held_back.get(loaded.path)
        if self._recorder.has_store and (is_new or not self.callers.is_busy):
            self.callers.note_stored(self._recorder.store())
        current = self.active.current
        if not current and self.callers.last_model == loaded.name:  # a restart switches nothing
            return
        refusals = self.callers.refusals(loaded.ranker)
        if refusals and current:  # an answer past the deadline is given to any request
            for kind in self.callers.refusals(current.ranker):
                refusals.pop(kind, None)
        if not refusals:
            return
        self.has_started = True  # only requests can end this, so it must get some
        self._held_back[loaded.path] = loaded
        while len(self._held_back) > EARLIER_VERSIONS:
            del self._held_back[next(iter(self._held_back))]
        raise UnusableError(
            f"{loaded.name} is held back, since it would refuse recent requests. "
            f"{min(refusals.values())} It takes over once no such request is among the recent ones."
        )
