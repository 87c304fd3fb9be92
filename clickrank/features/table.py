"""The finished feature table, read by role."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from clickrank.features.block import Block, Form, Layout, Selection, as_matrix
from clickrank.io.artifact import Artifact
from clickrank.io.fields import GRADE, OFFSET, QUERY, ROW, SUBSETS, VALIDATION
from clickrank.util.groups import run_starts

MAX_VALIDATION_ROWS = 300_000


class Examples(NamedTuple):
    """Whole queries, sorted by key."""

    matrix: sparse.csr_matrix
    """Or an array, from a table with such a `form`."""
    grades: np.ndarray
    queries: np.ndarray
    rows: np.ndarray
    """Each row's place in its part of the `label` artifact."""
    offsets: np.ndarray
    """What position adds to a row's score in training, so that the trees need not explain it."""

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(run_starts(self.queries), append=len(self.queries))


class FeatureTable:
    def __init__(self, artifact: Artifact, form: Form = as_matrix):
        summary = artifact.summary
        self.artifact = artifact
        self._form = form
        self._sizes = summary["rows"]
        self._stored = Layout(**summary["layout"])
        self.layout = self._stored.without(summary["constant"])
        self._selection = Selection(self._stored, self.layout)

    def parts(self, subset: str) -> list[int]:
        """Those that have rows in the role; for validation, as many as early stopping needs."""
        sizes = np.array(self._sizes[subset])
        needed = sizes.cumsum() - sizes < MAX_VALIDATION_ROWS if subset == VALIDATION else True
        return np.flatnonzero((sizes > 0) & needed).tolist()

    def size(self, part: int, subset: str) -> int:
        return self._sizes[subset][part]

    def read(self, part: int, subset: str) -> Examples:
        table = self.artifact.read_group(part, SUBSETS.index(subset))
        block = self._selection.block(Block.from_table(table, self._stored))
        matrix = block.matrix(self._form)
        return Examples(matrix, *(table[name].to_numpy() for name in (GRADE, QUERY, ROW, OFFSET)))

    def stream(self, subset: str) -> Iterator[Examples]:
        return (self.read(part, subset) for part in self.parts(subset))
