"""Reading the watch of a new version, and acting on it. See docs/changes.md."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from clickrank.experiments.design import watch_experiment
from clickrank.experiments.intervals import Loss
from clickrank.experiments.outcomes import measure_watch
from clickrank.gate.promotions import clear, move_trust, take_back
from clickrank.model.pointer import TRUST_AFTER, Watch
from clickrank.model.registry import EXPERIMENT, Registry
from clickrank.monitoring.readings import log_reader
from clickrank.traffic.log import latest_files

TOLERATED_LOSS = 0.02
GROSS_LOSS = 0.25
"""Tolerated between two objectives, since ranking by value gives up clicks on purpose."""
MAX_LOG_BYTES = 1 << 30
"""A busier shop is judged by its newest hours, which hold far more clicks than a verdict takes."""
_FILE = "watch.json"
_OVERDUE = timedelta(hours=2)
Outcome = Literal["watching", "rolled_back", "cleared", "trusted"]


class Verdict(BaseModel):
    time: float
    watch: str
    version: str
    trusted: str
    outcome: Outcome
    text: str
    visitors: int
    loss: Loss

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude={"time", "watch"}) | {"loss": self.loss._asdict()}


class Status(NamedTuple):
    text: str = ""
    """Empty if no version is watched, and none was taken back."""
    needs_attention: bool = False


def check_watch(registry: Registry, folders: Sequence[Path]) -> Verdict | None:
    """None if no version is watched."""
    pointer = registry.pointer()
    if not (watch := pointer.watch):
        return None
    challenger, trusted = (registry.numbered(n) for n in (watch.challenger, watch.trusted))
    experiment = watch_experiment(registry, watch)
    _, oldest, _ = latest_files(folders, MAX_LOG_BYTES)
    since = max(watch.started, datetime.fromtimestamp(oldest, UTC))
    read = log_reader(experiment, folders, since)
    own, together = measure_watch(experiment, read, challenger.label)
    tolerated = _tolerated(registry, [watch.trusted, watch.challenger])
    tolerated_together = _tolerated(registry, [watch.trusted, *(t.version for t in watch.turns)])

    outcome: Outcome = "watching"
    text = _in_words(own.loss, own.visitors, f"Against {trusted.label} it")
    is_worse = own.loss.low > tolerated
    # With a new version each night, a small shop never has enough clicks on any one of them.
    if not is_worse and own.loss.estimate > tolerated and together.loss.low > tolerated_together:
        is_worse = True
        text += " " + _in_words(together.loss, together.visitors, "With the challengers before, it")
    is_due = datetime.now(UTC) - watch.started >= TRUST_AFTER
    if is_worse:
        outcome = "rolled_back" if take_back(registry, watch, text) else outcome
    elif is_due and together.loss.clicks:
        if heir := move_trust(registry, watch):
            outcome, trusted = "trusted", registry.numbered(heir)
    elif pointer.is_on_probation and own.loss.high < tolerated:
        outcome = "cleared" if clear(registry, watch, text) else outcome
    verdict = Verdict(
        time=time.time(),
        watch=watch.id,
        version=str(challenger),
        trusted=str(trusted),
        outcome=outcome,
        text=text,
        visitors=own.visitors,
        loss=own.loss,
    )
    registry.findings.write(_FILE, verdict.model_dump_json())
    return verdict


def watch_status(registry: Registry, has_log: bool, failure: str | None = None) -> Status:
    """`failure` is why a service cannot run the watch."""
    pointer = registry.pointer()
    sentences = [pointer.taken_back] if pointer.taken_back else []
    if not (watch := pointer.watch):
        return Status(" ".join(sentences), bool(sentences))
    label, verdict = f"v{watch.challenger}", _stored(registry)
    if pointer.is_on_probation:
        sentences.append(
            f"So {label} serves only the watched visitors, until it is cleared or promoted by hand."
        )
    if why := failure or _why_unwatched(registry, watch, verdict, has_log):
        return Status(" ".join([*sentences, f"Nothing is watching {label}: {why}"]), True)
    is_read = verdict and verdict.watch == watch.id and verdict.version.endswith(f"@{label}")
    sentences += [
        f"{label} is watched against v{watch.trusted}, on {watch.share:.0%} of the visitors.",
        verdict.text if verdict and is_read else "The monitor has not read that yet.",
    ]
    return Status(" ".join(sentences), bool(pointer.taken_back))


def _why_unwatched(
    registry: Registry, watch: Watch, verdict: Verdict | None, has_log: bool
) -> str | None:
    if not has_log:
        return "that takes a service with --log."
    if (registry.folder / EXPERIMENT).exists():
        return "the watch gives way to your experiment."
    checked = datetime.fromtimestamp(verdict.time, UTC) if verdict else watch.started
    if datetime.now(UTC) - checked > _OVERDUE:
        command = f"clickrank monitor --model {shlex.quote(registry.name)}"
        return f"no monitor has run for two hours. Run `{command}` hourly, as `schedule` does."
    return "its watch saw no click in a week." if watch.has_lapsed else None


def _tolerated(registry: Registry, numbers: list[int]) -> float:
    versions = [version for version in registry.versions() if version.number in numbers]
    objectives = [version.lineage["config"].get("objective") or {} for version in versions]
    aims = {(o["value"], o["weight"]) if o.get("weight") else None for o in objectives}
    return TOLERATED_LOSS if len(aims) == 1 else GROSS_LOSS


def _in_words(loss: Loss, visitors: int, subject: str) -> str:
    if not loss.clicks:
        return f"No watched search has a click yet, among {visitors:,} visitors."
    if loss.low <= -1 and loss.high >= 1:
        return f"{subject} has too few clicks to tell yet, from {visitors:,} visitors."
    change = "lost" if loss.estimate > 0 else "gained"
    return (
        f"{subject} {change} {abs(loss.estimate):.1%} of all clicks (a change of {-loss.high:+.1%} "
        f"to {-loss.low:+.1%}, from {visitors:,} visitors)."
    )


def _stored(registry: Registry) -> Verdict | None:
    with suppress(OSError, ValueError):
        return Verdict.model_validate_json((registry.findings.path / _FILE).read_bytes())
    return None
