"""What the gate decided, and how two versions compare."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from clickrank.evaluation.statistics import Difference
from clickrank.model.registry import Version
from clickrank.util.notices import Notice

Outcome = Literal["promoted", "probation", "kept", "refused", "unchanged"]


@dataclass(frozen=True)
class Refusal(Notice):
    files: Sequence[str] = ()
    """Those that are at fault."""


class Note(Notice):
    """It refuses nothing, and warns of nothing."""


class Change(Notice):
    """A sudden one in the data. It is reported, and refuses nothing."""


class Decision(BaseModel):
    """The gate's findings as they are stored and printed."""

    refusals: list[str] = []
    warnings: list[str] = []
    """They refuse nothing, but are said with a promotion."""
    notes: list[str] = []
    changes: list[str] = []
    files_at_fault: list[str] = []

    @classmethod
    def of(cls, findings: Sequence[Notice]) -> "Decision":
        refusals = [finding for finding in findings if isinstance(finding, Refusal)]
        return cls(
            refusals=list(map(str, sorted(refusals, key=lambda refusal: not refusal.files))),
            warnings=[str(finding) for finding in findings if type(finding) is Notice],
            notes=[str(finding) for finding in findings if type(finding) is Note],
            changes=[str(finding) for finding in findings if type(finding) is Change],
            files_at_fault=list(dict.fromkeys(f for refusal in refusals for f in refusal.files)),
        )


@dataclass(frozen=True)
class Release:
    version: Version
    outcome: Outcome
    decision: Decision
    current: Version | None
    """The version that is live afterwards."""

    def __str__(self) -> str:
        sentence = {
            "promoted": f"{self.version} is now the current model.",
            "probation": f"{self.version} serves only the watched visitors until the monitor "
            "clears it, since an earlier version was rolled back.",
            "kept": f"{self.version} was kept, and not promoted.",
            "refused": f"{self.version} was refused.",
            "unchanged": f"Nothing has changed since {self.version}, so there is no new version.",
        }
        parts = [sentence[self.outcome]]
        if self.outcome == "refused":
            parts += self.decision.refusals
        elif self.outcome != "unchanged":
            if self.decision.refusals:
                parts += ["The gate is off, and would have refused it.", *self.decision.refusals]
            parts += self.decision.warnings
        if self.current != self.version:
            live = f"The current model is {self.current}."
            parts.append(live if self.current else "No model is current.")
        if self.outcome not in ("promoted", "unchanged"):
            name, label = self.version.folder.parent.name, self.version.label
            command = shlex.join(["clickrank", "models", "promote", name, label])
            how = "anyway" if self.outcome == "refused" else "for all"
            parts.append(f"To use {label} {how}, run `{command}`.")
        return " ".join(parts)


class Paired(NamedTuple):
    queries: int
    first: float
    second: float
    difference: Difference
    """The second's figure less the first's."""


class PairedVersions(NamedTuple):
    metrics: dict[str, Paired]
    metric: str
    """The one that the segments are measured by."""
    segments: dict[str, Paired]
