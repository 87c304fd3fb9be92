"""What is new since a version: the queries, the data, and the columns that callers must send."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from clickrank.data.dataset import Dataset, first_rows
from clickrank.io.fields import GRADE, QUERY, SOURCE, SUBSETS, TEST
from clickrank.model.bundle import Bundle
from clickrank.model.registry import Version
from clickrank.ranking.scorer import Scorer
from clickrank.results.release import Change
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_starts
from clickrank.util.names import listing
from clickrank.util.notices import Notice
from encoders.columns.hashing import combine, require_stable_hash, scramble
from encoders.registry import read_state, write_state

FILE = "queries.npz"
VOLUME_FACTOR, GRADE_FACTOR, MISSING_STEP = 2.5, 1.5, 0.15
_CHANCE = 5  # standard errors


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
            prints.append(fingerprints(rows))
            rows = rows.filter(data.subsets(part) != SUBSETS.index(TEST))
            learned.append(first_rows(rows)[QUERY].to_numpy())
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


def sudden_changes(rows: pa.Table, is_new: np.ndarray, columns: Sequence[str]) -> Iterator[Change]:
    if is_new.all() or not is_new.any():
        return
    sources, grades = rows[SOURCE].to_numpy(), rows[GRADE].to_numpy()
    old_files = np.unique(sources[~is_new])
    new_files = np.setdiff1d(sources[is_new], old_files)
    if len(new_files):
        sizes = np.bincount(sources)
        ratio = sizes[new_files].mean() / np.median(sizes[old_files])
        if len(old_files) > 1 and max(ratio, 1 / ratio) > VOLUME_FACTOR:
            sentence = f"Volume: the new files have {ratio:.2g} times the rows of a usual one."
            yield Change("volume", sentence)
    for grade in np.unique(grades)[1:]:
        before, now, clear = _shares(grades == grade, is_new)
        if clear and max(before, now) > GRADE_FACTOR * min(before, now):
            sentence = f"Grade {grade} went from {before:.2%} of the rows to {now:.2%}."
            yield Change("grade", sentence, str(grade))
    for name in columns:
        before, now, clear = _shares(rows[name].is_null().to_numpy(), is_new)
        if clear and abs(now - before) > MISSING_STEP:
            sentence = f"Column {name!r} went from {before:.0%} missing to {now:.0%}."
            yield Change("missing", sentence, name)


def _shares(marked: np.ndarray, is_new: np.ndarray) -> tuple[float, float, bool]:
    before, now = marked[~is_new].mean(), marked[is_new].mean()
    error = np.sqrt(marked.var() * (1 / is_new.sum() + 1 / (~is_new).sum()))
    return before, now, abs(now - before) > _CHANCE * error


def required_columns(version: Version) -> list[str] | None:
    """None if the version cannot be read."""
    try:
        if (stored := version.lineage["required_columns"]) is not None:
            return stored
        return Scorer(Bundle.load(version.path)).reader.required
    except ClickrankError:
        return None


def column_changes(before: Version | None, needed: list[str] | None) -> Iterator[Notice]:
    if before is None:
        return
    if (old := required_columns(before)) is None or needed is None:
        sentence = f"The columns that it needs could not be compared with those of {before}."
        yield Notice("unknown_columns", sentence)
        return
    if added := [repr(name) for name in needed if name not in old]:
        sentence = f"Unlike {before}, it needs {listing(added, 30)}; scoring fails without."
        yield Notice("more_columns", sentence)
    if removed := [repr(name) for name in old if name not in needed]:
        yield Notice("fewer_columns", f"Unlike {before}, it does not need {listing(removed, 30)}.")
