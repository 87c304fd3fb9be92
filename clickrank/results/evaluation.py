"""What `evaluate` found."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from clickrank.io.artifact import Artifact

NDCG, WEIGHTED = "ndcg@10", "weighted_ndcg@10"
NEAR_PERFECT = 0.98

Interval = tuple[float, float]


class Segment(NamedTuple):
    """The deciding metric on one kind of query. With few queries there are no intervals."""

    by: str
    name: str
    queries: int
    model: float
    interval: Interval | None
    baselines: dict[str, float]
    best: str
    """The baseline that does best on these queries."""
    lead_interval: Interval | None

    @property
    def lead(self) -> float:
        return self.model - self.baselines[self.best]


class Mover(NamedTuple):
    query: str
    searches: int
    change: float
    """The change in the query's deciding metric, times its number of searches."""


class Movers(NamedTuple):
    reference: str
    gained: list[Mover]
    lost: list[Mover]


class Importance(NamedTuple):
    column: str
    shap: float
    gain: float


class Information(NamedTuple):
    column: str
    value: float
    band: str


@dataclass(frozen=True)
class Evaluated(Artifact):
    metrics: dict[str, Any]
    """As `--json` prints them."""
    deciding_metric: str
    segments: list[Segment]
    movers: Movers
    importances: list[Importance]
    information: list[Information]

    @property
    def is_near_perfect(self) -> bool:
        return self.metrics[NDCG] > NEAR_PERFECT

    @property
    def warnings(self) -> list[str]:
        if not self.is_near_perfect:
            return []
        top = self.importances[0]
        return [
            f"A test NDCG@10 of {self.metrics[NDCG]:.3f} is nearly perfect, which usually means a "
            f"leak. The model goes most by {top.column!r} ({top.shap:.0%} of its importance). If "
            "that is known only after the outcome, add it to columns.ignore."
        ]
