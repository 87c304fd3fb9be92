"""Who a search or an event is from."""

from collections.abc import Mapping, Sequence
from typing import Any

from clickrank.config import Columns
from clickrank.io.values.conversion import as_id
from clickrank.util.names import canonical


def visitor_ids(fields: Mapping[str, Any], roles: Sequence[Columns]) -> list[str]:
    """The user's and then the session's, where there is one. The names are canonical."""
    found = []
    for role in ("user", "session"):
        names = [canonical(name) for own in roles if (name := getattr(own, role))]
        ids = (as_id(fields.get(name)) for name in [*names, f"{role}_id"])
        found += [f"{role} {id}" for id in filter(None, ids)][:1]
    return found


def canonical_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    return {canonical(name): value for name, value in row.items()}
