"""Finding the columns that hold one value in all training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from clickrank.features.block import Block, Layout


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
