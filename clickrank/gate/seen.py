"""Which queries a version was made from, so that later runs can tell what is new to it."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from clickrank.data.dataset import Dataset
from clickrank.io.fields import GRADE, QUERY, SUBSETS, TEST
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_starts
from encoders.base.state import read_state, write_state
from encoders.columns.hashing import combine, require_stable_hash, scramble

FILE = "queries.npz"


class SeenQueries(NamedTuple):
    fingerprints: np.ndarray
    """Of all queries."""
    learned: np.ndarray
    """The keys of those that the held-out model trained or stopped on."""

    @classmethod
    def of(cls, data: Dataset) -> "SeenQueries":
        prints, learned = [], []
        for part in data.parts:
            rows = data.labelled.read(part, [QUERY, GRADE])
            starts = run_starts(rows[QUERY].to_numpy())
            prints.append(fingerprints(rows))
            learned.append(
                rows[QUERY].to_numpy()[starts[data.subsets(part)[starts] != SUBSETS.index(TEST)]]
            )
        return cls(np.concatenate(prints), np.concatenate(learned))

    def save(self, folder: Path) -> None:
        write_state(folder / FILE, self._asdict())

    @classmethod
    def load(cls, folder: Path) -> "SeenQueries":
        try:
            require_stable_hash()
        except ValueError as error:
            raise ClickrankError(str(error)) from None
        try:
            return cls(**read_state(folder / FILE))
        except (OSError, EOFError, BadZipFile, NotImplementedError, ValueError, KeyError):
            raise ClickrankError(f"{folder / FILE} is missing or damaged.") from None


def fingerprints(rows: pa.Table) -> np.ndarray:
    """One per query. It changes with the grades, so a rewritten query counts as new."""
    keys, grades = rows[QUERY].to_numpy(), rows[GRADE].to_numpy()
    starts = run_starts(keys)
    indices = np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))
    return np.add.reduceat(scramble(combine(keys + indices.astype(np.uint64), grades)), starts)
