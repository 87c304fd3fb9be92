"""The results of the stages from `encode` to `train`."""

from dataclasses import dataclass, replace

import numpy as np

from clickrank.data.attention import Attention
from clickrank.features.block import Layout
from clickrank.features.step import Step
from clickrank.features.table import FeatureTable
from clickrank.io.artifact import Artifact
from clickrank.io.fields import ROW, SUBSETS

ENCODERS, BOOSTER = "_encoders", "_booster.ubj"


@dataclass(frozen=True)
class Encoded(Artifact):
    refit: bool
    plan: list[Step]
    layout: Layout
    leaks: dict[str, str]
    varying: list[str]
    """The columns that vary within a query."""
    unused: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Cleaned(Artifact):
    dropped_queries: int
    rows: dict[str, list[int]]
    constant: list[str]

    def kept_rows(self, part: int, subset: str) -> np.ndarray:
        return self.read_group(part, SUBSETS.index(subset), [ROW])[ROW].to_numpy()


@dataclass(frozen=True)
class Features(FeatureTable):
    attention: Attention | None
    shuffled: bool
    corrected: bool
    warnings: list[str]
    of_activity: list[str]
    """The features that are made of activity."""

    def without_activity(self) -> "Features":
        return replace(self, left_out=self.of_activity)

    @property
    def is_biased(self) -> bool:
        """Whether clicks follow position, so that rankers are compared by weighted NDCG."""
        return self.attention is not None and not self.shuffled


@dataclass(frozen=True)
class Trained(Artifact):
    rounds: int
    filled: bool
    curve: list[float]
    """The validation NDCG after each round."""
    warnings: list[str]
