"""What `evaluate` found."""

from dataclasses import dataclass
from typing import Any

from clickrank.io.artifact import Artifact


@dataclass(frozen=True)
class Evaluated(Artifact):
    metrics: dict[str, Any]
    """As `--json` prints them."""
    deciding_metric: str
    segments: list[dict[str, Any]]
    movers: dict[str, Any]
    importances: list[dict[str, Any]]
    information: list[dict[str, Any]]
