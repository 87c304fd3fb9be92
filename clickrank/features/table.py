"""The finished feature table, read by subset, and the range of each of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from clickrank.features.block import Block, Form, Layout, Selection, as_matrix
from clickrank.io.artifact import Artifact
from clickrank.io.fields import GRADE, OFFSET, QUERY, ROW, SUBSETS, VALIDATION
from clickrank.util.groups import run_starts

MAX_VALIDATION_ROWS = 100_000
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

    def grades(self, part: int, subset: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's query and grade."""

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

    def grades(self, part: int, subset: str) -> tuple[np.ndarray, np.ndarray]:
        table = self.read_group(part, SUBSETS.index(subset), [QUERY, GRADE])
        return table[QUERY].to_numpy(), table[GRADE].to_numpy()

    def examples(self, part: int, subset: str, form: Form = as_matrix) -> Examples:
        table = self.read_group(part, SUBSETS.index(subset))
        matrix = self.selection.block(Block.from_table(table, self.stored)).matrix(form)
        return Examples(matrix, *(table[name].to_numpy() for name in (GRADE, QUERY, ROW, OFFSET)))

    def extremes(self) -> Block:
        table = Artifact(self.path / EXTREMES).read(0)
        return self.selection.block(Block.from_table(table, self.stored))


class ValueRange(NamedTuple):
    """Per column, over some rows."""

    lowest: np.ndarray
    highest: np.ndarray
    present: np.ndarray
    rows: int


def value_range(block: Block) -> ValueRange:
    dense, indicators = block.dense.values(), block.sparse
    width = indicators.shape[1]
    lowest, highest = (np.full(width, bound, np.float32) for bound in (np.inf, -np.inf))
    values = indicators.data.astype(np.float32, copy=False)
    np.minimum.at(lowest, indicators.indices, values)
    np.maximum.at(highest, indicators.indices, values)
    return ValueRange(
        np.concatenate(([np.fmin.reduce(v, initial=np.inf) for v in dense], lowest)),
        np.concatenate(([np.fmax.reduce(v, initial=-np.inf) for v in dense], highest)),
        np.concatenate(
            (
                [len(v) - np.count_nonzero(np.isnan(v)) for v in dense],
                np.bincount(indicators.indices, minlength=width),
            )
        ),
        block.n_rows,
    )


def constant_columns(value_ranges: Sequence[ValueRange], layout: Layout) -> list[str]:
    """Columns that are always missing or always equal. One value plus missing ones is kept."""
    lowest, highest, present, rows = (np.array(field) for field in zip(*value_ranges, strict=True))
    present = present.sum(axis=0)
    one_value = (present == rows.sum()) & (lowest.min(axis=0) == highest.max(axis=0))
    return [layout.names[index] for index in np.flatnonzero(one_value | (present == 0))]


def extreme_rows(ranges: Sequence[ValueRange], layout: Layout) -> Block:
    """Two rows: each column's lowest and highest value."""
    lowest, highest = np.min([r.lowest for r in ranges], 0), np.max([r.highest for r in ranges], 0)
    values = np.nan_to_num(np.array([lowest, highest], np.float32), posinf=0, neginf=0)
    dense = dict(zip(layout.dense, values.T.copy(), strict=False))
    return Block(dense, sparse.csr_matrix(values[:, len(layout.dense) :]))
