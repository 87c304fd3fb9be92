"""An experiment's result as it stood on each day. Each reading goes through its whole log."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from clickrank.experiments.design import Experiment, all_experiments
from clickrank.experiments.outcomes import measure, measure_split
from clickrank.experiments.tally import LATEST_CLICK, Logged
from clickrank.io.context import Rejection
from clickrank.model.registry import Registry
from clickrank.monitoring.rollup import erasures_checksum
from clickrank.reporting.experiments import experiment_json, experiment_text, split_json, split_text
from clickrank.traffic.erasures import IdNames, erasers_of
from clickrank.traffic.log import log_files, read_log, stored
from clickrank.traffic.records import Record, arrival

SMALL_LOG_BYTES = 50 << 20
"""Up to this size, the days that nobody read are filled in, and each run takes a reading."""
_DAY = 86_400


class Reading(BaseModel):
    time: float
    log_bytes: int
    verdict: str
    has_winner: bool
    lift: dict[str, float | None]
    """The second arm's `estimate`, `low` and `high`. None is unbounded."""
    visitors: int
    notes: list[str]
    erasures: int = 0
    """Their checksum then."""
    figures: dict[str, tuple[float, float]] = {}
    """By their titles, those of each arm."""

    def is_outdated(self, experiment: Experiment) -> bool:
        """Whether it was taken before the end, and so is not the result."""
        return bool(experiment.stopped and self.time < experiment.stopped.timestamp())


_READINGS = TypeAdapter(list[Reading])


def result_of(
    experiment: Experiment, folders: Sequence[Path], until: float | None = None
) -> tuple[dict[str, Any], str]:
    """As JSON, and as text."""
    read = log_reader(experiment, folders, experiment.started, until)
    if experiment.split:
        split = measure_split(experiment, read)
        return split_json(experiment, split), split_text(experiment, split)
    outcome = measure(experiment, read)
    return experiment_json(experiment, outcome), experiment_text(experiment, outcome)


def log_reader(
    experiment: Experiment, folders: Sequence[Path], since: datetime, until: float | None = None
) -> Callable[[], Iterator[Logged]]:
    """It gives the records without those of erased users, as often as it is called."""

    def logged() -> Iterator[Logged]:
        return (own for folder in folders for own in read_log(folder, since))

    names = IdNames.of(experiment.event_names())
    start = since.timestamp()
    erasers = [eraser for folder in folders for eraser in erasers_of(folder, names, start)]
    for eraser in erasers:
        eraser.learn(lambda: (record for record in logged() if isinstance(record, Record)))

    def read() -> Iterator[Logged]:
        for record in logged():
            kept: Logged | None = record
            for eraser in erasers:
                kept = eraser.kept(kept) if isinstance(kept, Record) else kept
            if kept and (not until or isinstance(kept, Rejection) or arrival(kept) <= until):
                yield kept

    return read


def stored_readings(registry: Registry, experiment: Experiment) -> list[Reading]:
    try:
        return _READINGS.validate_json((registry.findings.path / _file(experiment)).read_bytes())
    except (OSError, ValueError):
        return []


def due(registry: Registry, folders: Sequence[Path]) -> list[tuple[Experiment, int]]:
    """The experiments that want a new reading, with the size of their log."""
    found = []
    for experiment in all_experiments(registry) if folders else ():
        last = next(reversed(stored_readings(registry, experiment)), None)
        if (
            last
            and experiment.stopped
            and last.time > (experiment.stopped + LATEST_CLICK).timestamp()
        ):
            continue
        size = _log_bytes(experiment, folders)
        is_stale = last and last.is_outdated(experiment)
        is_stale = is_stale or (last and last.erasures != erasures_checksum(folders))
        pause = _DAY / 4 if size > SMALL_LOG_BYTES else 0
        if not last or is_stale or (size != last.log_bytes and time.time() > last.time + pause):
            found.append((experiment, size))
    return found


def take_readings(registry: Registry, folders: Sequence[Path]) -> None:
    """A day keeps its last one."""
    for experiment, size in due(registry, folders):
        now = time.time()
        by_day = {int(own.time // _DAY): own for own in stored_readings(registry, experiment)}
        end = (experiment.stopped or datetime.now(UTC)).timestamp()
        first = int(experiment.started.timestamp() // _DAY)
        missed = [day for day in range(first, int(end // _DAY))[-14:] if day not in by_day]
        for moment in [*((day + 1) * _DAY - 1 for day in missed if size <= SMALL_LOG_BYTES), now]:
            by_day[int(moment // _DAY)] = _reading(experiment, folders, moment, size)
        # One from a later day is of a clock that has stepped back, and would pass for the last.
        readings = [by_day[day] for day in sorted(by_day) if day <= now // _DAY]
        registry.findings.write(_file(experiment), _READINGS.dump_json(readings).decode())


def _reading(experiment: Experiment, folders: Sequence[Path], moment: float, size: int) -> Reading:
    erasures = erasures_checksum(folders)
    found, _ = result_of(experiment, folders, moment)
    return Reading(
        time=moment,
        log_bytes=size,
        verdict=found["verdict"],
        has_winner=found["winner"] is not None,
        lift=found["metrics"][experiment.metric]["lift"] if experiment.split else found["lift"],
        visitors=sum(found["visitors"]) if experiment.split else found["visitors"],
        notes=found["notes"],
        erasures=erasures,
        figures=_figures(found) if experiment.split else {"Clicks on its items": found["clicks"]},
    )


def _figures(split: dict[str, Any]) -> dict[str, Any]:
    means = {name: metric["means"] for name, metric in split["metrics"].items()}
    currency = f", {split['currency']}" if split["currency"] else ""
    return {
        "Visitors": split["visitors"],
        "Searches": split["searches"],
        "Clicks per visitor": means["clicks"],
        "Conversion, %": [100 * mean for mean in means["conversion"]],
        f"Revenue per visitor{currency}": means["revenue"],
    }


def _log_bytes(experiment: Experiment, folders: Sequence[Path]) -> int:
    paths = [path for folder in folders for path in log_files(folder, experiment.started)]
    return sum(file.size for file in filter(None, map(stored, paths)))


def _file(experiment: Experiment) -> str:
    return f"readings/{experiment.id}.json"
