"""Reshaping logs to one row per event: filtering rows, and exploding per-search lists."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Columns, Dialect
from clickrank.io.context import ReadContext, Rejection, as_json
from clickrank.io.fields import LINE
from clickrank.io.values.conversion import clean_text, convert, per_level
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from clickrank.util.names import canonical, suggestion
from encoders.columns.arrays import decoded, is_list, is_text, list_lengths, to_arrow, to_text
from encoders.columns.levels import ranges

FILTERED = "rows left out by the filter on"
UNSHOWN_CHOICE = "searches whose {!r} is none of their items"


def is_wanted(column: pa.Array, values: Sequence[object]) -> pa.Array:
    if pa.types.is_nested(column.type):
        raise ClickrankError("data.filter takes columns of single values, not lists.")
    kept = {canonical(str(value)) for value in values}
    levels = to_text(column).fill_null("").dictionary_encode()
    keep = [canonical(text) in kept for text in levels.dictionary.to_pylist()]
    return pa.array(keep, pa.bool_()).take(levels.indices)


def filtered(
    table: pa.Table, wanted: Mapping[str, Sequence[object]], context: ReadContext
) -> pa.Table:
    url = context.source.name
    for name, values in wanted.items():
        keep = is_wanted(_column(table, name, "data.filter", url), values)
        context.counts[f"{FILTERED} {name!r}"] += keep.false_count
        table = table.filter(keep)
    return table


def outside_searches(table: pa.Table, columns: Columns, or_whole: bool = False) -> np.ndarray:
    """Which rows of a log are events of their own: they have no search id, or list no items.

    With `or_whole`, all rows are if the table lacks that column, as a file of orders does.
    """
    if columns.parallel:
        names = [columns.item]
    else:  # without an event's name, a row that lacks its search is only damaged
        names = [
            name for name in columns.search if columns.event and name in columns.never_features
        ]
    if or_whole and names and not set(names) & set(table.column_names):
        return np.ones(len(table), bool)
    outside = np.full(len(table), bool(names) and set(names) <= set(table.column_names))
    for name in names if outside.any() else ():
        values = decoded(to_arrow(table[name]))
        if is_list(values.type):
            outside &= list_lengths(values) == 0
        else:
            values = per_level(values, clean_text) if is_text(values.type) else values
            outside &= values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return outside


def one_row_per_item(table: pa.Table, columns: Columns, context: ReadContext) -> pa.Table:
    """Each search's parallel lists as rows, with a position, and the chosen items as flags."""
    url, logged = context.source.name, [name for name in table.column_names if name != LINE]
    lists = {
        name: convert(_column(table, name, "columns.parallel", url), "list", Dialect(), separator)
        for name, separator in columns.parallel.items()
    }
    sizes = list_lengths(lists[columns.item])
    uneven = np.any([(n := list_lengths(v)) != np.where(n, sizes, 0) for v in lists.values()], 0)
    for row in table.filter(uneven).to_pylist():
        context.rejections.append(
            Rejection(url, row.pop(LINE), "its parallel lists differ in length", as_json(row))
        )
    context.counts["rows that show no items skipped"] += int(((sizes == 0) & ~uneven).sum())
    if len(columns.search) == 1 and columns.search[0] not in logged:
        keys = row_keys({name: to_arrow(table[name]) for name in logged}, logged)
        table = table.append_column(columns.search[0], pa.array(keys).cast(pa.string()))
    sizes = np.where(uneven, 0, sizes)
    search, index = np.repeat(np.arange(len(table)), sizes), ranges(np.zeros_like(sizes), sizes)
    rows = pa.table(
        {
            name: _members_at(lists[name], search, index)
            if name in lists
            else table[name].take(search)
            for name in table.column_names
        }
    )
    if columns.label_suffix and columns.label:
        if columns.label in logged:
            raise ClickrankError(
                f"{url} has a column {columns.label!r}, but columns.label_suffix makes the label. "
                "Set columns.label to a new name."
            )
        ids, labels = split_labels(to_arrow(rows[columns.item]), columns.label_suffix)
        rows = rows.set_column(rows.column_names.index(columns.item), columns.item, ids)
        rows = rows.append_column(columns.label, labels)
    for name in columns.chosen:
        chosen = _column(table, name, "columns.chosen", url)
        chosen = convert(chosen, "list", Dialect(), columns.parallel[columns.item])
        flags = _is_among(to_arrow(rows[columns.item]), search, chosen)
        missed = (list_lengths(chosen) > 0) & (sizes > 0)
        missed[search[flags]] = False
        context.notes[UNSHOWN_CHOICE.format(name)] += int(missed.sum())
        rows = rows.set_column(rows.column_names.index(name), name, pa.array(flags))
    if columns.position and columns.position not in logged:
        rows = rows.append_column(columns.position, pa.array(index + 1))
    return rows


def _members_at(lists: pa.Array, rows: np.ndarray, indices: np.ndarray) -> pa.Array:
    """An absent list gives missing values."""
    lengths = list_lengths(lists)
    starts = lengths.cumsum() - lengths
    return lists.flatten().take(pa.array(starts[rows] + indices, mask=indices >= lengths[rows]))


def _is_among(items: pa.Array, search: np.ndarray, chosen: pa.Array) -> np.ndarray:
    shown = {"search": pa.array(search), "item": items}
    wanted = {"search": pc.list_parent_indices(chosen), "item": chosen.flatten()}
    return np.isin(row_keys(shown, list(shown)), row_keys(wanted, list(wanted)))


def _column(table: pa.Table, name: str, key: str, url: str) -> pa.Array:
    if name not in table.column_names:
        known = [column for column in table.column_names if column != LINE]
        raise ClickrankError(f"{url} has no column {name!r} ({key}). {suggestion(name, known)}")
    return to_arrow(table[name])


def split_labels(items: pa.Array, mark: str) -> tuple[pa.Array, pa.Array]:
    """The ids and their labels, as text. An id without a label stays whole."""
    parts = pc.extract_regex(items, rf"(?s)^(?P<id>.+){re.escape(mark)}(?P<label>\d{{1,2}})$")
    ids, labels = parts.flatten()
    return pc.coalesce(ids, items), labels
