"""A published model, measured on a log of the user's own."""

from dataclasses import dataclass

from clickrank.data.attention import Attention
from clickrank.results.evaluation import Evaluated
from clickrank.results.rows import Labelled
from clickrank.results.run import log_warnings


@dataclass(frozen=True)
class Holdout:
    name: str
    """The model's."""
    labelled: Labelled
    evaluated: Evaluated
    attention: Attention | None
    seen_queries: int | None
    """Those that the model was trained on, or None where that cannot be told."""
    own_warnings: list[str]

    @property
    def warnings(self) -> list[str]:
        return self.own_warnings + self.evaluated.warnings + log_warnings(self.labelled)
