"""Sudden changes in the data: the new rows beside those that the current model knew."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from clickrank.io.fields import GRADE, SOURCE

VOLUME_FACTOR, GRADE_FACTOR, MISSING_STEP = 2.5, 1.5, 0.15
_CHANCE = 5  # standard errors


def sudden_changes(rows: pa.Table, is_new: np.ndarray, columns: Sequence[str]) -> Iterator[str]:
    if is_new.all() or not is_new.any():
        return
    sources, grades = rows[SOURCE].to_numpy(), rows[GRADE].to_numpy()
    old_files = np.unique(sources[~is_new])
    new_files = np.setdiff1d(sources[is_new], old_files)
    if len(new_files):
        sizes = np.bincount(sources)
        ratio = sizes[new_files].mean() / np.median(sizes[old_files])
        if len(old_files) > 1 and max(ratio, 1 / ratio) > VOLUME_FACTOR:
            yield f"Volume: the new files have {ratio:.2g} times the rows of a usual one."
    for grade in np.unique(grades)[1:]:
        before, now, clear = _shares(grades == grade, is_new)
        if clear and max(before, now) > GRADE_FACTOR * min(before, now):
            yield f"Grade {grade} went from {before:.2%} of the rows to {now:.2%}."
    for name in columns:
        before, now, clear = _shares(rows[name].is_null().to_numpy(), is_new)
        if clear and abs(now - before) > MISSING_STEP:
            yield f"Column {name!r} went from {before:.0%} missing to {now:.0%}."


def _shares(marked: np.ndarray, is_new: np.ndarray) -> tuple[float, float, bool]:
    before, now = marked[~is_new].mean(), marked[is_new].mean()
    error = np.sqrt(marked.var() * (1 / is_new.sum() + 1 / (~is_new).sum()))
    return before, now, abs(now - before) > _CHANCE * error
