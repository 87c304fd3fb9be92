"""The artifacts of one training run, and the facts that its summaries draw on."""

from dataclasses import dataclass
from typing import Any

from clickrank.data.attention import Attention
from clickrank.features.block import Layout
from clickrank.io.artifact import Artifact, Summary


@dataclass(frozen=True)
class Fit:
    """The stages from `encode` to `train`."""

    encoded: Artifact
    cleaned: Artifact
    features: Artifact
    trained: Artifact

    @property
    def attention(self) -> Attention | None:
        curve = self.features.summary["attention"]
        return Attention(**curve) if curve else None

    @property
    def constant_columns(self) -> list[str]:
        return self.cleaned.summary["constant"] + self.features.summary["constant"]

    @property
    def n_columns(self) -> int:
        """Before the constant ones went."""
        stored = Layout(**self.features.summary["layout"])
        return len(stored.names) + len(self.cleaned.summary["constant"])

    @property
    def warnings(self) -> list[str]:
        found = [
            w for a in (self.encoded, self.features, self.trained) for w in a.summary["warnings"]
        ]
        if 2 * len(self.constant_columns) > self.n_columns:
            found.append(
                f"More than half of the columns are constant ({len(self.constant_columns):,} of "
                f"{self.n_columns:,}). The log may have too few queries with mixed grades."
            )
        return found


@dataclass(frozen=True)
class Run:
    name: str
    labelled: Artifact
    split: Artifact
    fit: Fit
    """The held-out model's, which all metrics describe."""
    findings: Summary
    """What `evaluate` found."""

    @property
    def metrics(self) -> dict[str, Any]:
        return self.findings["metrics"]

    @property
    def dropped(self) -> dict[str, Any]:
        queries = self.fit.cleaned.summary["dropped_queries"]
        return {"queries": queries, "columns": self.fit.constant_columns}
