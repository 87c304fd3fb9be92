"""Rows as points: number columns and vector columns side by side."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from encoders.base.encoder import State
from encoders.columns.arrays import is_list, list_lengths, to_floats
from encoders.columns.batch import Batch


def vectors(array: pa.Array, name: str, width: int | None = None) -> np.ndarray:
    """One row per vector. A missing or empty vector is all NaN."""
    if array.null_count == len(array):
        return np.full((len(array), width or 0), np.nan)
    if not is_list(array.type):
        raise ValueError(f"Column {name!r} must hold vectors, such as [0.1, 0.2].")
    lengths = list_lengths(array)
    width = int(lengths.max()) if width is None else width
    if len(wrong := lengths[(lengths != width) & (lengths > 0)]):
        raise ValueError(f"Column {name!r} has a vector of {wrong[0]} numbers instead of {width}.")
    result = np.full((len(array), width), np.nan)
    result[lengths > 0] = to_floats(array.flatten()).reshape((lengths > 0).sum(), width)
    return result


def learn_space(batch: Batch, names: Sequence[str], centre: bool, scale: bool) -> State:
    widths = [
        vectors(batch.columns[name], name).shape[1] if is_list(batch.columns[name].type) else None
        for name in names
    ]
    # Sorted, so that rounding does not depend on row order.
    raw = np.ma.masked_invalid(np.sort(_raw(batch, names, widths), axis=0))
    mean, std = raw.mean(axis=0).filled(0), raw.std(axis=0).filled(0)
    return {
        "widths": widths,
        "fill": mean,
        "origin": mean * centre,
        "unit": np.where(scale & (std > 1e-12 * np.abs(mean)), std, 1.0),
    }


def points(batch: Batch, names: Sequence[str], space: State) -> np.ndarray:
    """A missing number takes the training mean."""
    raw = _raw(batch, names, space["widths"])
    return (np.where(np.isnan(raw), space["fill"], raw) - space["origin"]) / space["unit"]


def sorted_rows(rows: np.ndarray) -> np.ndarray:
    return rows[np.lexsort(rows.T)]


def _raw(batch: Batch, names: Sequence[str], widths: Sequence[int | None]) -> np.ndarray:
    return np.column_stack(
        [
            batch.numbers(name) if width is None else vectors(batch.columns[name], name, width)
            for name, width in zip(names, widths, strict=True)
        ]
    )
