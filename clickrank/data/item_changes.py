"""The catalog's files and the changes that the service has logged, as one catalog with times."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.data.catalog import Catalog
from clickrank.io.fields import ARRIVAL, CHANGED, EMPTIED, EVERYTHING
from clickrank.io.values.times import MOMENT
from clickrank.io.writing import as_cells
from clickrank.util.groups import is_run_start, row_keys
from encoders.columns.arrays import decoded, to_arrow, to_seconds

_BASE, _BEFORE, _CHANGE = range(3)
"""Of rows at one time, the later kind holds."""


def with_changes(base: Catalog | None, made: float | None, changes: pa.Table) -> Catalog:
    """`made` is when the files were, if their rows have no times. The id is the first column.

    A change holds until the next one, or until files that were made after it arrived.
    """
    key = changes.column_names[0]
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
        is_set[emptied_rows[(emptied_names == name) | (emptied_names == EVERYTHING)]] = True
        columns[name] = values.take(np.maximum.accumulate(np.arange(len(rows)) * is_set))
    return Catalog(pa.table(columns))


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
