"""The versions that the service answers with, which follow the registry."""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from clickrank.activity.live.keeper import Keeper
from clickrank.activity.live.snapshots import Snapshots
from clickrank.config import Columns
from clickrank.experiments.design import ENGINE, Experiment, running_experiment
from clickrank.model.manifest import MANIFEST
from clickrank.model.registry import find_bundle
from clickrank.service.callers import Callers
from clickrank.service.events import EventCheck
from clickrank.service.recorder import Recorder
from clickrank.service.settings import Settings
from clickrank.serving.ranker import Ranker
from clickrank.traffic.store import Store
from clickrank.util.errors import ClickrankError

OVERDUE_SECONDS = 30.0
EARLIER_VERSIONS = 3
"""How many a start tries, if recent requests could not use the current one."""
_log = logging.getLogger("clickrank")


class UnusableError(ClickrankError):
    """A version would refuse requests that the service has lately answered."""


class Loaded:
    """A version, which is ready to answer once it follows the store."""

    def __init__(self, path: Path, settings: Settings):
        self.path = path
        self.name = f"{path.parent.name}@{path.name}"
        self.digest = _digest(path)  # first, so that a change while loading is noticed later
        self.ranker = Ranker.load_for_batches(path, trusted=settings.trusted)
        self.ranker.warm_up()
        self.event_check = EventCheck(self.ranker)
        self.is_logged = bool(settings.log)
        self.keeper: Keeper | None = None
        self._settings = settings

    def follow(self, store: Callable[[], Store]) -> None:
        if not self.keeper and (memory := self.ranker.bundle_memory):
            snapshots = _snapshots(self._settings, store())
            self.keeper = Keeper(store(), snapshots, memory, self.ranker.bundle.schema, self.digest)


class Rankers(NamedTuple):
    """Who makes a list."""

    model: str | None = None
    experiment: str | None = None
    arms: tuple[str, ...] = ()


@dataclass(frozen=True)
class ActiveModels:
    """What answers a request. None stands for the engine's order."""

    current: Loaded | None = None
    experiment: Experiment | None = None
    arms: tuple[Loaded | None, ...] = ()

    @cached_property
    def versions(self) -> list[Loaded]:
        return list(dict.fromkeys(filter(None, [self.current, *self.arms])))

    @cached_property
    def keepers(self) -> list[Keeper]:
        return [loaded.keeper for loaded in self.versions if loaded.keeper]

    @cached_property
    def roles(self) -> list[Columns]:
        return [loaded.ranker.bundle.columns for loaded in self.versions]

    @cached_property
    def ranking(self) -> Loaded | None:
        """The current version, unless an experiment has no place for it. Then its last arm."""
        if not self.arms or (self.current and self.current in self.arms):
            return self.current
        return self.arms[1] or self.arms[0]

    @cached_property
    def rankers(self) -> Rankers:
        arms = tuple(arm.name if arm else ENGINE for arm in self.arms)
        model = self.ranking.name if self.ranking else None
        return Rankers(model, self.experiment.id if self.experiment else None, arms)


class LiveModel:
    def __init__(self, settings: Settings, recorder: Recorder):
        self._settings = settings
        self._registry = settings.registry
        self._recorder = recorder
        self.active = ActiveModels()
        self.callers = Callers(settings.strict)
        self._held_back: dict[Path, Loaded] = {}
        self._has_caught_up = False
        self._failure: str | None = None
        try:
            self._follow_current()
        except UnusableError:
            self._start_with_earlier_version()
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
        for follow in (self._follow_current, self._follow_experiment):
            try:
                follow()
            except Exception as error:
                expected = isinstance(error, ClickrankError | OSError)
                text = str(error) if expected else f"{type(error).__name__}: {error}"
                if not failure and (failure := text) != self._failure:
                    _log.warning("Still serving %s. %s", self.name, text, exc_info=not expected)
        if not failure:
            self._held_back.clear()
        self._failure = failure
        self._refreshed = time.monotonic()

    @property
    def name(self) -> str:
        return self.active.rankers.model or ENGINE

    @property
    def has_caught_up(self) -> bool:
        """Whether the store has been read since the start. A later outage does not change that."""
        self._has_caught_up |= all(keeper.has_caught_up for keeper in self.active.keepers)
        return self._has_caught_up

    def _follow_current(self) -> None:
        settings = self._settings
        before = self.active.current
        if not before and settings.why_no_model():
            return
        loaded = self._loaded(find_bundle(settings.model, settings.workdir))
        if loaded is not before:
            self.active = replace(self.active, current=loaded)
            _log.info("Now serving %s.", loaded.name)

    def _start_with_earlier_version(self) -> None:
        """If none will do, the engine's order is passed through. /health says so in both cases."""
        assert self._registry
        for number in self._registry.pointer().history[-2::-1][:EARLIER_VERSIONS]:
            try:
                self.active = ActiveModels(self._loaded(self._registry.folder / f"v{number}"))
            except ClickrankError:
                continue
            return

    def _follow_experiment(self) -> None:
        """After a failure there is none: searches of a half-known experiment would mislead."""
        active = ActiveModels(self.active.current)
        registry = self._registry
        try:
            if registry and (experiment := running_experiment(registry)):
                if not self._settings.log:
                    raise ClickrankError(
                        "An experiment is running, and needs a service with --log."
                    )
                paths = [
                    None if arm == ENGINE else registry.folder / arm for arm in experiment.arms
                ]
                arms = tuple(self._loaded(path) if path else None for path in paths)
                active = ActiveModels(active.current, experiment, arms)
        finally:
            if active != self.active:
                self.active = active

    def _loaded(self, path: Path) -> Loaded:
        # A recreated workdir has another model under the same path.
        digest = _digest(path)
        for loaded in self.active.versions:
            if (loaded.path, loaded.digest) == (path, digest):
                return loaded
        held = self._held_back.get(path)
        loaded = held if held and held.digest == digest else Loaded(path, self._settings)
        if self._registry:  # a version that the flags name is the operator's choice
            self._require_usable(loaded)
        loaded.follow(self._recorder.store)
        self._held_back.pop(path, None)
        return loaded

    def _require_usable(self, loaded: Loaded) -> None:
        if self._recorder.has_store and loaded is not self._held_back.get(loaded.path):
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
        self._held_back[loaded.path] = loaded
        while len(self._held_back) > EARLIER_VERSIONS:
            del self._held_back[next(iter(self._held_back))]
        raise UnusableError(
            f"{loaded.name} is held back, since it would refuse recent requests. "
            f"{min(refusals.values())} It takes over once no such request is among the recent ones."
        )


def _snapshots(settings: Settings, store: Store) -> Snapshots:
    """A snapshot belongs to one store. Replicas of a store in Redis may share the folder."""
    place = f"-{hashlib.sha256(store.place.encode()).hexdigest()[:8]}" if settings.store else ""
    folder = settings.store_folder / f"{settings.name}{place}.snapshots"
    return Snapshots(folder, is_local=not settings.store)


def _digest(bundle: Path) -> str:
    """The manifest holds a digest of each other file. Loading reports a missing one."""
    manifest = bundle / MANIFEST
    return hashlib.sha256(manifest.read_bytes()).hexdigest() if manifest.is_file() else ""
