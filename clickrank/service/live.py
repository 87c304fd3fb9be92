"""The versions that the service answers with, which follow the registry."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clickrank.activity.live import LiveActivity, Store, StoreError
from clickrank.experiments.design import ENGINE, Experiment, running_experiment
from clickrank.model.manifest import MANIFEST
from clickrank.model.registry import find_bundle
from clickrank.service.settings import Settings
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError

OVERDUE_SECONDS = 30.0
_log = logging.getLogger("clickrank")


class Loaded:
    def __init__(self, path: Path, trusted: list[str], store: Callable[[], Store]):
        self.path, self.name = path, f"{path.parent.name}@{path.name}"
        self.digest = _digest(path)  # first, so that a change while loading is noticed later
        self.ranker, self.activity = Ranker.load(path, trusted=trusted), None
        self.ranker.warm_up()
        if (bundle := self.ranker.bundle).activity:
            spec, history = bundle.activity.spec, bundle.activity.history
            self.activity = LiveActivity(store(), spec, history, bundle.columns, bundle.schema)
            with suppress(StoreError):  # the answers and /health will say so
                self.activity.catch_up()


class ActiveModels(NamedTuple):
    """What answers a request. None stands for the engine's order."""

    current: Loaded | None = None
    experiment: Experiment | None = None
    arms: tuple[Loaded | None, ...] = ()

    @property
    def versions(self) -> list[Loaded]:
        return list(dict.fromkeys(filter(None, [self.current, *self.arms])))


class LiveModel:
    def __init__(self, settings: Settings, store: Callable[[], Store]):
        self._settings, self._registry, self._store = settings, settings.registry, store
        self.lineup, self._retired = ActiveModels(), list[Loaded]()
        self.waiting: str | None = None
        """Why there is no model yet."""
        self._failure: str | None = None
        self._follow_current()
        self.refresh()

    @property
    def problem(self) -> str | None:
        """Why the lineup may not be the registry's."""
        if (seconds := time.monotonic() - self._refreshed) > OVERDUE_SECONDS:
            return f"No check for a new version has finished for {seconds:.0f} s."
        return self._failure

    def refresh(self) -> None:
        """Requests go on with the old model until the new one is loaded, or if it cannot be."""
        _close(self._retired)  # only now, since requests were still using them
        before, failure = self.lineup.versions, None
        for follow in (self._follow_current, self._follow_experiment):
            try:
                follow()
            except Exception as error:
                expected = isinstance(error, ClickrankError | OSError)
                text = str(error) if expected else f"{type(error).__name__}: {error}"
                if not failure and (failure := text) != self._failure:
                    _log.warning("Still serving %s. %s", self.name, text, exc_info=not expected)
        self._retired = [loaded for loaded in before if loaded not in self.lineup.versions]
        self._failure, self._refreshed = failure, time.monotonic()

    @property
    def name(self) -> str:
        return current.name if (current := self.lineup.current) else ENGINE

    def close(self) -> None:
        _close([*self._retired, *self.lineup.versions])

    def _follow_current(self) -> None:
        settings, registry, before = self._settings, self._registry, self.lineup.current
        try:
            path = find_bundle(settings.model, settings.workdir)
        except ClickrankError as error:
            if before or not registry or registry.current():
                raise
            if not settings.log:  # then a misspelt name is the likelier cause
                hint = "To pass the engine's order through until there is a model, add --log DIR."
                raise ClickrankError(f"{error} {hint}") from None
            self.waiting = f"{error} Until there is a model, the engine's order is passed through."
            return
        self.lineup, self.waiting = self.lineup._replace(current=self._loaded(path)), None
        if before is not self.lineup.current:
            _log.info("Now serving %s.", self.name)

    def _follow_experiment(self) -> None:
        """After a failure there is none: searches of a half-known experiment would mislead."""
        lineup, registry = ActiveModels(self.lineup.current), self._registry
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
                lineup = ActiveModels(lineup.current, experiment, arms)
        finally:
            self.lineup = lineup

    def _loaded(self, path: Path) -> Loaded:
        # A recreated workdir has another model under the same path.
        wanted = path, _digest(path)
        known = (
            loaded for loaded in self.lineup.versions if (loaded.path, loaded.digest) == wanted
        )
        return next(known, None) or Loaded(path, self._settings.trusted, self._store)


def _close(versions: list[Loaded]) -> None:
    for loaded in versions:
        if loaded.activity:
            loaded.activity.close()


def _digest(bundle: Path) -> str:
    """The manifest holds a digest of each other file. Loading reports a missing one."""
    manifest = bundle / MANIFEST
    return hashlib.sha256(manifest.read_bytes()).hexdigest() if manifest.is_file() else ""
