"""Who a search or an event is from. A session that logs in is one visitor with that user."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clickrank.config import Columns
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.scalars import id_texts
from clickrank.util.names import canonical

USUAL_NAMES = {"user": "user_id", "session": "session_id", "time": "timestamp"}
"""These work whatever the log's columns are called, and before there is a model."""


class Visitor(NamedTuple):
    user: str | None = None
    session: str | None = None

    @classmethod
    def of(cls, query: Mapping[str, Any], columns: Columns) -> "Visitor":
        """Of a request."""
        return cls(*id_texts(role_values(query, columns, "user", "session")))

    def __bool__(self) -> bool:
        return bool(self.user or self.session)

    def within(self, search: "Visitor") -> "Visitor":
        """An event takes the ids that it lacks from its search."""
        return Visitor(self.user or search.user, self.session or search.session)


def role_values(query: Mapping[str, Any], columns: Columns, *roles: str) -> list[Any]:
    """A request's user, session or time, as they were sent."""
    pairs = flatten(dict(query)).items()
    fields = {canonical(name): value for name, value in pairs if value not in (None, "")}
    return [
        fields.get(canonical(getattr(columns, role) or ""), fields.get(USUAL_NAMES[role]))
        for role in roles
    ]


class Logins:
    """Each session's first user. Searches and events may be noted in any order."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[float, str]] = {}

    def note(self, visitor: Visitor, time: float) -> None:
        user, session = visitor
        if not user or not session:
            return
        if session not in self._first or time < self._first[session][0]:
            self._first[session] = time, user

    def person(self, visitor: Visitor) -> Visitor:
        """Equal for all that one person did: their user alone, or else their session alone."""
        if visitor.user:
            return Visitor(visitor.user)
        if visitor.session and (login := self._first.get(visitor.session)):
            return Visitor(login[1])
        return Visitor(None, visitor.session)


def users_after_login(rows: pd.DataFrame, seen: pd.DataFrame) -> np.ndarray:
    """`Logins` for columns: each row's user, or else the first that its session was `seen` with.

    Both have the keys `user` and `session`, with 0 for none. `seen` also has a `time`.
    """
    logins = seen[(seen["user"] != 0) & (seen["session"] != 0)]
    logins = logins.sort_values("time", kind="stable").drop_duplicates("session")
    first_users = logins.set_index("session")["user"].reindex(rows["session"], fill_value=0)
    return np.where(rows["user"] != 0, rows["user"], first_users.to_numpy(np.uint64))
