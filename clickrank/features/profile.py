"""What a column looks like in a sample of the training rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.logs.values import Kind
from clickrank.queries import is_run_start
from encoders.core.arrays import decoded, to_seconds
from encoders.core.batch import Batch

_TEXT_SAMPLE = 2_000


@dataclass(frozen=True)
class Profile:
    name: str
    kind: Kind
    varies: bool
    """Within a query. Otherwise it describes the query, or the user."""
    levels: int = 0
    uniqueness: float = 0
    """Levels per row that has a value, or per such query if it doesn't vary."""
    words: float = 0
    """Per value, on average."""
    members: float = 1
    """Per list, on average."""


def profile(batch: Batch, name: str, kind: Kind) -> Profile:
    values, opens_query = batch.columns[name], is_run_start(batch.queries())

    def varies(keys: np.ndarray) -> bool:
        return bool((is_run_start(keys) & ~opens_query).any())

    if kind in ("number", "time"):
        numbers = batch.numbers(name) if kind == "number" else to_seconds(values)
        return Profile(name, kind, varies(np.nan_to_num(numbers, nan=np.inf)))
    levels = batch.levels([name])
    differs = varies(levels.row_keys())
    n_levels = np.count_nonzero(np.bincount(levels.codes))
    present = values.is_valid().to_numpy(zero_copy_only=False)
    occasions = max((present if differs else present & opens_query).sum(), 1)
    words = _words(values) if kind == "category" else 0
    members = len(levels.codes) / levels.n_rows
    return Profile(
        name, kind, differs, int(n_levels), n_levels / occasions / members, words, members
    )


def _words(values: pa.Array) -> float:
    texts = decoded(values.drop_null()[:_TEXT_SAMPLE])
    return pc.mean(pc.utf8_split_whitespace(texts).value_lengths()).as_py() or 0
