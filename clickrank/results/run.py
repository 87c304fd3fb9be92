"""A model with its evaluation: of a training run, or on a log of the user's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clickrank.data.attention import Attention
from clickrank.data.dataset import JudgedRows
from clickrank.evaluation.columns import Importance, Information
from clickrank.evaluation.metrics import MODEL, NDCG, WITHOUT_ACTIVITY, Metrics, Scores
from clickrank.evaluation.segments import Movers, Segment
from clickrank.io.artifact import Artifact
from clickrank.results.fit import Fit
from clickrank.results.rows import Labelled
from clickrank.util.names import listing
from clickrank.util.notices import Notice

NEAR_PERFECT = 0.98
SEGMENTS = "_segments.parquet"
"""Beside the scores: what kind of query each was, under its key."""


@dataclass(frozen=True)
class Evaluated(Artifact):
    metrics: Metrics
    deciding_metric: str
    segments: list[Segment]
    movers: Movers
    importances: list[Importance]
    information: list[Information]

    @property
    def figure(self) -> float:
        return self.metrics[self.deciding_metric]

    @property
    def baselines(self) -> dict[str, Scores]:
        """The strongest first."""
        scores = self.metrics.baselines.items()
        return dict(sorted(scores, key=lambda entry: -entry[1][self.deciding_metric]))

    @property
    def rankers(self) -> dict[str, Scores]:
        """The model, with activity and without, and then the baselines."""
        rankers = {MODEL: self.metrics, WITHOUT_ACTIVITY: self.metrics.without_activity}
        return {name: scores for name, scores in rankers.items() if scores} | self.baselines

    @property
    def other_metrics(self) -> list[str]:
        return [name for name in self.metrics.intervals if name != self.deciding_metric]

    @property
    def is_near_perfect(self) -> bool:
        return self.metrics[NDCG] > NEAR_PERFECT

    @property
    def warnings(self) -> Iterator[Notice]:
        if self.is_near_perfect:
            top = self.importances[0]
            yield Notice(
                "near_perfect",
                f"A test NDCG@10 of {self.metrics[NDCG]:.3f} is nearly perfect, which usually "
                f"means a leak. The model goes most by {top.column!r} ({top.shap:.0%} of its "
                "importance). If that is known only after the outcome, add it to columns.ignore.",
            )
        if judged := self.metrics.judgments:
            yield from (Notice("judgments", sentence) for sentence in judged.warnings)


def log_warnings(labelled: Labelled) -> Iterator[Notice]:
    yield from labelled.warnings
    if files := [f"{Path(name).name} ({why})" for name, why in labelled.left_out_files.items()]:
        yield Notice("unread_files", f"Files that were not read: {listing(files)}.")


@dataclass(frozen=True)
class Run:
    name: str
    fit: Fit
    """The held-out model's, which all metrics describe."""
    evaluated: Evaluated
    judged: JudgedRows | None = None

    @property
    def labelled(self) -> Labelled:
        return self.fit.labelled

    @property
    def warnings(self) -> list[Notice]:
        return [*self.evaluated.warnings, *log_warnings(self.labelled), *self.fit.warnings]


@dataclass(frozen=True)
class Holdout:
    name: str
    """The model's."""
    labelled: Labelled
    evaluated: Evaluated
    attention: Attention | None
    seen_queries: int | None
    """Those that the model was trained on, or None where that cannot be told."""
    warnings: list[Notice]
