"""The versions that a model answers with, which of them rank for a visitor, and their new items."""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import uniform
from typing import NamedTuple

import numpy as np

from clickrank.activity.live.keeper import Keeper
from clickrank.activity.live.snapshots import Snapshots
from clickrank.catalog.changes import Changes
from clickrank.config import Columns
from clickrank.experiments.arms import assigned_arm
from clickrank.experiments.design import ENGINE, Experiment, is_drawn
from clickrank.io.values.scalars import id_texts
from clickrank.model.bundle import Bundle
from clickrank.model.manifest import MANIFEST
from clickrank.model.pointer import Watch
from clickrank.ranking.activity import activity_of
from clickrank.ranking.query import Query, Roles
from clickrank.ranking.ranker import Ranker
from clickrank.ranking.ranking import Rankers
from clickrank.ranking.request import Arm
from clickrank.rules.effects import NO_EFFECT, Effects
from clickrank.rules.revisions import ArmRules
from clickrank.service.models.event_check import EventCheck
from clickrank.service.settings import Settings
from clickrank.traffic.bucket_log import BucketLog
from clickrank.traffic.erasures import latest_by_key, read_erasures
from clickrank.traffic.records import Reported
from clickrank.traffic.store import Store
from clickrank.traffic.tables import as_rows
from clickrank.util.keys import text_keys
from clickrank.util.names import canonical
from clickrank.util.notices import Notice
from encoders.columns.sums import look_up

NEW_ITEM = "(new item)"
"""Stands in the log where a rule's name would."""
POSITION = 3
MAX_LIFTS = 300
"""For one item, in one process."""
_REMEMBERED = 100_000


class Loaded:
    """A version, which is ready to answer once it follows the store."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        changes: Changes,
        erased_at: Callable[[int], float] = lambda _: 0,
    ):
        self.path = path
        self.name = f"{path.parent.name}@{path.name}"
        self.digest = digest_of(path)  # first, so that a change while loading is noticed later
        self.ranker = Ranker(Bundle.load(path, settings.trusted), changes)
        self.ranker.warm_up()
        self.event_check = EventCheck(self.ranker)
        self.shown_items = _shown_items(self.ranker)
        """The keys of the items that its training log has, ascending."""
        self.keeper: Keeper | None = None
        self._settings = settings
        self._erased_at = erased_at
        self._left_out = latest_by_key(read_erasures(path))
        """The erasures that its training knew of."""

    def arm(self, query: Query) -> Arm:
        """With the live activity, and the request's own events."""
        ranker = self.ranker
        passed, notices = None, []
        if query.activity:
            record = Reported(time=query.arrival, events=list(query.activity))
            set_aside = Counter[str]()
            rows = as_rows([(1, record)], ranker.event_names, set_aside)
            passed, problems = activity_of(ranker.bundle, rows)
            notices = [Notice("activity", str(problem)) for problem in problems]
            notices += [Notice("activity", f"{n:,} {what}.") for what, n in set_aside.items() if n]
        user = self._erased_user(query)
        memory = ranker.memory()
        if keeper := self.keeper:
            # What they have done since counts, but only a state that has caught up has erased them.
            memory = keeper.activity.memory(
                passed, ranker.touched, user if keeper.has_caught_up else 0
            )
        unnamed = _as_stranger(query, ranker.bundle.columns) if user else None
        return Arm(ranker, memory, notices, bool(self._settings.log), unnamed)

    def _erased_user(self, query: Query) -> int:
        """The key of the query's user, if they were erased after training. Otherwise 0."""
        user = query.fields.get(canonical(self.ranker.bundle.columns.user or ""))
        if user is None:
            return 0
        key = int(text_keys(id_texts([user]))[0])
        return key if self._erased_at(key) > self._left_out.get(key, 0) else 0

    def follow(self, store: Callable[[], Store]) -> None:
        if not self.keeper and (memory := self.ranker.bundle_memory):
            snapshots = _snapshots(self._settings, store())
            # A snapshot is of no use to a machine with a store of its own.
            folder = self._settings.log_folder if self._settings.store else None
            log = BucketLog.behind(folder) if folder else None
            schema, bucket = self.ranker.bundle.schema, log.bucket if log else None
            self.keeper = Keeper(store(), snapshots, memory, schema, self.digest, bucket)


class Choice(NamedTuple):
    """What ranks for one visitor. None stands for the engine's order, and two are interleaved."""

    arms: tuple[Loaded | None, ...] = (None,)
    rankers: Rankers = Rankers()
    assigned: dict[str, int] = {}  # noqa: RUF012
    """Their arm in each A/B test."""
    rules: ArmRules | None = None
    """None for the stored ones."""
    may_explore: bool = True
    is_preview: bool = False
    """Whether the request's own rules are drafts of stored ones."""

    @property
    def may_add(self) -> bool:
        """Pins add before there is a model, too. But not where the engine's order is the point."""
        return any(self.arms) or self.may_explore

    @property
    def leading(self) -> int:
        """The arm that an answer names, and whose scores it has."""
        return int(_name(self.arms[0]) != self.rankers.model)


class Watched(NamedTuple):
    watch: Watch
    experiment: Experiment
    trusted: Loaded
    challenger: Loaded

    def takes(self, query: Query) -> bool:
        """A request that names no visitor is drawn on its own."""
        if visitor := self.experiment.visitor(query.values):
            return is_drawn(visitor, self.watch.share, self.trusted.name)
        return uniform(0, 1) < self.watch.share


@dataclass(frozen=True)
class ActiveModels:
    current: Loaded | None = None
    experiment: Experiment | None = None
    arms: tuple[Loaded | None, ...] = ()
    """The experiment's."""
    holdback: Experiment | None = None
    watched: Watched | None = None

    @cached_property
    def serving(self) -> list[Loaded]:
        """Those that must be able to answer every request. A watch's others need not."""
        return list(dict.fromkeys(filter(None, [self.current, *self.arms])))

    @cached_property
    def versions(self) -> list[Loaded]:
        of_watch = [self.watched.trusted, self.watched.challenger] if self.watched else []
        return list(dict.fromkeys([*self.serving, *of_watch]))

    @cached_property
    def keepers(self) -> list[Keeper]:
        return [loaded.keeper for loaded in self.versions if loaded.keeper]

    @cached_property
    def roles(self) -> Roles:
        return Roles.of([loaded.ranker.bundle.columns for loaded in self.serving])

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
        arms = zip(self.arms, self.experiment.arms, self.experiment.labels, strict=True)
        names = [(_name(arm) or ENGINE) + name.removeprefix(label) for arm, name, label in arms]
        return Rankers(model, self.experiment.id, tuple(names))

    @cached_property
    def arm_rules(self) -> list[ArmRules | None]:
        return list(map(self.experiment.own_rules, self.experiment.arms)) if self.experiment else []

    def current_alone(self, assigned: dict[str, int]) -> Choice:
        return Choice((self.current,), Rankers(_name(self.current)), assigned)

    def choose(self, query: Query, store: Callable[[], Store] | None) -> Choice:
        """A visitor who is held back is in no other test, and a stranger in no A/B test."""

        def arm_in(test: Experiment) -> int | None:
            return assigned_arm(test, query.values, store() if store else None, query.record)

        if query.keep_order:
            return Choice(rankers=Rankers(keep_order=True), may_explore=False)
        experiment = self.experiment
        assigned = {}
        if self.holdback and (number := arm_in(self.holdback)) is not None:
            assigned[self.holdback.id] = number
            if not number:
                rankers = Rankers(None, self.holdback.id, (ENGINE,))
                return Choice((None,), rankers, assigned, may_explore=False)
        if experiment and not experiment.split:
            return Choice(self.arms, self.rankers, assigned)
        if (watched := self.watched) and query.record and watched.takes(query):
            rankers = Rankers(watched.challenger.name, watch=watched.experiment.id)
            return Choice((watched.trusted, watched.challenger), rankers, assigned)
        if not experiment or (number := arm_in(experiment)) is None:
            return self.current_alone(assigned)
        assigned[experiment.id] = number
        arm = self.arms[number]
        rankers = Rankers(_name(arm), experiment.id, (self.rankers.arms[number],))
        return Choice(
            (arm,), rankers, assigned, self.arm_rules[number], may_explore=arm is not None
        )


def _as_stranger(query: Query, columns: Columns) -> Query:
    """With an id that neither the encoders nor the user table know."""
    names = [name for name in query.flat if canonical(name) == canonical(columns.user or "")]
    return replace(query, values=query.flat | dict.fromkeys(names, "(erased)"))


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


class Novelty:
    def __init__(self) -> None:
        self._lifts: OrderedDict[int, int] = OrderedDict()

    def choose(
        self,
        loaded: Loaded,
        keys: np.ndarray,
        order: np.ndarray,
        effects: Effects,
        random: np.random.Generator,
    ) -> int | None:
        """The row of a new item from further down, which no rule moves.

        An item is new if the training log lacks it. Those that the catalog lacked too come first.
        """
        shown = loaded.shown_items
        rows = order[POSITION:]
        rows = rows[look_up(shown, shown, keys[rows], 0) != keys[rows]] if len(shown) else rows[:0]
        is_free = [effects.rows[row] == NO_EFFECT for row in rows.tolist()]
        is_due = [self._lifts.get(key, 0) < MAX_LIFTS for key in keys[rows].tolist()]
        rows = np.sort(rows[np.array(is_free, bool) & np.array(is_due, bool)])
        if (is_unlisted := loaded.ranker.catalog.newest_rows(keys[rows]) < 0).any():
            rows = rows[is_unlisted]
        return int(random.choice(rows)) if len(rows) else None

    def count(self, key: int) -> None:
        self._lifts[key] = self._lifts.pop(key, 0) + 1
        if len(self._lifts) > _REMEMBERED:
            self._lifts.popitem(last=False)
