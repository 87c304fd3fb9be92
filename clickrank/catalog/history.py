"""A catalog's past: the changes that the service has logged, and the items of earlier files."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.catalog.catalog import DROPPED, EXPORTED, FILE_COLUMNS, RETURNED, Catalog
from clickrank.io.fields import ARRIVAL, CHANGED, EMPTIED, EVERYTHING
from clickrank.io.output import as_cells
from clickrank.io.values.times import MOMENT
from clickrank.util.groups import is_run_start, row_keys
from encoders.columns.arrays import decoded, to_arrow, to_seconds

_BASE, _BEFORE, _CHANGE = range(3)
"""Of rows at one time, the later kind holds."""


def with_changes(base: Catalog | None, made: float | None, changes: pa.Table) -> Catalog | None:
    """`made` is when the files were, if their rows have no times. The id is the first column.

    A change holds until the next one, or until files that were made after it arrived.
    """
    key = changes.column_names[0]
    # A deleted item keeps its values. The store knows which are deleted.
    is_kept = [names != [EVERYTHING] for names in changes[EMPTIED].to_pylist()]
    if not (changes := changes.filter(is_kept)):
        return base
    changes = changes.take(changes[ARRIVAL].to_numpy().argsort(kind="stable"))
    is_change = changes[EMPTIED].is_valid().to_numpy()
    # Of the values before, the first that were logged are the oldest, and so must come last.
    tables = [changes.filter(~is_change)[::-1], changes.filter(is_change)]
    kinds = [_BEFORE, _CHANGE]
    if base and base.dated:  # it says itself what was there before
        tables, kinds = [base.table, tables[1]], [_BASE, _CHANGE]
    elif base:
        tables += [base.table, _again_when_made(base, made, changes)]
        kinds += [_BASE, _BASE]
    rows = concatenated(tables)
    kind = np.repeat(kinds, list(map(len, tables)))
    keys = row_keys({key: to_arrow(rows[key])}, [key])
    times = np.nan_to_num(to_seconds(to_arrow(rows[CHANGED])), nan=-np.inf)
    order = np.lexsort((kind, times, keys))
    rows = rows.take(order)

    emptied = to_arrow(rows[EMPTIED])
    emptied_rows = pc.list_parent_indices(emptied).to_numpy()
    emptied_names = emptied.flatten().to_numpy(zero_copy_only=False)
    is_first = is_run_start(keys[order])
    columns = {key: rows[key], CHANGED: rows[CHANGED]}
    for name in rows.column_names:
        if name in (key, CHANGED, ARRIVAL, EMPTIED):
            continue
        values = to_arrow(rows[name])
        is_set = is_first | values.is_valid().to_numpy(zero_copy_only=False)
        if base and name in base.attributes:
            is_set |= kind[order] == _BASE
        is_set[emptied_rows[emptied_names == name]] = True
        columns[name] = values.take(_last_set(is_set))

    # The log expires, so the service must still know which changes the files have replaced.
    is_base = kind[order] == _BASE
    exported = np.where(is_base, times[order].clip(0) if made is None else made, -np.inf)
    field = _exported_field(base.attributes if base else [])
    return Catalog(
        pa.table(columns).append_column(field, [exported[_last_set(is_first | is_base)]])
    )


def succeeding(before: Catalog | None, new: Catalog, made: float | None, seen: float) -> Catalog:
    """The new catalog, with the last rows of the items that the one before had and it lacks.

    `made` is as in `with_changes`. `seen` is when training read the files. `before` is an earlier
    result.
    """
    exported = new.times(EXPORTED)[:-1]
    if EXPORTED not in new.table.column_names:
        exported = new.change_times.clip(0) if made is None else np.full(len(new.table), made)
    table = new.table.drop_columns({EXPORTED} & set(new.table.column_names))
    before = before or Catalog.empty(new.key)
    # Files whose content was seen before keep the time that they had then.
    if not made or made <= max(before.times(DROPPED).max(), before.times(EXPORTED).max()):
        made = seen

    dropped, returned = before.times(DROPPED), before.times(RETURNED)
    is_gone = before.times(EXPORTED)[before.latest] > -np.inf
    is_gone &= ~np.isin(before.ids, new.row_keys[new.listed])
    gone = before.latest[is_gone]
    kept = np.flatnonzero(~np.isin(new.row_keys, before.row_keys[gone]))
    earlier = before.newest_rows(new.row_keys[kept])

    last_rows = before.table.take(gone)
    columns = {new.key: last_rows[before.key]}
    for plain in new.spellings.keys() & before.spellings.keys():
        values = decoded(to_arrow(last_rows[before.spellings[plain]]))
        with suppress(pa.ArrowException):  # it is of another kind now
            name = new.spellings[plain]
            columns[name] = values.cast(decoded(to_arrow(table[name][:0])).type)
    times = {
        _exported_field(new.file_columns): (exported[kept], before.times(EXPORTED)[gone]),
        DROPPED: (np.full(len(kept), -np.inf), np.where(dropped[gone] > 0, dropped[gone], made)),
        RETURNED: (np.where(dropped[earlier] > 0, made, returned[earlier]), returned[gone]),
    }
    table = concatenated([table.take(kept), pa.table(columns)])
    for field, parts in times.items():
        table = table.append_column(field, [np.concatenate(parts)])
    return Catalog(table)


def _exported_field(file_columns: list[str]) -> pa.Field:
    return pa.field(EXPORTED, pa.float64(), metadata={FILE_COLUMNS: json.dumps(file_columns)})


def _last_set(is_set: np.ndarray) -> np.ndarray:
    """For each row, the last one up to it that is set."""
    return np.maximum.accumulate(np.arange(len(is_set)) * is_set)


def concatenated(tables: list[pa.Table]) -> pa.Table:
    """An ignored column may be a list in one table and a text in another. Then it is text."""
    types: dict[str, set[pa.DataType]] = {}
    for table in tables:
        for name in table.column_names:
            types.setdefault(name, set()).add(decoded(to_arrow(table[name][:0])).type)
    mixed = {name for name, own in types.items() if len(own - {pa.null()}) > 1}
    plain = [
        {n: (as_cells if n in mixed else decoded)(to_arrow(t[n])) for n in t.column_names}
        for t in tables
    ]
    return pa.concat_tables(map(pa.table, plain), promote_options="default")


def _again_when_made(base: Catalog, made: float | None, changes: pa.Table) -> pa.Table:
    """The rows of the items that were changed before the files were made."""
    earlier = changes.filter(changes[ARRIVAL].to_numpy() < (made or -np.inf))
    keys = row_keys({base.key: to_arrow(earlier[base.key])}, [base.key])
    rows = base.table.filter(np.isin(base.row_keys, keys))
    times = np.full(len(rows), round((made or 0) * 1e6), np.int64)
    return rows.append_column(CHANGED, pa.array(times, MOMENT))
