"""Changing the current version, by the gate, by hand or by the monitor, and its watch with it."""

from contextlib import suppress
from datetime import UTC, datetime

from clickrank.experiments.design import Experiment, running_experiment, stop_experiment
from clickrank.gate.changes import column_changes, required_columns
from clickrank.model.history import GATE, MONITOR, Author, note_change
from clickrank.model.manifest import checked_manifest
from clickrank.model.newest_catalog import adopt_catalog
from clickrank.model.pointer import TRUST_AFTER, Pointer, Turn, Watch
from clickrank.model.registry import DamagedError, Registry, Version, changing
from clickrank.model.services import why_unloadable
from clickrank.util.errors import ClickrankError, ConflictError

_MONITOR = Author(MONITOR)


@changing
def promote(
    registry: Registry, version: Version, author: Author, judged: int | None = None
) -> None:
    """It becomes the watch's challenger, and current unless it is on probation.

    `judged` is the number of the version that must still be current, or 0 for none. Raises
    ConflictError. This also mends a damaged pointer, whose history is lost.
    """
    checked_manifest(version.path)
    if reason := why_unloadable(registry, version.path):
        raise ClickrankError(f"{version} was not promoted. {reason}")
    try:
        pointer = registry.pointer()
    except DamagedError:
        pointer = Pointer(highest_promoted=registry.versions()[-1].number)
    if version.number != pointer.current:
        _require_current(pointer, judged)
    if version.number != pointer.current or pointer.is_on_probation:
        pointer.watch = _watch_for(registry, pointer, version)
    if author.source == GATE and pointer.taken_back and pointer.watch:
        pointer.highest_promoted = max(pointer.highest_promoted, version.number)
        text = f"{version.label} is on probation: it serves only the watched visitors."
    else:
        pointer.make_current(version.number)
        text = f"{version.label} is current."
    registry.point(pointer)
    note_change(registry.folder, "promotion", text, author)
    if version.is_intact() and not version.gate.promote and not version.refusals:
        adopt_catalog(registry, version)  # a trial's run has stored none


def steer(
    registry: Registry, label: str | None, author: Author, seen: str | None = None
) -> list[str]:
    """A person's promotion, or without a label their rollback. Returns what they should know.

    `seen` is the version that they take for current. By default it is the one that is now.
    """
    before = None
    with suppress(DamagedError):  # a promotion mends it
        before = registry.current()
    judged = int(seen.removeprefix("v")) if seen else before.number if before else None
    notes = []
    if label:
        promote(registry, registry.version(label), author, judged)
    elif ended := roll_back(registry, author, judged):
        notes.append(f"Experiment {ended.id} has ended, since {ended.reason}")
    if after := registry.current():
        notes += map(str, column_changes(before, required_columns(after)))
    return notes


def needs_probation(registry: Registry, share: float) -> bool:
    """Whether a version that the gate passes would serve only the watched visitors."""
    current = registry.current()
    return bool(share and registry.pointer().taken_back and current and current.is_intact())


@changing
def roll_back(registry: Registry, author: Author, judged: int | None = None) -> Experiment | None:
    """To the version that was current before, with no watch. Returns an experiment that it ends.

    `judged` is as in `promote`, so that two who ask at once go back once.
    """
    pointer = registry.pointer()
    _require_current(pointer, judged)
    intact = {version.number for version in registry.versions() if version.is_intact()}
    if not (earlier := [number for number in pointer.history[:-1] if number in intact]):
        raise ClickrankError(f"{registry.name} has no earlier promoted version to go back to.")
    text = f"v{pointer.current} was rolled back to v{earlier[-1]}."
    return _go_back(registry, pointer, earlier, text, author)


@changing
def take_back(registry: Registry, judged: Watch, why: str) -> bool:
    """The challenger leaves, for the trusted version. False if it has been replaced meanwhile."""
    pointer = registry.pointer()
    if pointer.watch != judged:
        return False
    earlier = pointer.history[: pointer.history.index(judged.trusted) + 1]
    text = f"v{judged.challenger} was rolled back to v{judged.trusted}. {why}"
    pointer.taken_back = text
    _go_back(registry, pointer, earlier, text, _MONITOR)
    return True


@changing
def clear(registry: Registry, judged: Watch, why: str) -> bool:
    """A challenger on probation becomes current, and is watched on. False as in `take_back`."""
    pointer = registry.pointer()
    if pointer.watch != judged:
        return False
    pointer.make_current(judged.challenger)
    registry.point(pointer)
    text = f"v{judged.challenger} is cleared, and is current. {why}"
    note_change(registry.folder, "promotion", text, _MONITOR)
    return True


@changing
def move_trust(registry: Registry, judged: Watch) -> int | None:
    """Returns the version that is now trusted. A newer challenger is watched against that."""
    pointer = registry.pointer()
    if pointer.watch != judged:
        return None
    now = datetime.now(UTC)
    heir = next((n for n in judged.proven(now) if registry.numbered(n).is_intact()), None)
    if heir is None:
        return None
    pointer.make_current(heir)
    pointer.make_current(judged.challenger)
    pointer.watch = None
    if heir != judged.challenger:
        turn = Turn(version=judged.challenger, started=now)
        pointer.watch = Watch(trusted=heir, turns=[turn], share=judged.share)
    registry.point(pointer)
    text = f"v{heir} is trusted, after {TRUST_AFTER.days} days with no clear loss."
    note_change(registry.folder, "watch", text, _MONITOR)
    return heir


def _require_current(pointer: Pointer, judged: int | None) -> None:
    if judged not in (None, pointer.current or 0):
        now = f"v{pointer.current}" if pointer.current else "none"
        raise ConflictError(f"The current version has changed meanwhile. It is now {now}.")


def _watch_for(registry: Registry, pointer: Pointer, version: Version) -> Watch | None:
    share = version.gate.watch if version.is_intact() else 0  # a watch needs its lineage
    turn = Turn(version=version.number, started=datetime.now(UTC))
    running = pointer.watch if pointer.watch and not pointer.watch.has_lapsed else None
    if running and running.challenger == version.number:  # off probation, by hand
        return running
    if not share or not pointer.current:
        return None
    if running and registry.numbered(running.trusted).is_intact():
        return None if running.trusted == version.number else running.with_turn(turn, share)
    trusted = registry.numbered(pointer.current)
    is_comparable = registry.is_demo_version(trusted) == registry.is_demo_version(version)
    if trusted == version or not trusted.is_intact() or not is_comparable:
        return None
    return Watch(trusted=trusted.number, turns=[turn], share=share)


def _go_back(
    registry: Registry, pointer: Pointer, earlier: list[int], text: str, author: Author
) -> Experiment | None:
    checked_manifest(registry.numbered(earlier[-1]).path)
    leaving = {*pointer.history, *([pointer.watch.challenger] if pointer.watch else [])}
    # First, since after a kill in between, an arm would go on serving the version.
    ended = _end_experiment(registry, {f"v{number}" for number in leaving - set(earlier)}, author)
    pointer.history = earlier
    pointer.watch = None
    registry.point(pointer)
    note_change(registry.folder, "rollback", text, author)
    return ended


def _end_experiment(registry: Registry, leaving: set[str], author: Author) -> Experiment | None:
    try:
        experiment = running_experiment(registry)
    except DamagedError:  # then no service runs it
        return None
    if experiment and (arms := sorted(leaving.intersection(experiment.labels))):
        return stop_experiment(registry, author, reason=f"{arms[-1]} was rolled back.")
    return None
