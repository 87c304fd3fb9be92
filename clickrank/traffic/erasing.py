"""Finding users in raw records, without a model."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.conversion import as_id
from clickrank.traffic.names import ALIASES
from clickrank.traffic.records import RECORD, Answer
from clickrank.traffic.rows import arrival
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from encoders.columns.hashing import hash_strings


class Eraser:
    """Give it the records in order: a click that names only its search goes with that search.

    `until` has, for the key of each user's id, the time up to which their records go.
    """

    def __init__(self, until: Mapping[int, float], column: str, search_column: str | None):
        self.until = until
        self._column = column
        self._search_column = search_column
        self._searches: set[str] = set()
        self._names: set[str] | None = None
        """Where the ids are known, those and the searches'. Other records need not be parsed."""
        self._mentions = re.compile(b"")

    @classmethod
    def of_user(cls, user_id: str | int, column: str, search_column: str | None) -> "Eraser":
        if not (id := as_id(user_id)):
            raise ClickrankError(f"{user_id!r} is not a user id.")
        eraser = cls({key_of(id): math.inf}, column, search_column)
        eraser._names = {id}
        eraser._mentions = _any_of({id})
        return eraser

    def without_user(self, data: bytes) -> bytes:
        """The record without the users' rows; empty if none is left."""
        if not self._mentions.search(data):
            return data
        try:
            record = RECORD.validate_json(data)
        except ValidationError:
            return data
        time = arrival(record)
        if isinstance(record, Answer):
            listed = [v for own in _values(record.values, self._column) for v in own]
            users = _ids(_values(record.query, self._column) + listed)
            return b"" if self._is_theirs(users, _ids([record.search_id]), time) else data
        kept = [event for event in record.events if not self._is_their_event(event, time)]
        if len(kept) == len(record.events):
            return data
        return RECORD.dump_json(record.model_copy(update={"events": kept})) if kept else b""

    def _is_their_event(self, event: dict[str, Any], time: float) -> bool:
        if not self._mentions.search(to_json(event)):
            return False
        users = _ids(_values(event, self._column))
        searches = _ids(_values(event, *ALIASES["search"], self._search_column))
        return self._is_theirs(users, searches, time) if users else bool(searches & self._searches)

    def _is_theirs(self, users: set[str], searches: set[str], time: float) -> bool:
        """If so, the searches are noted as theirs."""
        if not any(time <= self.until.get(key_of(user), -math.inf) for user in users):
            return False
        if searches - self._searches:
            self._searches |= searches
            if self._names:
                self._mentions = _any_of(self._names | self._searches)
        return True


@lru_cache(maxsize=100_000)
def key_of(id: str) -> int:
    return int(hash_strings([id])[0])


def _values(row: dict[str, Any], *columns: str | None) -> list[Any]:
    names = {canonical(column) for column in columns if column}
    return [value for name, value in flatten(row).items() if canonical(name) in names]


def _ids(values: list[Any]) -> set[str]:
    return set(filter(None, map(as_id, values)))


def _any_of(ids: set[str]) -> re.Pattern[bytes]:
    """Matches every JSON text with one of the ids."""
    return re.compile(b"|".join(re.escape(to_json(id)[1:-1]) for id in ids))
