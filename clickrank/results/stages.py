"""What each stage counted and decided, beside the Parquet parts in its folder."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clickrank.config import Columns
from clickrank.data.attention import Attention
from clickrank.data.dataset import Dataset
from clickrank.features.block import Layout
from clickrank.features.step import Step
from clickrank.features.table import FeatureTable
from clickrank.io.artifact import Artifact
from clickrank.io.fields import ROW, SUBSETS
from clickrank.io.schema import Schema

REJECTED, ENCODERS, BOOSTER = "_rejected.csv", "_encoders", "_booster.ubj"


@dataclass(frozen=True)
class Ingested(Artifact):
    listed: list[str]
    """The artifact of each input file."""
    sha256: dict[str, str]


class QueryCount(NamedTuple):
    all: int
    usable: int


@dataclass(frozen=True)
class SplitQueries(Artifact):
    by: str
    folds: int
    queries: dict[str, QueryCount]


@dataclass(frozen=True)
class Labelled(Artifact):
    files: list[str]
    schema: Schema
    columns: Columns
    logged: list[str]
    """The log's own columns."""
    candidates: list[str]
    """The columns that features may be made of."""
    catalogs: dict[str, list[str]]
    pooled: bool
    grading: str
    lines: int
    events: int
    queries: int
    grades: Counter[int]
    counts: Counter[str]
    rejected: Counter[str]

    @property
    def rows(self) -> int:
        return self.grades.total()

    def dataset(self, split: SplitQueries, refit: bool = False) -> Dataset:
        return Dataset(self, split, self.columns, self.schema, self.candidates, split.folds, refit)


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

    @property
    def is_biased(self) -> bool:
        """Whether clicks follow position, so that rankers are compared by weighted NDCG."""
        return self.attention is not None and not self.shuffled


@dataclass(frozen=True)
class Trained(Artifact):
    rounds: int
    curve: list[float]
    """The validation NDCG after each round."""
    warnings: list[str]


@dataclass(frozen=True)
class Evaluated(Artifact):
    metrics: dict[str, Any]
    """As `--json` prints them."""
    deciding_metric: str
    segments: list[dict[str, Any]]
    movers: dict[str, Any]
    importances: list[dict[str, Any]]
    information: list[dict[str, Any]]


def catalog_path(labelled: Path, subject: str) -> Path:
    return labelled / f"_{subject}.parquet"
