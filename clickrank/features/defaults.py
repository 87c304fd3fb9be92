"""The encoding that a column gets when the config says nothing about it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from clickrank.config import Columns
from clickrank.features.profile import Profile

FEW_LEVELS = 32
MAX_INDICATORS = 10_000
MAX_CROSSED_ITEM_COLUMNS = 6
MAX_CROSSED_QUERY_COLUMNS = 2
NEARLY_UNIQUE = 0.95


class Proposal(NamedTuple):
    encoder: str
    columns: list[str]
    options: dict[str, Any] = {}  # noqa: RUF012


def default_plan(profiles: Sequence[Profile], roles: Columns) -> list[Proposal]:
    useful = [p for p in profiles if not is_serial_number(p, roles)]
    own = [proposal for column in useful for proposal in _own(column, roles)]
    return [*own, *_crosses(useful, roles)]


def is_serial_number(column: Profile, roles: Columns) -> bool:
    """Values that never repeat, such as an event's id, have nothing to teach."""
    named = column.name in (roles.item, roles.user, *roles.query)
    return not named and column.levels > FEW_LEVELS and column.uniqueness > NEARLY_UNIQUE


def _own(column: Profile, roles: Columns) -> Iterator[Proposal]:
    name = [column.name]
    if column.kind == "number":
        yield Proposal("number", name)
    elif column.kind == "list":
        yield Proposal("one_hot", name, {"max_levels": MAX_INDICATORS})
    elif column.kind == "category" and column.name != roles.user:
        if column.levels <= FEW_LEVELS:
            yield Proposal("one_hot", name, {"max_levels": MAX_INDICATORS})
        else:
            yield Proposal("frequency", name)
    if _describes_items(column):
        yield Proposal("target", name)


def _crosses(profiles: Sequence[Profile], roles: Columns) -> Iterator[Proposal]:
    """A query's own columns change no order by themselves. What they say about an item does."""
    of_items = sorted(
        filter(_describes_items, profiles), key=lambda p: (p.name != roles.item, p.levels)
    )
    of_queries = [p for p in profiles if p.kind in ("category", "list") and not p.varies]
    user = [p for p in of_queries if p.name == roles.user]
    others = [p for p in of_queries if p.name != roles.user and p.levels > 1]
    others.sort(key=lambda p: (p.name not in roles.query, -p.levels))
    for context in [*user, *others[:MAX_CROSSED_QUERY_COLUMNS]]:
        for attribute in of_items[:MAX_CROSSED_ITEM_COLUMNS]:
            yield Proposal("target", [context.name, attribute.name])


def _describes_items(column: Profile) -> bool:
    return column.kind in ("category", "list") and column.varies and column.words < 2.5
