"""The grade of each single event."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from clickrank.config import Columns, Labels
from clickrank.config.sections import MAX_GRADE
from clickrank.errors import ClickrankError
from clickrank.names import fold, listing
from encoders.core.arrays import to_floats

SKIPPED = -1.0


def grade_events(
    rows: Mapping[str, pa.Array], columns: Columns, labels: Labels, file: str
) -> np.ndarray:
    """NaN where a row has no event or label, and SKIPPED for events that don't count."""
    if columns.event:
        return _by_event(rows[columns.event], columns.event, labels, file)
    assert columns.label
    return checked_grades(to_floats(rows[columns.label]), columns.label, file)


def checked_grades(grades: np.ndarray, column: str, file: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        unfit = (grades < 0) | (grades > MAX_GRADE) | (grades % 1 > 0)
    if unfit.any():
        raise ClickrankError(
            f"{file}, column {column!r}: {grades[unfit][0]:g} is not a grade. "
            f"Grades are whole numbers from 0 to {MAX_GRADE}."
        )
    return grades


def _by_event(events: pa.Array, column: str, labels: Labels, file: str) -> np.ndarray:
    known = {fold(name): float(grade) for name, grade in labels.events.items()}
    known |= {fold(name): SKIPPED for name in labels.skip}
    levels = events.dictionary_encode()
    names = levels.dictionary.to_pylist()
    if unknown := [repr(name) for name in names if fold(name) not in known]:
        raise ClickrankError(
            f"{file}, column {column!r}: unknown event {listing(unknown)}. "
            f"Grade it in labels.events (which has {listing(labels.events, 10)}), "
            "or leave it out with labels.skip."
        )
    grades = np.array([*(known[fold(name)] for name in names), np.nan])
    return grades[levels.indices.fill_null(len(names)).to_numpy()]
