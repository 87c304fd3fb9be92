"""The versions that a model answers with, and which of them rank for a visitor."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickrank.activity.live.keeper import Keeper
from clickrank.activity.live.snapshots import Snapshots
from clickrank.config import Columns
from clickrank.experiments.design import ENGINE, NO_RULES, Experiment
from clickrank.experiments.visitors import visitor_ids
from clickrank.model.manifest import MANIFEST
from clickrank.service.catalog.changes import Changes
from clickrank.service.catalog.overlay import Overlay
from clickrank.service.events import EventCheck
from clickrank.service.search import Search
from clickrank.service.settings import Settings
from clickrank.serving.ranker import Ranker
from clickrank.traffic.store import Store


class Loaded:
    """A version, which is ready to answer once it follows the store."""

    def __init__(self, path: Path, settings: Settings, changes: Changes):
        self.path = path
        self.name = f"{path.parent.name}@{path.name}"
        self.digest = digest_of(path)  # first, so that a change while loading is noticed later
        self.ranker = Ranker.load_for_batches(path, trusted=settings.trusted)
        self.ranker.warm_up()
        self.event_check = EventCheck(self.ranker)
        self.overlay = Overlay(changes, self.ranker)
        self.shown_items = _shown_items(self.ranker)
        """The keys of the items that its training log has, ascending."""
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


class Choice(NamedTuple):
    """What ranks for one visitor. None stands for the engine's order, and two are interleaved."""

    arms: tuple[Loaded | None, ...] = (None,)
    rankers: Rankers = Rankers()
    assigned: dict[str, int] = {}  # noqa: RUF012
    """Their arm in each A/B test."""
    uses_stored_rules: bool = True
    may_explore: bool = True


@dataclass(frozen=True)
class ActiveModels:
    current: Loaded | None = None
    experiment: Experiment | None = None
    arms: tuple[Loaded | None, ...] = ()
    """The experiment's."""
    holdback: Experiment | None = None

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
        """The current version, unless an experiment has no place for it. Then its last version."""
        if self.current and self.current in self.arms:
            return self.current
        return next(filter(None, reversed(self.arms)), self.current)

    @cached_property
    def rankers(self) -> Rankers:
        model = self.ranking.name if self.ranking else None
        if not self.experiment:
            return Rankers(model)
        pairs = zip(self.arms, self.experiment.arms, strict=True)
        names = [
            (arm.name if arm else ENGINE) + NO_RULES * n.endswith(NO_RULES) for arm, n in pairs
        ]
        return Rankers(model, self.experiment.id, tuple(names))

    def choose(self, search: Search) -> Choice:
        """A visitor who is held back is in no experiment, and a stranger in no A/B test."""
        experiment = self.experiment
        is_split = bool(experiment and experiment.split)
        ids = []
        if tests := [each for each in (self.holdback, experiment) if each and each.split]:
            ids = visitor_ids(search.fields, tests[-1].columns)
        assigned = {}
        if self.holdback and ids:
            assigned[self.holdback.id] = self.holdback.arm_of(ids[0])
            if not assigned[self.holdback.id]:
                rankers = Rankers(None, self.holdback.id, (ENGINE,))
                return Choice((None,), rankers, assigned, may_explore=False)
        if experiment and not is_split:
            return Choice(self.arms, self.rankers, assigned)
        if not experiment or not ids:
            return Choice((self.current,), Rankers(_name(self.current)), assigned)
        assigned[experiment.id] = number = experiment.arm_of(ids[0])
        arm = self.arms[number]
        rankers = Rankers(_name(arm), experiment.id, (self.rankers.arms[number],))
        uses_rules = not experiment.arms[number].endswith(NO_RULES)
        return Choice((arm,), rankers, assigned, uses_rules, may_explore=arm is not None)


def _name(loaded: Loaded | None) -> str | None:
    return loaded.name if loaded else None


def digest_of(bundle: Path) -> str:
    """The manifest holds a digest of each other file. Loading reports a missing one."""
    manifest = bundle / MANIFEST
    return hashlib.sha256(manifest.read_bytes()).hexdigest() if manifest.is_file() else ""


def _shown_items(ranker: Ranker) -> np.ndarray:
    keys = [ranker.known_ids.fitted(ranker.bundle.columns.item)]
    if activity := ranker.bundle.activity:
        keys.append(activity.history.events["item"])
        keys += [
            table["key"] for name, table in activity.history.counters.items() if name == "item"
        ]
    return np.unique(np.concatenate(keys))


def _snapshots(settings: Settings, store: Store) -> Snapshots:
    """A snapshot belongs to one store. Replicas of a store in Redis may share the folder."""
    place = f"-{hashlib.sha256(store.place.encode()).hexdigest()[:8]}" if settings.store else ""
    name = f"{settings.shared_store}+{settings.name}" if settings.shared_store else settings.name
    return Snapshots(settings.store_folder / f"{name}{place}.snapshots", not settings.store)
