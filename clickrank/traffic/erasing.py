"""Finding one user in raw records, without a model."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.conversion import as_id
from clickrank.traffic.records import ALIASES, RECORD, Answer
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from encoders.columns.arrays import to_arrow
from encoders.columns.hashing import hash_text


@dataclass
class Eraser:
    """Give it the records in order: a click that names only its search goes with that search."""

    user_id: str | int
    column: str
    search_column: str | None
    _searches: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if not (users := _ids([self.user_id])):
            raise ClickrankError(f"{self.user_id!r} is not a user id.")
        self._users, self._mentions = users, _any_of(users)
        self.key = int(hash_text(to_arrow(list(users)))[0])

    def without_user(self, data: bytes) -> bytes:
        """The record without the user's rows; empty if none is left."""
        if not self._mentions.search(data):
            return data
        try:
            record = RECORD.validate_json(data)
        except ValidationError:
            return data
        if isinstance(record, Answer):
            listed = [v for own in _values(record.values, self.column) for v in own]
            if not _ids(_values(record.query, self.column) + listed) & self._users:
                return data
            self._add_searches(_ids([record.search_id]))
            return b""
        kept = [event for event in record.events if not self._is_theirs(event)]
        if len(kept) == len(record.events):
            return data
        return RECORD.dump_json(record.model_copy(update={"events": kept})) if kept else b""

    def _is_theirs(self, event: dict[str, Any]) -> bool:
        if not self._mentions.search(to_json(event)):
            return False
        users = _ids(_values(event, self.column))
        searches = _ids(_values(event, *ALIASES["search"], self.search_column))
        if users & self._users:
            self._add_searches(searches)
            return True
        return not users and bool(searches & self._searches)

    def _add_searches(self, searches: set[str]) -> None:
        if searches - self._searches:
            self._searches |= searches
            self._mentions = _any_of(self._users | self._searches)


def _values(row: dict[str, Any], *columns: str | None) -> list[Any]:
    names = {canonical(column) for column in columns if column}
    return [value for name, value in flatten(row).items() if canonical(name) in names]


def _ids(values: list[Any]) -> set[str]:
    return set(filter(None, map(as_id, values)))


def _any_of(ids: set[str]) -> re.Pattern[bytes]:
    """Matches every JSON text with one of the ids, which spares parsing the others."""
    return re.compile(b"|".join(re.escape(to_json(id)[1:-1]) for id in ids))
