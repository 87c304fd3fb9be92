"""A model's experiments, kept in its registry's folder. See docs/experiments.md."""

import json
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from clickrank.config import Columns
from clickrank.config.inputs import DEFAULT_GRADES
from clickrank.model.manifest import checked_manifest
from clickrank.model.registry import (
    EXPERIMENT,
    EXPERIMENT_VERSION,
    FORMAT_VERSION,
    DamagedError,
    Registry,
    read_record,
)
from clickrank.util.errors import ClickrankError
from clickrank.util.files import write_text
from clickrank.util.names import canonical

ENGINE = "engine"
"""The arm that keeps the order of the request."""
STOPPED, LOGS = "experiments", "logs.json"


class Experiment(BaseModel):
    """Holds what its report needs from the arms' configs, because versions are pruned."""

    format_version: int = FORMAT_VERSION
    id: str = Field(pattern=r"^[\w-]+$")
    arms: tuple[str, str]
    """Each is a version, such as "v3", or ENGINE."""
    started: AwareDatetime
    stopped: AwareDatetime | None = None
    columns: list[Columns]
    """Of each arm that is a version."""
    events: list[str]
    """The events that count as a click: those with a grade above 0."""
    filter: dict[str, list[Any]] | None = None
    """Of a log of lists, whose filter names its events. It needs format version 2."""


class _Logs(BaseModel):
    format_version: int = FORMAT_VERSION
    folders: list[Path] = []


def running_experiment(registry: Registry) -> Experiment | None:
    try:
        return _load(registry.folder / EXPERIMENT)
    except DamagedError as error:
        if not (registry.folder / EXPERIMENT).exists():
            return None
        raise DamagedError(f"{error} Delete it, and start the experiment again.") from None


def find_experiment(registry: Registry, id: str | None = None) -> Experiment:
    """Without an id, the running experiment, or else the last one."""
    running = running_experiment(registry)
    if running and id in (None, running.id):
        return running
    if not (stopped := _stopped(registry)) and not running:
        raise ClickrankError(
            f"{registry.name} has had no experiment. Start one with "
            f"`clickrank experiment start {shlex.quote(registry.name)} VERSION VERSION`."
        )
    if id is not None and id not in stopped:
        known = ", ".join([*stopped, *([running.id] if running else [])])
        raise ClickrankError(f"{registry.name} has no experiment {id}. It has: {known}.")
    return _load(stopped[id or max(stopped)])


def start_experiment(registry: Registry, first: str, second: str) -> Experiment:
    with registry.lock():
        if running := running_experiment(registry):
            raise ClickrankError(
                f"{registry.name} is already comparing {' and '.join(running.arms)}. "
                f"End that with `clickrank experiment stop {shlex.quote(registry.name)}`."
            )
        versions = {arm: registry.version(arm) for arm in (first, second) if arm != ENGINE}
        first, second = (versions[a].path.name if a in versions else a for a in (first, second))
        if first == second:
            raise ClickrankError(f"Both arms are {first}. Name two versions, or one and {ENGINE}.")
        for version in versions.values():
            checked_manifest(version.path)
        configs, now = [v.lineage["config"] for v in versions.values()], datetime.now(UTC)
        wanted = {n: kept for config in configs for n, kept in _naming_filter(config).items()}
        experiment = Experiment(
            format_version=EXPERIMENT_VERSION if wanted else 1,
            filter=wanted or None,
            # With the time, because a log may outlive a workdir, or serve several.
            id=f"{now:%Y%m%d-%H%M%S}-{len(_stopped(registry)) + 1}",
            arms=(first, second),
            started=now,
            columns=[config["columns"] for config in configs],
            events=sorted({event for config in configs for event in _clicks(config)}),
        )
        _save(registry.folder / EXPERIMENT, experiment)
    return experiment


def stop_experiment(registry: Registry) -> Experiment:
    with registry.lock():
        if not (experiment := running_experiment(registry)):
            raise ClickrankError(f"{registry.name} has no running experiment.")
        experiment.stopped = datetime.now(UTC)
        _save(registry.folder / STOPPED / f"{experiment.id}.json", experiment)
        (registry.folder / EXPERIMENT).unlink()
    return experiment


def note_log_folder(registry: Registry, folder: str | Path) -> None:
    """Tells reports where a service writes its log."""
    with registry.lock("logs"):
        try:
            known = log_folders(registry)
        except DamagedError:
            known = []
        if (path := Path(folder).resolve()) not in known:
            _save(registry.folder / LOGS, _Logs(folders=[*known, path]))


def log_folders(registry: Registry) -> list[Path]:
    path = registry.folder / LOGS
    try:
        return _Logs(**read_record(path)).folders if path.exists() else []
    except (DamagedError, ValidationError):
        raise DamagedError(f"{path} is damaged. Name the service's log with --log.") from None


def _clicks(config: dict[str, Any]) -> list[str]:
    columns, labels = config["columns"], config["labels"]
    grades = labels.get("events", DEFAULT_GRADES)
    grades = grades | columns.get("flags", {}) | columns.get("chosen", {})
    names = {canonical(name) for name, grade in grades.items() if grade}
    names -= set(map(canonical, labels.get("skip", [])))
    if kept := config.get("data", {}).get("filter", {}).get(columns.get("event") or "event"):
        names &= {canonical(str(name)) for name in kept}
    return list(names)


def _naming_filter(config: dict[str, Any]) -> dict[str, list[Any]]:
    return {} if config["columns"].get("event") else config.get("data", {}).get("filter", {})


def _stopped(registry: Registry) -> dict[str, Path]:
    return {path.stem: path for path in sorted(registry.folder.glob(f"{STOPPED}/[!.]*.json"))}


def _load(path: Path) -> Experiment:
    try:
        return Experiment(**read_record(path, EXPERIMENT_VERSION))
    except ValidationError:
        raise DamagedError(f"{path} is damaged.") from None


def _save(path: Path, record: BaseModel) -> None:
    write_text(path, json.dumps(record.model_dump(mode="json", exclude_none=True), indent=1))
