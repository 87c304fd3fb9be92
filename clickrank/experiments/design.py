"""A model's experiments, kept in its registry's folder. See docs/experiments.md."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from clickrank.config import Columns, Labels
from clickrank.config.formats import TRAFFIC
from clickrank.events.event import EventNames
from clickrank.events.meanings import Meanings
from clickrank.events.visitors import Visitor
from clickrank.model.history import Author, note_change
from clickrank.model.manifest import checked_manifest
from clickrank.model.pointer import Watch
from clickrank.model.registry import (
    EXPERIMENT,
    EXPERIMENT_VERSION,
    DamagedError,
    Registry,
    Version,
    changing,
    read_record,
)
from clickrank.rules.revisions import ArmRules, RuleHistory
from clickrank.rules.rule import parse_rules
from clickrank.traffic.log import log_folder, refresh_log
from clickrank.util.errors import ClickrankError, ConflictError
from clickrank.util.files import write_text
from clickrank.util.names import canonical

ENGINE = "engine"
"""The arm that keeps the order of the request."""
CURRENT = "current"
"""The arm of a split that follows promotions."""
NO_RULES = ":no-rules"
"""Ends an arm of a split that leaves out the stored rules."""
OF_REVISION = ":rules-"
"""With a number, ends an arm of a split that has that revision of them."""
HOLDBACK = "holdback"
STOPPED = "experiments"
LOGS = "logs.json"
LOGS_VERSION = 2
"""Version 1 names no buckets."""
Metric = Literal["clicks", "conversion", "revenue"]


class Experiment(BaseModel):
    """Holds what its report needs from the arms' configs, because versions are pruned."""

    format_version: int = EXPERIMENT_VERSION
    id: str = Field(pattern=r"^[\w-]+$")
    arms: tuple[str, str]
    """Each is a version, such as "v3", or ENGINE or CURRENT; perhaps with its rules after ":"."""
    started: AwareDatetime
    stopped: AwareDatetime | None = None
    reason: str | None = None
    """Why it was stopped, unless a person did that."""
    columns: list[Columns]
    """Of each arm that is a version."""
    events: list[str]
    """The events that count as a click: those with a grade above 0."""
    filter: dict[str, list[Any]] | None = None
    """Of a log of lists, whose filter names its events."""
    split: float | None = Field(None, gt=0, lt=1)
    """In an A/B test, the second arm's share of the visitors."""
    metric: Metric | None = None
    """Which decides an A/B test."""
    sales: list[str] = []
    """The events whose revenue counts."""
    rules: dict[str, list[Any]] = {}
    """Of each arm that names a revision, since revisions are pruned too."""

    @property
    def labels(self) -> list[str]:
        """The arms without their rules."""
        return [arm.partition(":")[0] for arm in self.arms]

    def own_rules(self, arm: str) -> ArmRules | None:
        """None for the stored rules."""
        return ArmRules(parse_rules(self.rules.get(arm, []))) if ":" in arm else None

    @property
    def is_holdback(self) -> bool:
        return self.id.startswith(HOLDBACK)

    def event_names(self) -> list[EventNames]:
        """One for each way in which the arms name the columns."""
        meanings = Meanings(dict.fromkeys(self.events, 1), highest=self.sales)
        distinct = {roles.model_dump_json(): roles for roles in self.columns}.values()
        return [EventNames(roles, self.filter or {}, meanings=meanings) for roles in distinct]

    def visitor(self, query: Mapping[str, Any]) -> Visitor:
        visitor = Visitor()
        for roles in self.columns:
            visitor = visitor.within(Visitor.of(query, roles))
        return visitor

    def arm_of(self, visitor: Visitor) -> int:
        """The same on every machine, and unrelated to their arm in any other experiment."""
        return int(is_drawn(visitor, self.split or 0, self.id))


def is_drawn(visitor: Visitor, share: float, salt: str) -> bool:
    """True for that share of the visitors."""
    name = f"user {visitor.user}" if visitor.user else f"session {visitor.session}"
    digest = hashlib.sha256(f"{salt} {name}".encode()).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


class _Logs(BaseModel):
    format_version: int = LOGS_VERSION
    folders: list[str] = []


def running_experiment(registry: Registry, holdback: bool = False) -> Experiment | None:
    """A model may have a holdback beside its one experiment."""
    path = _running_path(registry, holdback)
    try:
        return _load(path)
    except DamagedError as error:
        if not path.exists():
            return None
        raise DamagedError(f"{error} Delete it, and start the experiment again.") from None


def find_experiment(registry: Registry, id: str | None = None) -> Experiment:
    """Without an id, the running experiment, or else the holdback, or else the last one."""
    found = (running_experiment(registry, holdback) for holdback in (False, True))
    running = [experiment for experiment in found if experiment]
    for experiment in running:
        if id in (None, experiment.id) or (id == HOLDBACK and experiment.is_holdback):
            return experiment
    if not (stopped := _stopped(registry)) and not running:
        raise ClickrankError(
            f"{registry.name} has had no experiment. Start one with "
            f"`clickrank experiment start {shlex.quote(registry.name)} VERSION VERSION`."
        )
    wanted = [n for n in stopped if id in (None, n) or (id == HOLDBACK and n.startswith(HOLDBACK))]
    if not wanted:
        known = ", ".join([*stopped, *(experiment.id for experiment in running)])
        raise ClickrankError(f"{registry.name} has no experiment {id}. It has: {known}.")
    return _load(stopped[max(wanted, key=lambda name: name.removeprefix(f"{HOLDBACK}-"))])


@changing
def start_experiment(
    registry: Registry,
    first: str,
    second: str,
    author: Author,
    split: float | None = None,
    metric: Metric | None = None,
    holdback: bool = False,
    now: datetime | None = None,
) -> Experiment:
    """Without `split`, the two arms are interleaved."""
    if metric and not split:
        raise ClickrankError("A metric needs --split: interleaving compares clicks only.")
    if running := running_experiment(registry, holdback):
        which = f" --id {HOLDBACK}" if holdback else ""
        raise ConflictError(
            f"{registry.name} is already comparing {' and '.join(running.arms)}. "
            f"End that with `clickrank experiment stop {shlex.quote(registry.name)}{which}`."
        )
    arms, versions = zip(*(_arm(registry, arm, split) for arm in (first, second)), strict=True)
    if arms[0] == arms[1]:
        raise ClickrankError(f"Both arms are {arms[0]}. Name two versions, or one and {ENGINE}.")
    # Between the engine's two orders, any version tells the log's names.
    used = list(filter(None, versions)) or list(filter(None, [registry.current()]))
    now = now or datetime.now(UTC)
    # With the time, because a log may outlive a workdir, or serve several.
    id = f"{now:%Y%m%d-%H%M%S}-{len(_stopped(registry)) + 1}"
    usual_metric: Metric = "revenue" if holdback else "clicks"
    experiment = _between(
        used,
        id=f"{HOLDBACK}-{id}" if holdback else id,
        arms=arms,
        started=now,
        split=split,
        metric=(metric or usual_metric) if split else None,
        rules={arm: _rules_of(registry, arm) for arm in arms if OF_REVISION in arm},
    )
    _save(_running_path(registry, holdback), experiment)
    text = f"Experiment {experiment.id} started: {arms[1]} against {arms[0]}."
    note_change(registry.folder, "experiment", text, author)
    return experiment


def start_holdback(
    registry: Registry, share: float, author: Author, metric: Metric | None = None
) -> Experiment:
    """That share of the visitors keeps the engine's order."""
    return start_experiment(registry, ENGINE, CURRENT, author, 1 - share, metric, holdback=True)


def watch_experiment(registry: Registry, watch: Watch) -> Experiment:
    """What the service and the monitor run a watch as. It is stored nowhere, and not listed."""
    versions = [registry.numbered(number) for number in (watch.trusted, watch.challenger)]
    arms = tuple(version.label for version in versions)
    return _between(versions, id=watch.id, arms=arms, started=watch.started)


def _between(versions: Sequence[Version], **design: Any) -> Experiment:
    """With the names that those versions give to columns and events."""
    names = list(map(event_names_of, versions)) or [event_names_of(None)]
    wanted = {column: list(kept) for each in names for column, kept in each.filter.items()}
    return Experiment(
        columns=[each.columns for each in names],
        events=sorted({event for each in names for event in each.meanings.choices}),
        filter=wanted or None,
        sales=sorted({event for each in names for event in each.meanings.sales}),
        **design,
    )


def _rules_of(registry: Registry, arm: str) -> list[Any]:
    revision = RuleHistory(registry).revision(int(arm.partition(OF_REVISION)[2]))
    return revision.as_json()["rules"]


def all_experiments(registry: Registry) -> list[Experiment]:
    """The running ones, and then the others, the latest first."""
    running = filter(None, (running_experiment(registry, own) for own in (False, True)))
    stopped = sorted(map(_load, _stopped(registry).values()), key=lambda own: own.started)
    return [*running, *reversed(stopped)]


@changing
def stop_experiment(
    registry: Registry, author: Author, id: str | None = None, reason: str | None = None
) -> Experiment:
    """The one with that id, or HOLDBACK for the running holdback, or else the running one."""
    holdback = bool(id and id.startswith(HOLDBACK))
    if not (experiment := running_experiment(registry, holdback)):
        raise ConflictError(
            f"{registry.name} has no running {HOLDBACK if holdback else 'experiment'}."
        )
    if id not in (None, HOLDBACK, experiment.id):
        raise ConflictError(f"Experiment {id[:60]} is not running. Now {experiment.id} is.")
    experiment.stopped = datetime.now(UTC)
    experiment.reason = reason
    _save(registry.folder / STOPPED / f"{experiment.id}.json", experiment)
    _running_path(registry, holdback).unlink()
    text = f"Experiment {experiment.id} ended. {reason or ''}".strip()
    note_change(registry.folder, "experiment", text, author)
    return experiment


def _running_path(registry: Registry, holdback: bool) -> Path:
    return registry.folder / (f"{HOLDBACK}.json" if holdback else EXPERIMENT)


def _arm(registry: Registry, given: str, split: float | None) -> tuple[str, Version | None]:
    """Its name as it is stored, and its version."""
    label = re.sub(rf"({NO_RULES}|{OF_REVISION}[0-9]{{1,9}})\Z", "", given)
    if ":" in label:
        raise ClickrankError(f"The arm {given} is not like v3, v3{NO_RULES} or v3{OF_REVISION}7.")
    if not split and (label != given or label == CURRENT):
        raise ClickrankError(
            f"The arm {given} needs --split: two such lists cannot be interleaved."
        )
    if label in (ENGINE, CURRENT):
        return given, registry.current() if label == CURRENT else None
    version = registry.version(label)
    checked_manifest(version.path)
    return version.label + given.removeprefix(label), version


def note_log_folder(registry: Registry, log: str | Path) -> None:
    """Tells reports where a service writes its log."""
    location = str(log).rstrip("/") if "://" in str(log) else str(Path(log).resolve())

    def note(draft: Registry) -> None:
        try:
            known = log_locations(draft)
        except DamagedError:
            known = []
        if location not in known:
            _save(draft.folder / LOGS, _Logs(folders=[*known, location]))

    registry.change(note, "logs")


def log_locations(registry: Registry) -> list[str]:
    path = registry.folder / LOGS
    try:
        return _Logs(**read_record(path, LOGS_VERSION)).folders if path.exists() else []
    except (DamagedError, ValidationError):
        raise DamagedError(f"{path} is damaged. Name the service's log with --log.") from None


def log_folders(registry: Registry, given: str | None = None) -> list[Path]:
    """The given log, or else those that services have written and this machine can read."""
    locations = [given] if given else log_locations(registry)
    folders = [log_folder(location, registry.workdir) for location in locations]
    if given and not folders[0].is_dir():
        raise ClickrankError(f"There is no log folder at {given}. Name it with --log DIR.")
    refresh_log(folders)
    return list(filter(Path.is_dir, folders))


def event_names_of(version: Version | None) -> EventNames:
    """As its config has them. Without a version, those that the service's log has by default."""
    if not version:
        return EventNames(Columns.model_validate(TRAFFIC.columns))
    config = version.lineage["config"]
    columns = Columns.model_validate(config["columns"])
    wanted = config.get("data", {}).get("filter", {})
    meanings = Meanings.of(columns, Labels.model_validate(config["labels"]), wanted)
    return EventNames(columns, {} if columns.event else wanted, meanings=meanings)


def _stopped(registry: Registry) -> dict[str, Path]:
    return {path.stem: path for path in sorted(registry.folder.glob(f"{STOPPED}/[!.]*.json"))}


def _load(path: Path) -> Experiment:
    try:
        experiment = Experiment(**read_record(path, EXPERIMENT_VERSION))
    except ValidationError:
        raise DamagedError(f"{path} is damaged.") from None
    if experiment.format_version == 1:  # its `events` may lack the columns of chosen items
        chosen = [n for roles in experiment.columns for n, grade in roles.chosen.items() if grade]
        experiment.events = sorted({*experiment.events, *map(canonical, chosen)})
    experiment.format_version = EXPERIMENT_VERSION
    return experiment


def _save(path: Path, record: BaseModel) -> None:
    write_text(path, json.dumps(record.model_dump(mode="json", exclude_none=True), indent=1))
