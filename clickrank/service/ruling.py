"""What the rules do to one request."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from clickrank.config import Columns
from clickrank.service.catalog.overlay import Overlay, with_changes
from clickrank.service.search import Search
from clickrank.serving.rules.effects import Effects, RuleSet
from clickrank.serving.rules.syntax import ID
from clickrank.util.names import canonical


def effects_of(
    rules: RuleSet, search: Search, overlay: Overlay, roles: Sequence[Columns]
) -> Effects:
    """An item's own value comes first, then its latest change, then the catalog's."""
    size = len(search.ids)
    if not rules.rules:
        return Effects.none(size)
    time = search.seconds(roles)
    own = {canonical(name): values for name, values in search.values.items()}

    @cache
    def listed() -> Any:
        changed = overlay.changed(search.keys)
        rows = overlay.rows(search.keys, time)
        rows[[row for row, item in changed.items() if item.replaces_row]] = -1
        return changed, rows

    @cache
    def column(name: str) -> Sequence[Any]:
        if name == ID:
            return search.ids
        changed, rows = listed()
        values = overlay.table.values(name, rows) if overlay.table else [None] * size
        if (given := with_changes(own, changed, [name], size).get(name)) is None:
            return values
        return [value if mine is None else mine for mine, value in zip(given, values, strict=True)]

    return rules.effects(search.fields, time, column, size)


def hidden_ids(search: Search, effects: Effects) -> dict[str, list[Any]]:
    """By the rule's name."""
    found: dict[str, list[Any]] = {}
    for id, effect in zip(search.ids, effects.rows, strict=True):
        if effect.hidden_by:
            found.setdefault(effect.hidden_by, []).append(id)
    return found
