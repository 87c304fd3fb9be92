"""Labelled rows and their split, read a part at a time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Columns
from clickrank.data.attention import Attention
from clickrank.io.artifact import Artifact
from clickrank.io.fields import FOLD, GRADE, OUTCOME_TIME, QUERY, ROW, SPLIT, SUBSETS
from clickrank.io.shuffle import buckets_of
from clickrank.io.values.schema import Schema
from clickrank.util.groups import has_mixed_grades, run_numbers, run_starts
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.hashing import scramble

UNSHOWN = "_unshown"
"""An artifact's folder for the candidates that were not shown, in the same parts as its rows."""
_SALT = 7
_NO_ATTENTION = 1e-30  # not 0, since encoders divide by it


@dataclass(frozen=True)
class ExtraColumns(Artifact):
    """Numbers for some rows of each part of a data set. `ROW` says for which."""

    columns: list[str]
    with_percentiles: bool
    """Whether the default plan also ranks them within their query."""

    def added_to(self, table: pa.Table, part: int, names: Collection[str]) -> pa.Table:
        """The table is the part's. Its other rows get missing values."""
        if not (wanted := [name for name in self.columns if name in names]):
            return table
        stored, index = self.read(part, [*wanted, ROW]), np.full(len(table), -1)
        index[stored[ROW].to_numpy()] = np.arange(len(stored))
        added = {
            name: np.append(stored[name].to_numpy(), np.float32("nan"))[index] for name in wanted
        }
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added)


@dataclass(frozen=True)
class Dataset:
    labelled: Artifact
    split: Artifact
    columns: Columns
    schema: Schema
    candidates: list[str]
    """The columns that features may be made of."""
    n_folds: int
    refit: bool = False
    """Whether every row counts as a training row."""
    activity: ExtraColumns | None = None
    attention: Attention | None = None
    """Set where labels are to be corrected for position."""
    catalogs: dict[str, list[str]] = field(default_factory=dict)
    """The columns that come from the catalogs of items and of users."""
    answers: Artifact | None = None
    """For a recommender, the items that came next, whether or not they were retrieved."""
    evidence: ExtraColumns | None = None
    """What similar queries say of the rows."""

    @property
    def parts(self) -> range:
        return self.labelled.parts

    @property
    def cache_folder(self) -> Path:
        return self.labelled.path.parent

    @property
    def activity_columns(self) -> list[str]:
        return self.activity.columns if self.activity else []

    @property
    def evidence_columns(self) -> list[str]:
        return self.evidence.columns if self.evidence else []

    @property
    def stored_columns(self) -> list[str]:
        return [*self.labelled.column_names(), *self.activity_columns]

    @property
    def training_parts(self) -> list[int]:
        return [part for part in self.parts if (self.subsets(part) == 0).any()]

    def subsets(self, part: int) -> np.ndarray:
        """Each row's subset, as an index into SUBSETS."""
        names = to_arrow(self.split.read(part, [SPLIT])[SPLIT])
        indices = np.array([SUBSETS.index(name) for name in names.dictionary.to_pylist()], np.int8)
        return np.zeros(len(names), np.int8) if self.refit else indices[names.indices.to_numpy()]

    def table(self, part: int, names: Collection[str]) -> pa.Table:
        """The named columns, with all that a batch needs besides."""
        extra = [self.columns.time, self.columns.position, QUERY, GRADE]
        extra += [OUTCOME_TIME] if self.columns.time else []
        computed = {*self.activity_columns, *self.evidence_columns}
        wanted = [n for n in dict.fromkeys([*names, *filter(None, extra)]) if n not in computed]
        kinds = self.schema.kinds
        text = [n for n in wanted if kinds.get(n) == "category"]
        text += [f"{n}.list.element" for n in wanted if kinds.get(n) == "list"]
        table = self.labelled.read(part, wanted, dictionaries=text)
        for stored in filter(None, [self.activity, self.evidence]):
            table = stored.added_to(table, part, set(names))
        return table.append_column(FOLD, self.split.read(part, [FOLD])[FOLD])

    @property
    def has_unshown(self) -> bool:
        return (self.labelled.path / UNSHOWN).exists()

    def with_unshown(self, rows: pa.Table) -> pa.Table:
        """The rows, which are of whole queries, and after them those queries' other candidates."""
        if not self.has_unshown:
            return rows
        stored, firsts = Artifact(self.labelled.path / UNSHOWN), first_rows(rows)
        keys = pd.Index(firsts[QUERY].to_numpy())
        names = [name for name in stored.column_names() if name in rows.column_names]
        tables = [rows]
        for part in np.unique(buckets_of(keys.to_numpy(), len(self.parts))).tolist():
            table = stored.read(part, names)
            if self.activity:
                activity = replace(self.activity, path=self.activity.path / UNSHOWN)
                table = activity.added_to(table, part, rows.column_names)
            queries = keys.get_indexer(table[QUERY].to_numpy())
            table, queries = table.filter(queries >= 0), queries[queries >= 0]
            # What is not stored, such as the fold, is the same for all of a query.
            for name in set(rows.column_names) - set(table.column_names):
                table = table.append_column(name, firsts[name].take(queries))
            tables.append(table.select(rows.column_names).cast(rows.schema))
        return pa.concat_tables(tables)

    def batch(
        self, table: pa.Table, training: bool, seed: int = 0, is_whole: bool = False
    ) -> Batch:
        """Only a training batch carries labels. `is_whole` is for a table `with_unshown`."""
        columns = {name: to_arrow(table[name]) for name in table.column_names}
        queries, grades, folds = (columns.pop(name).to_numpy() for name in (QUERY, GRADE, FOLD))
        groups = pd.factorize(queries)[0] if is_whole else run_numbers(queries)
        batch = Batch(columns, len(table), groups, seed=seed)
        if self.has_unshown and not is_whole:
            batch = Shown(columns, len(table), groups, seed=seed, data=self, table=table)
        batch.cache_folder = self.cache_folder
        if self.columns.time:
            batch.times = to_seconds(columns[self.columns.time])
            batch.outcome_times = to_seconds(columns.pop(OUTCOME_TIME))
        if self.attention and self.columns.position:
            batch.weights = self.attention.weights(batch.numbers(self.columns.position))
        if training:
            batch.y, batch.folds = grades.astype(np.float64), folds
        return batch

    def training_batch(self, part: int, names: Collection[str], labels: bool = False) -> Batch:
        return self.batch(self.table(part, names).filter(self.subsets(part) == 0), labels)


@dataclass(kw_only=True)
class Shown(Batch):
    """Rows of lists that had further candidates."""

    data: Dataset
    table: pa.Table

    def whole_lists(self, names: Collection[str]) -> Batch:
        """The named columns of these rows, and after them of the other candidates."""
        roles = self.data.columns
        wanted = {*names, QUERY, GRADE, FOLD, OUTCOME_TIME, roles.time, roles.position}
        rows = self.table.select([name for name in self.table.column_names if name in wanted])
        whole = self.data.batch(
            self.data.with_unshown(rows), self.training, self.seed, is_whole=True
        )
        # An encoding that leaves out a query's own labels must find none among the unshown.
        unseen = np.full(whole.n_rows - self.n_rows, _NO_ATTENTION)
        whole.weights = np.append(self.attention(), unseen)
        return whole


class JudgedRows(NamedTuple):
    labelled: Artifact
    is_trained_on: bool
    """Then half of the queries join training, and only the others check."""

    def to_check(self) -> Iterator[pa.Table]:
        return self._parts(trains=False)

    def to_train(self) -> Iterator[pa.Table]:
        return self._parts(trains=True)

    def _parts(self, trains: bool) -> Iterator[pa.Table]:
        for rows in map(self.labelled.read, self.labelled.parts):
            is_odd = scramble(rows[QUERY].to_numpy(), _SALT) % np.uint64(2) == 1
            rows = rows.filter((is_odd & self.is_trained_on) == trains)
            if len(rows):
                yield rows


def is_rankable(rows: pa.Table) -> np.ndarray:
    """For each row, whether its query has items of different grades."""
    queries = rows[QUERY].to_numpy()
    return has_mixed_grades(queries, rows[GRADE].to_numpy())[run_numbers(queries)]


def first_rows(rows: pa.Table) -> pa.Table:
    """Of each query."""
    return rows.take(run_starts(rows[QUERY].to_numpy()))
