"""Rules over rows of many queries, as `Ranker` and files have them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.data.cells import Cells
from clickrank.io.values.conversion import convert
from clickrank.model.bundle import Bundle
from clickrank.serving.item_table import ItemTable
from clickrank.serving.rules.effects import RuleSet
from clickrank.serving.rules.placing import scores_by_rules
from clickrank.serving.rules.syntax import ID, Rule
from clickrank.util.names import canonical
from encoders.columns.batch import Batch


def columns_read(rules: Sequence[Rule]) -> set[str]:
    """Their canonical names."""
    names = (name for rule in rules for name in (*rule.items, *rule.when, rule.by) if name)
    return set(map(canonical, names))


def with_rules(
    score: Callable[[np.ndarray], np.ndarray],
    rules: RuleSet,
    bundle: Bundle,
    table: ItemTable | None,
    columns: Mapping[str, pa.Array],
    cells: Cells,
) -> np.ndarray:
    """`score` takes a mask of the rows that are not hidden, since those must not sway the others.

    `columns` are the rows' own, by canonical name. They come before the catalog's.
    """
    groups = cells.groups
    times = cells.times
    item = canonical(bundle.columns.item)
    ids = convert(
        columns.get(item, pa.nulls(cells.n_rows)), "category", bundle.schema.dialect, None
    )
    listed = np.full(cells.n_rows, -1)
    if table:
        listed = table.catalog.rows_of(Batch({item: ids}, len(ids)).row_keys([item]), times)

    @cache
    def own(name: str) -> list[Any] | None:
        values = ids if name == ID else columns.get(name)
        return None if values is None else values.to_pylist()

    def column(rows: np.ndarray, name: str) -> list[Any]:
        found = table.values(name, listed[rows]) if table else [None] * len(rows)
        if (values := own(name)) is None:
            return found
        return [
            f if values[r] is None else values[r] for r, f in zip(rows.tolist(), found, strict=True)
        ]

    of_queries = {canonical(name) for rule in rules.rules for name in rule.when} & set(columns)
    is_visible = np.zeros(cells.n_rows, bool)
    lists = []
    order = groups.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        query = {name: (own(name) or [])[rows[0]] for name in of_queries}
        effects = rules.effects(query, times[rows[0]], partial(column, rows), len(rows))
        is_visible[rows[visible := effects.visible]] = True
        if not (effects := effects.take(visible)).is_empty:
            lists.append((rows[visible], effects))
    scores = np.full(cells.n_rows, -np.inf)
    if is_visible.any():
        scores[is_visible] = score(is_visible)
    for rows, effects in lists:
        scores[rows] = scores_by_rules(scores[rows], effects)
    return scores
