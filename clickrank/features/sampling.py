"""The rows that trees are fitted on.

Most of a long list's rows of grade 0 teach nothing new, and neither do further millions of lists.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clickrank.features.block import Block, Form, as_matrix
from clickrank.features.table import Examples, ExampleSource
from clickrank.io.fields import TRAIN
from clickrank.util.groups import run_numbers, run_starts


@dataclass(frozen=True)
class Sampled:
    """Each training list with its graded rows and a few of the others. Other lists are whole."""

    source: ExampleSource
    negatives: int
    """Of each list. 0 takes all."""
    rows: int = 0
    """The parts that start after so many rows count as empty. 0 takes all."""

    def sizes(self, subset: str) -> list[int]:
        return self._training_sizes if subset == TRAIN else self.source.sizes(subset)

    def grades(self, part: int, subset: str) -> tuple[np.ndarray, np.ndarray]:
        queries, grades = self.source.grades(part, subset)
        rows = self._kept(queries, grades) if subset == TRAIN else slice(None)
        return queries[rows], grades[rows]

    def examples(self, part: int, subset: str, form: Form = as_matrix) -> Examples:
        if subset != TRAIN:
            return self.source.examples(part, subset, form)
        rows = self._kept(*self.source.grades(part, subset))
        matrix, *others = self.source.examples(
            part, subset, lambda dense, sparse: form([v[rows] for v in dense], sparse[rows])
        )
        return Examples(matrix, *(values[rows] for values in others))

    def extremes(self) -> Block:
        return self.source.extremes()

    @cached_property
    def _training_sizes(self) -> list[int]:
        """Each part is a random sample of whole lists, so the first ones are too."""
        sizes: list[int] = []
        for part in range(len(self.source.sizes(TRAIN))):
            is_enough = 0 < self.rows <= sum(sizes)
            sizes.append(0 if is_enough else len(self.grades(part, TRAIN)[0]))
        return sizes

    def _kept(self, queries: np.ndarray, grades: np.ndarray) -> np.ndarray:
        """A list's rows are in random order, so its first ones are a uniform sample."""
        if not self.negatives:
            return np.arange(len(grades))
        is_negative = grades == 0
        before = is_negative.cumsum() - is_negative
        places = before - before[run_starts(queries)][run_numbers(queries)]
        return np.flatnonzero(~is_negative | (places < self.negatives))


def sampled(source: ExampleSource, negatives: int, rows: int = 0) -> ExampleSource:
    has_too_many = 0 < rows < sum(source.sizes(TRAIN))
    return Sampled(source, negatives, rows) if negatives or has_too_many else source
