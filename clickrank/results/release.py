"""What the gate decided."""

import shlex
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from clickrank.model.registry import Version

REPORT = "report.html"


class Decision(BaseModel):
    refusals: list[str] = []
    warnings: list[str] = []
    """They refuse nothing, but are said with a promotion."""
    notes: list[str] = []
    changes: list[str] = []
    """Sudden ones in the data. They are reported, and refuse nothing."""
    files_at_fault: list[str] = []


@dataclass(frozen=True)
class Release:
    version: Version
    outcome: Literal["promoted", "refused", "unchanged"]
    decision: Decision
    current: Version | None
    """The version that is live afterwards."""

    def __str__(self) -> str:
        sentence = {
            "promoted": f"{self.version} is now the current model.",
            "refused": f"{self.version} was refused.",
            "unchanged": f"Nothing has changed since {self.version}, so there is no new version.",
        }
        parts = [sentence[self.outcome]]
        if self.outcome == "promoted":
            if self.decision.refusals:
                parts += ["The gate is off, and would have refused it.", *self.decision.refusals]
            parts += self.decision.warnings
        if self.outcome == "refused":
            parts += self.decision.refusals
        if self.current != self.version:
            live = f"The current model is {self.current}."
            parts.append(live if self.current else "No model is current.")
        if self.outcome == "refused":
            name, label = self.version.path.parent.name, self.version.path.name
            command = shlex.join(["clickrank", "models", "promote", name, label])
            parts.append(f"To use {label} anyway, run `{command}`.")
        return " ".join(parts)
