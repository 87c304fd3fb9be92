"""What the gate decided."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from clickrank.model.registry import Version

REPORT = "report.html"


class Decision(BaseModel):
    refusals: list[str] = []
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
        reasons = self.decision.refusals if self.outcome == "refused" else []
        live = f"The current model is {self.current}." if self.current else "No model is current."
        return " ".join(
            [sentence[self.outcome], *reasons, *[live] * (self.current != self.version)]
        )
