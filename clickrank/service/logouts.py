"""The console's logins that have been ended early. The registry has them, for every replica."""

import hashlib
import time
from contextlib import suppress

from pydantic import BaseModel

from clickrank.model.registry import Registry
from clickrank.util.files import write_text

FILE = "logouts.json"
MAX_LOGOUTS = 10_000


class _Logouts(BaseModel):
    format_version: int = 1
    until: dict[str, float] = {}
    """By the cookie's hash, when it would have expired."""


def log_out(registry: Registry, cookie: str, expires: float) -> None:
    def add(draft: Registry) -> None:
        kept = [pair for pair in _read(draft).items() if pair[1] > time.time()][-MAX_LOGOUTS:]
        logouts = _Logouts(until=dict([*kept, (_hash(cookie), expires)]))
        write_text(draft.folder / FILE, logouts.model_dump_json())

    registry.change(add, "logouts", wait=10)


def has_logged_out(registry: Registry, cookie: str) -> bool:
    return _hash(cookie) in _read(registry)


def _read(registry: Registry) -> dict[str, float]:
    with suppress(OSError, ValueError):
        return _Logouts.model_validate_json((registry.folder / FILE).read_bytes()).until
    return {}


def _hash(cookie: str) -> str:
    return hashlib.sha256(cookie.encode()).hexdigest()
