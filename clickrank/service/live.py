"""The versions that the service answers with, which follow the registry."""

import hashlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from clickrank.activity.live.keeper import Keeper
from clickrank.activity.live.snapshots import Snapshots
from clickrank.experiments.design import ENGINE, Experiment, running_experiment
from clickrank.model.manifest import MANIFEST
from clickrank.model.registry import find_bundle
from clickrank.service.settings import Settings
from clickrank.serving.ranker import Ranker
from clickrank.traffic.store import Store
from clickrank.util.errors import ClickrankError

OVERDUE_SECONDS = 30.0
_log = logging.getLogger("clickrank")


class Loaded:
    """A version that is ready to answer."""

    def __init__(self, path: Path, settings: Settings, store: Callable[[], Store]):
        self.path = path
        self.name = f"{path.parent.name}@{path.name}"
        self.digest = _digest(path)  # first, so that a change while loading is noticed later
        self.ranker = Ranker.load(path, trusted=settings.trusted)
        self.keeper = None
        if memory := self.ranker.bundle_memory:
            snapshots = _snapshots(settings, store())
            self.keeper = Keeper(store(), snapshots, memory, self.ranker.bundle.schema, self.digest)


class ActiveModels(NamedTuple):
    """What answers a request. None stands for the engine's order."""

    current: Loaded | None = None
    experiment: Experiment | None = None
    arms: tuple[Loaded | None, ...] = ()

    @property
    def versions(self) -> list[Loaded]:
        return list(dict.fromkeys(filter(None, [self.current, *self.arms])))

    @property
    def keepers(self) -> list[Keeper]:
        return [loaded.keeper for loaded in self.versions if loaded.keeper]


class LiveModel:
    def __init__(self, settings: Settings, store: Callable[[], Store]):
        self._settings = settings
        self._registry = settings.registry
        self._store = store
        self.active = ActiveModels()
        self._has_caught_up = False
        self._failure: str | None = None
        self._follow_current()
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
        self._failure, self._refreshed = failure, time.monotonic()

    @property
    def name(self) -> str:
        return current.name if (current := self.active.current) else ENGINE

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
        path = find_bundle(settings.model, settings.workdir)
        self.active = self.active._replace(current=self._loaded(path))
        if before is not self.active.current:
            _log.info("Now serving %s.", self.name)

    def _follow_experiment(self) -> None:
        """After a failure there is none: searches of a half-known experiment would mislead."""
        active, registry = ActiveModels(self.active.current), self._registry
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
            self.active = active

    def _loaded(self, path: Path) -> Loaded:
        # A recreated workdir has another model under the same path.
        wanted = path, _digest(path)
        known = (
            loaded for loaded in self.active.versions if (loaded.path, loaded.digest) == wanted
        )
        return next(known, None) or Loaded(path, self._settings, self._store)


def _snapshots(settings: Settings, store: Store) -> Snapshots:
    """A snapshot belongs to one store. Replicas of a store in Redis may share the folder."""
    place = f"-{hashlib.sha256(store.place.encode()).hexdigest()[:8]}" if settings.store else ""
    folder = settings.store_folder / f"{settings.name}{place}.snapshots"
    return Snapshots(folder, is_local=not settings.store)


def _digest(bundle: Path) -> str:
    """The manifest holds a digest of each other file. Loading reports a missing one."""
    manifest = bundle / MANIFEST
    return hashlib.sha256(manifest.read_bytes()).hexdigest() if manifest.is_file() else ""
