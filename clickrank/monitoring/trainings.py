"""Whether the last training ended, since one that fails leaves no version to tell of it."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import Timeout
from pydantic import AwareDatetime, BaseModel

from clickrank.config import Config
from clickrank.model.registry import Registry
from clickrank.monitoring.findings import Finding
from clickrank.util.errors import ClickrankError

TRAINING = "training"
"""What a run holds its model for."""
_FILE = "training.json"
_MAX_TEXT = 600
_UNNAMED = Config.model_fields["name"].default


class _Training(BaseModel):
    format_version: int = 1
    started: AwareDatetime
    has_ended: bool = False
    failure: str | None = None


@contextmanager
def noted(registry: Registry) -> Iterator[None]:
    """Within `TRAINING`, so that a run which has not ended and holds nothing was killed."""
    training = _Training(started=datetime.now(UTC))
    _save(registry, training)
    try:
        yield
    except Exception as error:
        _note_failure(registry, error)
        raise
    _save(registry, training.model_copy(update={"has_ended": True}))


def note_early_failure(config: str | Path, workdir: Path, error: ClickrankError) -> None:
    """Of the checks before a run, if the config names a model that there already is."""
    with suppress(OSError, ValueError, TypeError):
        name = tomllib.loads(Path(config).read_text("utf-8-sig")).get("name", _UNNAMED)
        _note_failure(Registry.named(workdir, name), error)


def _note_failure(registry: Registry, error: Exception) -> None:
    """Only our own messages are known to hold no password."""
    reason = str(error) if isinstance(error, ClickrankError) else f"{type(error).__name__}."
    reason = reason[:_MAX_TEXT].encode(errors="replace").decode()
    _save(registry, _Training(started=datetime.now(UTC), has_ended=True, failure=reason))


def about_training(registry: Registry) -> Iterator[Finding]:
    if not (last := _last(registry)) or (last.has_ended and not last.failure):
        return
    if not last.has_ended and not _was_killed(registry, last):
        return
    reason = last.failure or "It was stopped or killed, perhaps for want of memory."
    text = f"The last training failed, at {last.started:%Y-%m-%d %H:%M} UTC. {reason}"
    yield Finding(kind="training", column="", text=text)


def has_news(registry: Registry, since: float) -> bool:
    path = registry.findings.path / _FILE
    return path.exists() and path.stat().st_mtime > since


def _was_killed(registry: Registry, training: _Training) -> bool:
    with suppress(Timeout, OSError), registry.storage.hold(TRAINING, timeout=0):
        registry.findings.pull()
        return _last(registry) == training  # or it has ended just now
    return False


def _last(registry: Registry) -> _Training | None:
    with suppress(OSError, ValueError):
        return _Training.model_validate_json((registry.findings.path / _FILE).read_bytes())
    return None


def _save(registry: Registry, training: _Training) -> None:
    with suppress(OSError, ClickrankError):  # the run's own outcome is the one to report
        registry.findings.write(_FILE, training.model_dump_json())
