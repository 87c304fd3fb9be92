"""The finished feature table, read by subset."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from clickrank.features.block import Block, Form, Layout, Selection, as_matrix
from clickrank.io.artifact import Artifact
from clickrank.io.fields import GRADE, OFFSET, QUERY, ROW, SUBSETS, VALIDATION
from clickrank.util.groups import run_starts

MAX_VALIDATION_ROWS = 300_000
EXTREMES = "_extremes"


class Examples(NamedTuple):
    """Whole queries, sorted by key."""

    matrix: sparse.csr_matrix
    """Or an array, if read in such a `form`."""
    grades: np.ndarray
    queries: np.ndarray
    rows: np.ndarray
    """Each row's index in its part of the `label` artifact."""
    offsets: np.ndarray
    """What position adds to a row's score in training, so that the trees need not explain it."""

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(run_starts(self.queries), append=len(self.queries))


class ExampleSource(Protocol):
    """What the trainer reads: a feature table on disk, or a tuning fold in memory."""

    def sizes(self, subset: str) -> list[int]:
        """The subset's rows in each part."""

    def examples(self, part: int, subset: str, form: Form = as_matrix) -> Examples: ...

    def extremes(self) -> Block:
        """Rows that hold each feature's lowest and highest training value."""


def parts_of(source: ExampleSource, subset: str) -> list[int]:
    """The parts with rows in the subset; for validation, as many as early stopping needs."""
    sizes = np.array(source.sizes(subset))
    needed = sizes.cumsum() - sizes < MAX_VALIDATION_ROWS if subset == VALIDATION else True
    return np.flatnonzero((sizes > 0) & needed).tolist()


@dataclass(frozen=True)
class FeatureTable(Artifact):
    stored: Layout
    constant: list[str]
    """Stored, but left out when reading."""
    rows: dict[str, list[int]]
    left_out: list[str]
    """The features that only another model of this table reads."""

    @cached_property
    def selection(self) -> Selection:
        return Selection(self.stored, self.stored.without([*self.constant, *self.left_out]))

    def sizes(self, subset: str) -> list[int]:
        return self.rows[subset]

    def examples(self, part: int, subset: str, form: Form = as_matrix) -> Examples:
        table = self.read_group(part, SUBSETS.index(subset))
        matrix = self.selection.block(Block.from_table(table, self.stored)).matrix(form)
        return Examples(matrix, *(table[name].to_numpy() for name in (GRADE, QUERY, ROW, OFFSET)))

    def extremes(self) -> Block:
        table = Artifact(self.path / EXTREMES).read(0)
        return self.selection.block(Block.from_table(table, self.stored))
