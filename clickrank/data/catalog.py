"""Attributes of items or users, joined by id as they were at the time of the event."""

import time
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clickrank.io.fields import CHANGED
from clickrank.util.groups import is_run_start, row_keys
from encoders.columns.arrays import decoded, is_text, to_arrow, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.tally import look_up
from encoders.columns.timeline import span_before

_LONG_TEXT_BYTES = 64


class Catalog:
    """A table whose first column is the id. With change times, an id may have several rows."""

    def __init__(self, table: pa.Table):
        self.key = table.column_names[0]
        keys = row_keys({self.key: to_arrow(table[self.key])}, [self.key])
        self.dated = CHANGED in table.column_names
        times = to_seconds(to_arrow(table[CHANGED])) if self.dated else np.zeros(len(table))
        times = np.where(np.isnan(times), -np.inf, times)
        order = np.lexsort((times, keys))
        # Of rows with the same id and time, keep the last one in the files.
        order = order[np.roll(is_run_start(keys[order], times[order]), -1)]
        self.duplicates = len(table) - len(order)
        self.table = table.take(order).combine_chunks()
        self._versions = {"keys": keys[order], "times": times[order]}
        self._latest = np.flatnonzero(np.roll(is_run_start(keys[order]), -1))
        self._ids = keys[order][self._latest]
        self._columns = {name: _shared(to_arrow(self.table[name])) for name in self.attributes}

    @property
    def attributes(self) -> list[str]:
        return [name for name in self.table.column_names[1:] if name != CHANGED]

    def rows(self, batch: Batch) -> np.ndarray:
        """The catalog row for each row of the batch, or -1. Without a time, as of now."""
        ids = batch.levels([self.key])
        if not self.dated:
            return look_up(self._ids, self._latest, ids.keys, -1)[ids.codes]
        times = np.full(batch.n_rows, np.inf) if batch.times is None else batch.times
        return self.rows_of(ids.keys[ids.codes], times)

    def rows_of(self, keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        if not self.dated:
            return look_up(self._ids, self._latest, keys, -1)
        inclusive = np.nextafter(np.where(np.isfinite(times), times, time.time()), np.inf)
        start, end = span_before(self._versions, keys, inclusive)
        return np.where(end > start, end - 1, -1)

    @cached_property
    def as_batch(self) -> Batch:
        """The attributes, with a last row of missing values, which row -1 gets."""
        rows = pa.array([*range(len(self.table)), None], pa.int64())
        return Batch({name: values.take(rows) for name, values in self._columns.items()}, len(rows))

    def fill(self, batch: Batch) -> np.ndarray:
        """Add the attributes where the batch has no value. Returns the catalog rows used."""
        rows = self.rows(batch)
        indices = pa.array(rows, mask=rows < 0)
        for name, values in self._columns.items():
            own = batch.columns.get(name)
            if own is None:
                batch.columns[name] = values.take(indices)
            elif own.null_count:
                batch.columns[name] = pc.coalesce(decoded(own), decoded(values.take(indices)))
        return rows

    def only(self, names: Collection[str]) -> "Catalog":
        return Catalog(self.table.drop_columns([n for n in self.attributes if n not in names]))

    def carried_forward(self) -> "Catalog":
        """Forward-fills each id's attributes, for updates that list only what changed."""
        first, indices = is_run_start(self._versions["keys"]), np.arange(len(self.table))
        columns = {name: self.table[name] for name in self.table.column_names}
        for name in self.attributes:
            values = to_arrow(self.table[name])
            present = first | values.is_valid().to_numpy(zero_copy_only=False)
            columns[name] = values.take(np.maximum.accumulate(np.where(present, indices, 0)))
        return Catalog(pa.table(columns))

    def save(self, path: Path) -> None:
        pq.write_table(self.table, path, compression="zstd")

    @classmethod
    def load(cls, path: Path) -> "Catalog":
        with pq.ParquetFile(path) as file:
            return cls(file.read())


def _shared(values: pa.Array) -> pa.Array:
    """Long text is dictionary-encoded, so that the rows of one item share a single copy."""
    is_long = is_text(values.type) and values.nbytes > _LONG_TEXT_BYTES * len(values)
    return values.dictionary_encode() if is_long else values
