"""Reshaping a log to one row per event: filtering rows, and exploding the lists in them."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from clickrank.config import Columns
from clickrank.io.context import ReadContext, Rejection, as_json
from clickrank.io.fields import GRADE, LINE
from clickrank.io.formats.json_lines import as_columns, flatten
from clickrank.io.formats.tables import without_structs
from clickrank.io.values.conversion import as_lists, clean_text, per_level
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from clickrank.util.names import canonical, match_names, suggestion
from encoders.columns.arrays import decoded, is_list, is_text, list_lengths, to_arrow, to_text
from encoders.columns.levels import ranges

FILTERED = "rows left out by the filter on"
UNSHOWN_CHOICE = "searches whose {!r} is none of their items"
Members = tuple[np.ndarray, dict[str, pa.Array]]
"""How many each row has, and their fields as columns."""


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
        keep = is_wanted(require_column(table, name, "data.filter", url), values)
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
        name: as_lists(require_column(table, name, "columns.parallel", url), separator)
        for name, separator in columns.parallel.items()
    }
    sizes = list_lengths(lists[columns.item])
    uneven = np.any([(n := list_lengths(v)) != np.where(n, sizes, 0) for v in lists.values()], 0)
    for row in table.filter(uneven).to_pylist():
        reason = "its parallel lists differ in length"
        context.rejections.append(Rejection(url, row.pop(LINE), reason, as_json(row)))
    context.counts["rows that show no items skipped"] += int(((sizes == 0) & ~uneven).sum())
    if len(columns.search) == 1 and columns.search[0] not in logged:
        keys = row_keys({name: to_arrow(table[name]) for name in logged}, logged)
        table = table.append_column(columns.search[0], pa.array(keys).cast(pa.string()))
    sizes = np.where(uneven, 0, sizes)
    search, index = np.repeat(np.arange(len(table)), sizes), ranges(np.zeros_like(sizes), sizes)
    rows = table.drop_columns(list(lists)).take(search)
    for name, members in lists.items():
        rows = rows.append_column(name, _members_at(members, search, index))
    rows = rows.select(table.column_names)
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
        chosen = require_column(table, name, "columns.chosen", url)
        chosen = as_lists(chosen, columns.parallel[columns.item])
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


def require_column(table: pa.Table, name: str, key: str, url: str) -> pa.Array:
    if name not in table.column_names:
        known = [column for column in table.column_names if column != LINE]
        raise ClickrankError(f"{url} has no column {name!r} ({key}). {suggestion(name, known)}")
    return to_arrow(table[name])


def split_labels(items: pa.Array, mark: str) -> tuple[pa.Array, pa.Array]:
    """The ids and their labels, as text. An id without a label stays whole."""
    parts = pc.extract_regex(items, rf"(?s)^(?P<id>.+){re.escape(mark)}(?P<label>\d{{1,2}})$")
    ids, labels = parts.flatten()
    return pc.coalesce(ids, items), labels


def unnested(table: pa.Table, columns: Columns, context: ReadContext) -> pa.Table:
    """A row for each member of the list that has the items. Rows without that list stay.

    A member without an event's name is an impression, at its place in the list.
    """
    names = match_names(table.column_names, [*columns.named, *columns.ignore, columns.shown or ""])
    table = table.rename_columns(names)
    if columns.shown in names:
        ids = as_lists(to_arrow(table[columns.shown]), "|")
        lists = iter([(str(columns.shown), (list_lengths(ids), {columns.item: ids.flatten()}))])
    else:
        lists = lists_of_objects(table.drop_columns([n for n in columns.ignore if n in names]))
    for name, (sizes, fields) in lists:
        keys = [f"{name}.{key}" if f"{name}.{key}" in columns.named else key for key in fields]
        fields = dict(zip(match_names(keys, columns.named), fields.values(), strict=True))
        if columns.item in fields:
            return _rows(table, name, (sizes, fields), columns, context)
    return table


def lists_of_objects(table: pa.Table) -> Iterator[tuple[str, Members]]:
    for name in table.column_names:
        kind = table[name].type
        if is_list(kind) and pa.types.is_struct(kind.value_type):
            lists = to_arrow(table[name])
            members = without_structs(pa.Table.from_struct_array(lists.flatten()))
            fields = {key: to_arrow(members[key]) for key in members.column_names}
            yield name, (list_lengths(lists), fields)
        elif _holds_json(table[name][:100]):
            yield name, _from_json(name, to_arrow(table[name]))


def exploded(table: pa.Table, name: str, members: Members, position: str | None) -> pa.Table:
    """A member's key value comes before its row's."""
    sizes, fields = members
    counts = np.maximum(sizes, 1)
    rows = table.drop_columns(name).take(np.arange(len(table)).repeat(counts))
    is_member = (sizes > 0).repeat(counts)
    places = pa.array(is_member.cumsum() - 1, mask=~is_member)
    if position and position not in fields:
        fields = fields | {position: pa.array(ranges(np.ones_like(sizes), sizes))}
    columns = {key: to_arrow(rows[key]) for key in rows.column_names if key != LINE}
    for key, values in fields.items():
        values = values.take(places)
        if key in columns and columns[key].null_count < len(rows):
            both = values, decoded(columns[key])
            values = pc.coalesce(*(both if both[0].type == both[1].type else map(to_text, both)))
        columns[key] = values
    return pa.table(columns | {LINE: rows[LINE]})


def _rows(
    table: pa.Table, name: str, members: Members, columns: Columns, context: ReadContext
) -> pa.Table:
    sizes, fields = members
    if columns.item not in table.column_names:
        context.counts["rows that show no items skipped"] += int((sizes == 0).sum())
        table, sizes = table.filter(sizes > 0), sizes[sizes > 0]
    rows = exploded(table, name, (sizes, fields), columns.position)
    if not columns.event or columns.event in fields:
        return rows
    if columns.event not in rows.column_names:
        rows = rows.append_column(columns.event, pa.nulls(len(rows), pa.string()))
    is_shown = (sizes > 0).repeat(np.maximum(sizes, 1)) & rows[columns.event].is_null().to_numpy()
    return rows.append_column(GRADE, pa.array(np.zeros(len(rows)), mask=~is_shown))


def _holds_json(values: pa.ChunkedArray) -> bool:
    """As CSV files do, and JSON whose objects disagree on a field's type."""
    kind = values.type.value_type if is_list(values.type) else values.type
    if not is_text(kind.value_type if pa.types.is_dictionary(kind) else kind):
        return False
    first = next((cell for cell in values.to_pylist() if cell and cell != "[]"), "")
    if isinstance(first, list):
        return str(first[0]).startswith("{")
    return first.startswith(('[{"', "[ {"))


def _from_json(name: str, values: pa.Array) -> Members:
    try:
        lists = [v if isinstance(v, list) else from_json(v or "[]") for v in values.to_pylist()]
        members = [flatten(from_json(m) if isinstance(m, str) else m) for v in lists for m in v]
    except (ValueError, TypeError, AttributeError):
        raise ClickrankError(
            f"Not every value of the column {name!r} is a list of objects in JSON."
        ) from None
    return np.array(list(map(len, lists))), as_columns(members)
