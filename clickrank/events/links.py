"""Turning a visitor's events into searches. Training and the service both go through this.

No vendor has an id for one showing of a list, so a list starts a search, and a click belongs to
the latest list that showed its item.
"""

import hashlib
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clickrank.events.actions import CLICK, IMPRESSION, KINDS, SEARCH, Action
from encoders.columns.hashing import hash_strings

COLUMNS = (
    "search_id",
    "item_id",
    "event",
    "user_id",
    "session_id",
    "timestamp",
    "position",
    "search_term",
    "list",
)
ANSWER = "(answer)"
"""The name of a list that the service gave."""
MAX_VISITORS = 100_000
_REMEMBERED = 30  # of each visitor's lists and terms
_MINUTE = 60 * 10**6
_TERM_LIFE = 30 * _MINUTE
_LIST_LIFE = 24 * 60 * _MINUTE


class Shown(NamedTuple):
    search_id: str
    time: int
    name: str | None
    term: str | None
    positions: dict[str, int]


@dataclass(slots=True)
class _Visitor:
    user: str | None = None
    searches: deque[Action] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    lists: deque[Shown] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))


class Linker:
    """Takes each visitor's events in order of time. The least recent visitors are forgotten."""

    def __init__(self) -> None:
        self._visitors: OrderedDict[str, _Visitor] = OrderedDict()

    def note_list(self, visitors: Iterable[str], shown: Shown) -> None:
        """One that did not come through `rows`: an answer, or what another process was sent."""
        for name in visitors:
            lists = self._visitor(name).lists
            if shown not in lists:
                lists.append(shown)

    def forget(self, keys: Collection[int]) -> None:
        """The visitors whose id, or whose user's, has one of these keys."""
        pairs = [
            (name, id) for name, each in self._visitors.items() for id in (name, each.user) if id
        ]
        for (name, _), key in zip(
            pairs, hash_strings([id for _, id in pairs]).tolist(), strict=True
        ):
            if key in keys:
                self._visitors.pop(name, None)

    def link(self, actions: Sequence[Action]) -> Iterator[tuple[int, list[dict[str, Any]] | None]]:
        """All actions of some visitors, as in a file. Yields each one's index and its `rows`.

        A copy has None for its rows.
        """
        order = sorted(range(len(actions)), key=lambda index: _moment(actions[index]))
        # What a visitor did before logging in is theirs too.
        logins = (actions[index] for index in reversed(order) if actions[index].user)
        first_users = {action.visitor: action.user for action in logins}
        seen = set()
        for index in order:
            action = actions[index]
            if (identity := _identity(action)) in seen:
                yield index, None
                continue
            seen.add(identity)
            if user := first_users.pop(action.visitor, None):
                self._visitor(action.visitor or "").user = user
            yield index, self.rows(action)

    def rows(self, action: Action) -> list[dict[str, Any]]:
        """One for each of its items, with `COLUMNS`. The action must have a visitor."""
        visitor = self._visitor(action.visitor or "")
        visitor.user = action.user or visitor.user
        if action.term and action.kind in (SEARCH, IMPRESSION):
            visitor.searches.append(action._replace(products=[]))
        if action.kind == SEARCH:
            return []
        shown = self._start_list(visitor, action) if action.kind == IMPRESSION else None
        rows = []
        for product in action.products:
            if action.kind == CLICK:
                shown = self._latest_list(visitor, action, [product.id])
            values = (
                shown.search_id if shown else action.search_id,
                product.id,
                action.kind,
                visitor.user or action.device,
                action.session,
                action.time,
                shown.positions[product.id] if shown else None,
                shown.term if shown else None,
                shown.name if shown else None,
            )
            rows.append(dict(zip(COLUMNS, values, strict=True)))
        return rows

    def _start_list(self, visitor: _Visitor, action: Action) -> Shown:
        positions: dict[str, int] = {}
        for place, product in enumerate(action.products, 1):
            positions.setdefault(
                product.id, place if product.position is None else product.position
            )
        answer = self._latest_list(
            visitor, action._replace(list_name=None), list(positions), ANSWER
        )
        named = f"{action.visitor} {action.time} {action.sequence} {list(positions)}"
        own_id = hashlib.sha256(named.encode()).hexdigest()[:20]
        search_id = action.search_id or (answer.search_id if answer else own_id)
        shown = Shown(search_id, action.time, action.list_name, _term(visitor, action), positions)
        visitor.lists.append(shown)
        return shown

    def _latest_list(
        self, visitor: _Visitor, action: Action, items: Sequence[str], only: str | None = None
    ) -> Shown | None:
        """One with all the items. The list that the action names comes before a later one."""
        others = (self._visitors.get(name or "") for name in (action.session, action.user))
        found = [
            shown
            for own in (*filter(None, others), visitor)
            for shown in own.lists
            if items[0] in shown.positions
            and all(item in shown.positions for item in items)
            and -_MINUTE <= action.time - shown.time <= _LIST_LIFE
            and action.search_id in (None, shown.search_id)
            and only in (None, shown.name)
        ]
        # The shop's own event about an answer says more: its term, and its positions on the page.
        reported = {shown.search_id for shown in found if shown.name != ANSWER}
        found = [own for own in found if own.name != ANSWER or own.search_id not in reported]
        named = [shown for shown in found if action.list_name and shown.name == action.list_name]
        return max(reversed(named or found), key=lambda shown: shown.time, default=None)

    def _visitor(self, name: str) -> _Visitor:
        self._visitors[name] = found = self._visitors.pop(name, None) or _Visitor()
        if len(self._visitors) > MAX_VISITORS:
            self._visitors.popitem(last=False)
        return found


def _moment(action: Action) -> tuple[Any, ...]:
    return action.visitor, action.time, action.sequence, KINDS.index(action.kind)


def _identity(action: Action) -> tuple[Any, ...]:
    """A copy may have another time. Two different events may share an id by mistake."""
    when = action.order or action.event_id or (action.time, action.sequence)
    return action.visitor, when, action.kind, action.term, tuple(p.id for p in action.products)


def _term(visitor: _Visitor, action: Action) -> str | None:
    """The latest of its page, or else of its session. Without sessions, that one expires."""
    earlier = [own for own in reversed(visitor.searches) if own.session == action.session]
    of_page = [own for own in earlier if action.page and own.page == action.page]
    if action.session in (None, action.device):
        earlier = [own for own in earlier if action.time - own.time <= _TERM_LIFE]
    return action.term or next((own.term for own in [*of_page, *earlier]), None)
