"""The values of items or users at a time, and whether they exist.

A request's own value comes before a change through `/items`, and that before the files' value.
"""

import copy
import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clickrank.catalog.changes import LISTED, REMOVED, Changes, Fields
from clickrank.catalog.members import Members
from clickrank.io.fields import CHANGED, PREFIX
from clickrank.io.values.scalars import unreadable_places
from clickrank.io.values.schema import Schema
from clickrank.util.groups import is_run_start, row_keys
from clickrank.util.names import canonical
from encoders.columns.arrays import decoded, is_list, is_text, to_arrow, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.documents import texts_of
from encoders.columns.sums import look_up, span_before
from encoders.columns.terms import Text

if TYPE_CHECKING:
    from clickrank.util.keys import KeyIndex

EXPORTED = f"{PREFIX}exported"
"""Among logged changes, when the files' row of the item was made. Its metadata has FILE_COLUMNS."""
FILE_COLUMNS = b"file_columns"
DROPPED = f"{PREFIX}dropped"
"""When the files ceased to have the item, which keeps its last row. Otherwise minus infinity."""
RETURNED = f"{PREFIX}returned"
"""When the files had it again after that, or minus infinity."""
_OWN_COLUMNS = (CHANGED, EXPORTED, DROPPED, RETURNED)
TITLES = ("title", "name", "product_title", "product_name", "item_name", "headline")
"""The usual names of the column that people know an item by."""
CHUNK_ROWS = 20_000
MAX_TEXTS_AT_LOAD = 200_000
_LONG_TEXT_BYTES = 64
_MAX_LEVELS = 100_000
_MAX_RESOLVED = 200_000


class Change(NamedTuple):
    """What is newer about one item than the catalog's row."""

    values: dict[str, Any]
    """By canonical name."""
    replaces_row: bool = False
    """Whether that row is of no use. `values` then has all that is left."""


class Catalog:
    """A table whose first column is the id. With change times, an id may have several rows.

    Row -1 stands for an id that it lacks, and has only missing values.
    """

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
        self.row_keys = keys[order]
        """Each row's id. The rows are sorted by id and time."""
        self.change_times = times[order]
        """When each row took effect, in seconds."""
        self.latest = np.flatnonzero(np.roll(is_run_start(self.row_keys), -1))
        """The newest row of each of `ids`."""
        self.ids = self.row_keys[self.latest]
        """The distinct ids' keys, ascending."""
        self.attributes = [n for n in table.column_names[1:] if n not in _OWN_COLUMNS]
        self.spellings = {canonical(name): name for name in self.attributes}
        self._columns = {name: _shared(to_arrow(self.table[name])) for name in self.attributes}
        self._newer: _NewerChanges | None = None
        self._index: tuple[KeyIndex, np.ndarray] | None = None
        # Each column is packed when it is first asked for.
        self._levels: dict[str, tuple[np.ndarray, np.ndarray] | None] = {}
        self._numbers: dict[str, np.ndarray] = {}
        self._members: dict[str, Members] = {}
        self._texts: dict[str, dict[int, Text]] = {}

    @classmethod
    def empty(cls, key: str = "id") -> "Catalog":
        return cls(pa.table({key: pa.array([], pa.string())}))

    def __contains__(self, attribute: str) -> bool:
        return attribute in self._columns

    def following(
        self, changes: Changes, made: float | None = None, schema: Schema | None = None
    ) -> "Catalog":
        """With the changes that are newer than it, as far as the schema can read them.

        `made` is when its files were, unless their rows have times of their own.
        """
        other = copy.copy(self)
        other._newer = _NewerChanges(self, changes, made, schema)
        return other

    def only(self, names: Collection[str]) -> "Catalog":
        """With the same rows, whose ids are not hashed and sorted again."""
        other = copy.copy(self)
        other.attributes = [name for name in self.attributes if name in names]
        other.spellings = {canonical(name): name for name in other.attributes}
        other.table = self.table.drop_columns([n for n in self.attributes if n not in names])
        other._columns = {name: self._columns[name] for name in other.attributes}
        return other

    def build_index(self) -> None:
        """For a request's few ids. It needs Numba, which batches do without."""
        from clickrank.util.keys import KeyIndex

        self._index = KeyIndex(self.ids), np.append(self.latest, -1)
        self.newest_rows(np.zeros(1, np.uint64))  # which compiles the kernel

    @property
    def changes(self) -> Changes | None:
        """Those that it follows."""
        return self._newer.changes if self._newer else None

    @property
    def has_changes(self) -> bool:
        return self._newer is not None and bool(self._newer.changes.items)

    @property
    def has_deletions(self) -> bool:
        return self._newer is not None and bool(self._newer.changes.deleted)

    def deleted(self, keys: np.ndarray) -> list[int]:
        """The places of the items that were deleted, and have not come back since."""
        deleted = self._newer.changes.deleted if self._newer else {}
        if not deleted or deleted.keys().isdisjoint(wanted := keys.tolist()):
            return []
        times = np.array([deleted.get(key, -np.inf) for key in wanted])
        return np.flatnonzero(times > self.times(RETURNED)[self.newest_rows(keys)]).tolist()

    def unlisted(self, keys: np.ndarray) -> list[int]:
        """The places of the items that the files lack, and that no change has listed since."""
        since = self._unlisted_since[self.newest_rows(keys)]
        places = np.flatnonzero(since >= 0).tolist()
        if not self._newer:
            return places
        latest_arrival = self._newer.changes.latest_arrival
        return [n for n in places if latest_arrival(keys[n : n + 1]) <= since[n]]

    def times(self, name: str) -> np.ndarray:
        """One of our own columns, of all rows and lastly of row -1. Minus infinity for never."""
        if name not in self._numbers:
            times = np.full(len(self.table) + 1, -np.inf)
            if name in self.table.column_names:
                times[:-1] = self.table[name].to_numpy()
            self._numbers[name] = times
        return self._numbers[name]

    @cached_property
    def listed(self) -> np.ndarray:
        """The newest row of each item that the files have."""
        if EXPORTED not in self.table.column_names:
            return self.latest
        is_listed = (self.times(EXPORTED) > -np.inf) & (self.times(DROPPED) == -np.inf)
        return self.latest[is_listed[self.latest]]

    @property
    def file_columns(self) -> list[str]:
        """Without those that only changes gave."""
        if EXPORTED not in self.table.column_names:
            return self.attributes
        return json.loads(self.table.field(EXPORTED).metadata[FILE_COLUMNS])

    def at(self, keys: np.ndarray, times: np.ndarray | float) -> "Items":
        """A change counts from its arrival, whatever the time."""
        rows = self.rows_of(keys, times)
        changed = self._newer.of(keys) if self._newer else {}
        if changed:
            rows[[place for place, change in changed.items() if change.replaces_row]] = -1
        return Items(self, rows, changed)

    def rows_of(self, keys: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        """The row in force for each id, whatever has changed since. An infinite time is now."""
        rows = self.newest_rows(keys)
        if not self.dated or not len(self.ids):
            return rows
        times = np.where(np.isfinite(times), times, time.time())
        if not ((self.change_times[rows] > times) & (rows >= 0)).any():
            return rows
        inclusive = np.nextafter(np.broadcast_to(times, len(keys)), np.inf)
        start, end = span_before(
            {"keys": self.row_keys, "times": self.change_times}, keys, inclusive
        )
        return np.where(end > start, end - 1, -1)

    def newest_rows(self, keys: np.ndarray) -> np.ndarray:
        if not self._index:
            return look_up(self.ids, self.latest, keys, -1)
        index, latest = self._index
        return latest[index.find(keys if keys.flags.carray else keys.copy())]

    def rows(self, batch: Batch) -> np.ndarray:
        """The row for each row of the batch. Without a time, as of now."""
        items, places = self._items_of(batch)
        return items.rows[places]

    def has(self, batch: Batch) -> np.ndarray:
        """For each row, whether its id exists."""
        items, places = self._items_of(batch)
        return ~items.is_absent[places]

    def fill_changes(self, batch: Batch, names: Iterable[str], schema: Schema) -> None:
        """Adds these columns' changed values, where the batch has none. It comes before `fill`."""
        if not self.has_changes or self.key not in batch.columns:
            return
        ids = batch.levels([self.key])
        for name, values in self.at(ids.keys, np.inf).changed_columns(names).items():
            changed = schema.column(name, to_arrow(values), "A change").take(ids.codes)
            batch.columns[name] = filled(batch.columns.get(name), changed)

    def fill(self, batch: Batch) -> np.ndarray:
        """Adds the attributes where the batch has no value. Returns the rows used."""
        rows = self.rows(batch)
        indices = pa.array(rows, mask=rows < 0)
        for name, values in self._columns.items():
            given = batch.columns.get(name)
            if given is None or given.null_count:
                batch.columns[name] = filled(given, values.take(indices))
        return rows

    def take(self, name: str, rows: np.ndarray) -> pa.Array:
        return self._columns[name].take(pa.array(rows, mask=rows < 0))

    def values(self, name: str, rows: np.ndarray) -> list[Any]:
        """As `take`, as plain values. For a few rows that is several times quicker."""
        if name not in self._levels:
            self._levels[name] = _as_levels(self._columns[name])
        if not (levels := self._levels[name]):
            return self.take(name, rows).to_pylist()
        distinct, codes = levels
        return distinct[codes[rows]].tolist()

    def numbers(self, name: str) -> np.ndarray:
        """Of all rows, and lastly of row -1."""
        if name not in self._numbers:
            parts = [chunk.numbers(name) for chunk in self.chunks([name])]
            self._numbers[name] = np.concatenate(parts)
        return self._numbers[name]

    def members(self, name: str) -> Members:
        """Of all rows, and lastly of row -1."""
        if name not in self._members:
            parts = [Members.of(chunk.levels([name])) for chunk in self.chunks([name])]
            self._members[name] = Members.joined(parts)
        return self._members[name]

    def strings(self, name: str, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Some texts, and each row's place among them. A missing value is an empty text."""
        if not is_text(self.table.field(name).type):
            return texts_of(self.take(name, rows))
        return [text or "" for text in self.values(name, rows)], np.arange(len(rows))

    def texts(self, name: str, rows: np.ndarray) -> list[Text]:
        """Analysing is slow, so a large catalog's later texts wait until a request has them."""
        if name not in self._texts:
            first_rows = np.arange(min(len(self.table), MAX_TEXTS_AT_LOAD))
            self._texts[name] = self._analysed(name, first_rows)
        known = self._texts[name]
        wanted = rows.tolist()
        if new_rows := [row for row in wanted if row not in known]:
            known.update(self._analysed(name, np.array(new_rows)))
        return [known[row] for row in wanted]

    def chunks(self, names: Sequence[str]) -> Iterator[Batch]:
        """All rows and row -1, a few at a time, which bounds memory and lets other threads run."""
        size = len(self.table)
        for start in range(0, size + 1, CHUNK_ROWS):
            rows = np.arange(start, min(start + CHUNK_ROWS, size + 1))
            rows[rows == size] = -1
            yield Batch({name: self.take(name, rows) for name in names}, len(rows))

    def carried_forward(self) -> "Catalog":
        """Forward-fills each id's attributes, for updates that list only what changed."""
        first, indices = is_run_start(self.row_keys), np.arange(len(self.table))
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

    @cached_property
    def _unlisted_since(self) -> np.ndarray:
        """Without files, the catalog does not say which items there are."""
        return np.append(self.times(DROPPED)[:-1], 0.0 if len(self.listed) else -np.inf)

    def _items_of(self, batch: Batch) -> tuple["Items", np.ndarray | slice]:
        """And each row's place among them."""
        ids = batch.levels([self.key])
        if not self.dated or batch.times is None:
            return self.at(ids.keys, np.inf), ids.codes
        return self.at(ids.keys[ids.codes], batch.times), slice(None)

    def _analysed(self, name: str, rows: np.ndarray) -> dict[int, Text]:
        terms = Batch({name: self.take(name, rows)}, len(rows)).terms(name)
        return dict(zip(rows.tolist(), terms.per_row(), strict=True))


class Items(NamedTuple):
    """Some ids, as a catalog has them at a time."""

    catalog: Catalog
    rows: np.ndarray
    changed: dict[int, Change]
    """By the id's place."""

    @property
    def is_absent(self) -> np.ndarray:
        """Per id, whether it has neither a row nor a change."""
        is_absent = self.rows < 0
        if self.changed:
            is_absent[list(self.changed)] = False
        return is_absent

    def values(self, name: str, given: list[Any] | None = None) -> list[Any]:
        """Of a column, by its canonical name. `given` are the request's own, or None for none."""
        listed: list[Any] = [None] * len(self.rows)
        if spelling := self.catalog.spellings.get(name):
            listed = self.catalog.values(spelling, self.rows)
        for place, change in self.changed.items():
            listed[place] = change.values.get(name, listed[place])
        if given is None:
            return listed
        return [ours if own is None else own for own, ours in zip(given, listed, strict=True)]

    def changed_columns(self, names: Iterable[str]) -> dict[str, list[Any]]:
        """Those of the columns that have changes, with None where the row holds."""
        present = set().union(*(change.values for change in self.changed.values()))
        columns = {}
        for name in names if present else ():
            if (field := canonical(name)) in present:
                columns[name] = values = [None] * len(self.rows)
                for place, change in self.changed.items():
                    values[place] = change.values.get(field)
        return columns


class _NewerChanges:
    """A change holds until files are made after it, which have both its item and its column."""

    def __init__(
        self, catalog: Catalog, changes: Changes, made: float | None, schema: Schema | None
    ):
        self.changes = changes
        self._catalog = catalog
        self._schema = schema
        self._typed = {canonical(name): name for name in schema.kinds} if schema else {}
        self._resolved: dict[int, tuple[Fields, Change | None]] = {}
        table = catalog.table
        self._file_columns = set(map(canonical, catalog.file_columns))
        self._made = catalog.change_times if made is None else np.broadcast_to(made, len(table))
        if EXPORTED in table.column_names:
            self._made = catalog.times(EXPORTED)

    def of(self, keys: np.ndarray) -> dict[int, Change]:
        """By the key's place."""
        items = self.changes.items
        changed = {}
        for place, key in enumerate(keys.tolist()) if items else ():
            if fields := items.get(key):
                resolved_for, change = self._resolved.get(key, (None, None))
                if resolved_for is not fields:
                    change = self._resolve(key, fields)
                    if len(self._resolved) >= _MAX_RESOLVED:
                        self._resolved.clear()
                    self._resolved[key] = fields, change
                if change:
                    changed[place] = change
        return changed

    def _resolve(self, key: int, fields: Fields) -> Change | None:
        catalog = self._catalog
        rows = catalog.newest_rows(np.array([key], np.uint64))
        has_row = rows[0] >= 0
        made = self._made[rows[0]] if has_row else -np.inf
        values = {
            name: field.value
            for name, field in fields.items()
            if name not in (REMOVED, LISTED)
            and (field.arrival > made or name not in self._file_columns)
            and self._is_readable(name, field.value)
        }
        if has_row and None in values.values():
            row = {canonical(n): catalog.take(n, rows)[0].as_py() for n in catalog.attributes}
            return Change(row | values, replaces_row=True)
        return Change(values) if values or not has_row else None

    def _is_readable(self, name: str, value: Any) -> bool:
        """A change may have come before this version, and must not fail its requests."""
        if not self._schema or name not in self._typed:
            return True
        return not unreadable_places([value], self._typed[name], self._schema)


def filled(own: pa.Array | None, listed: pa.Array) -> pa.Array:
    """A column's own values, and the catalog's where it has none."""
    if own is None:
        return listed
    if is_list(own.type):  # its members may be dictionary-encoded
        own = own.cast(listed.type)
    return pc.coalesce(decoded(own), decoded(listed))


def _as_levels(values: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values, and each row's place among them. None unless they are few.

    Both end with a missing value, for row -1.
    """
    if pa.types.is_nested(values.type):
        return None
    levels = decoded(values).dictionary_encode()
    if len(levels.dictionary) > _MAX_LEVELS:
        return None
    distinct = np.array([*levels.dictionary.to_pylist(), None], object)
    return distinct, np.append(levels.indices.fill_null(-1).to_numpy(), np.int32(-1))


def _shared(values: pa.Array) -> pa.Array:
    """Long text is dictionary-encoded, so that the rows of one item share a single copy."""
    is_long = is_text(values.type) and values.nbytes > _LONG_TEXT_BYTES * len(values)
    return values.dictionary_encode() if is_long else values


def catalog_path(labelled: Path, subject: str) -> Path:
    """Where the `label` stage keeps the catalog of the items or of the users."""
    return labelled / f"_{subject}.parquet"
