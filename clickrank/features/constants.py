"""Finding the columns that hold one value in all training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clickrank.features.block import Block, Layout


class Extent(NamedTuple):
    """Per column, over some rows."""

    lowest: np.ndarray
    highest: np.ndarray
    present: np.ndarray
    rows: int


def extent(block: Block) -> Extent:
    dense, indicators = block.dense.values(), block.sparse
    width = indicators.shape[1]
    lowest, highest = (np.full(width, bound, np.float32) for bound in (np.inf, -np.inf))
    values = indicators.data.astype(np.float32, copy=False)
    np.minimum.at(lowest, indicators.indices, values)
    np.maximum.at(highest, indicators.indices, values)
    return Extent(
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


def constant_columns(extents: Sequence[Extent], layout: Layout) -> list[str]:
    """One value beside some missing ones is not constant."""
    lowest, highest, present, rows = (np.array(field) for field in zip(*extents, strict=True))
    present = present.sum(axis=0)
    one_value = (present == rows.sum()) & (lowest.min(axis=0) == highest.max(axis=0))
    return [layout.names[place] for place in np.flatnonzero(one_value | (present == 0))]
