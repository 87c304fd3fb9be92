"""What the monitor has found, as the console and `/metrics` read it."""

from typing import Literal

from pydantic import BaseModel

from clickrank.model.registry import Registry

FILE = "drift.json"
OfColumn = Literal["missing", "unreadable", "range", "spelling", "unknown"]


class Finding(BaseModel):
    kind: OfColumn | Literal["clicks", "searches", "events", "late", "training"]
    column: str
    """Or the event's name. Empty if it is about neither."""
    text: str


class Drift(BaseModel):
    format_version: int = 2
    time: float = 0
    findings: list[Finding] = []
    unchecked: list[str] = []
    """What could not be checked, and why."""

    @classmethod
    def stored(cls, registry: Registry) -> "Drift":
        try:
            return cls.model_validate_json((registry.findings.path / FILE).read_bytes())
        except (OSError, ValueError):
            return cls()
