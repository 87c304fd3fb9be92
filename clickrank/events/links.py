"""Turning a visitor's events into searches. Training and the service both go through this.

No vendor has an id for one showing of a list, so a list starts a search, and a click belongs to
the latest list that showed its item.
"""

import hashlib
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clickrank.events.actions import CLICK, IMPRESSION, KINDS, SEARCH, Action, Product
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
_MAX_ITEMS = 1_000  # of a list that comes in parts
_MINUTE = 60 * 10**6
_TERM_LIFE = 30 * _MINUTE
_PAGE_LOAD = 30 * 10**6
"""From a search on one page to its results on the next."""
_TAGS_APART = 2 * 10**6
"""The tags of one page fire in any order, and so may report a list before its term."""
_SHIFTS = {SEARCH: -_TAGS_APART, CLICK: _MINUTE}
"""In a file, a term is read early and a click late, so that each meets its list."""
_LIST_LIFE = 24 * 60 * _MINUTE


class Shown(NamedTuple):
    search_id: str
    time: int
    name: str | None
    term: str | None
    positions: dict[str, int]
    page: str | None = None


@dataclass(slots=True)
class _Search:
    action: Action
    results: Action | None = None
    """The first list that took its term."""


@dataclass(slots=True)
class _Visitor:
    user: str | None = None
    searches: deque[_Search] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    lists: deque[Shown] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    unlinked: tuple[Action, ...] = ()
    """The latest clicks that found no list."""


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
        actions = _with_ids(actions)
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
            search = action._replace(products=[])
            visitor.searches.append(_Search(search, search if action.kind == IMPRESSION else None))
        if action.kind == SEARCH or action.is_crowded:
            return []
        shown = self._start_list(visitor, action) if action.kind == IMPRESSION else None
        rows = []
        for product in action.products:
            if action.kind == CLICK:
                shown = self._latest_list(visitor, action, [product.id])
                if not shown and not action.search_id:
                    visitor.unlinked = (*visitor.unlinked[-2:], action)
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

    def clicks_before(self, action: Action) -> list[Action]:
        """Those that arrived before this list, and belong to it. Each is given once."""
        visitor = self._visitor(action.visitor or "")
        ids = {product.id for product in action.products} if action.kind == IMPRESSION else ()
        theirs = [own for own in visitor.unlinked if own.products[0].id in ids]
        theirs = [own for own in theirs if -_MINUTE <= own.time - action.time <= _LIST_LIFE]
        visitor.unlinked = tuple(own for own in visitor.unlinked if own not in theirs)
        return theirs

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
        term = action.term or _term(visitor, action)
        shown = Shown(search_id, action.time, action.list_name, term, positions, action.page)
        if search_id == own_id and (start := _earlier_part(visitor, action, shown)):
            offset = max(start.positions.values()) if action.products[0].position is None else 0
            positions = {item: offset + position for item, position in positions.items()}
            shown = start._replace(positions=start.positions | positions)
            visitor.lists.remove(start)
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
        found = named or found
        earlier = [shown for shown in found if shown.time <= action.time]
        if not earlier:  # the clocks disagree
            return min(found, key=lambda shown: shown.time, default=None)
        return max(reversed(earlier), key=lambda shown: shown.time)

    def _visitor(self, name: str) -> _Visitor:
        self._visitors[name] = found = self._visitors.pop(name, None) or _Visitor()
        if len(self._visitors) > MAX_VISITORS:
            self._visitors.popitem(last=False)
        return found


def _moment(action: Action) -> tuple[Any, ...]:
    time = action.time + _SHIFTS.get(action.kind, 0)
    return action.visitor, time, action.sequence, KINDS.index(action.kind)


def _identity(action: Action) -> tuple[Any, ...]:
    """A copy may have another time. Two different events may share an id by mistake."""
    when = action.order or action.event_id or (action.time, action.sequence)
    return action.visitor, when, action.kind, action.term, tuple(p.id for p in action.products)


def _with_ids(actions: Sequence[Action]) -> list[Action]:
    """An item that comes with only its name gets the id that other events give with that name."""
    products = (product for action in actions for product in action.products)
    ids = {own.title: own.id for own in products if own.title and own.title != own.id}

    def identified(product: Product) -> Product:
        is_unnamed = product.id == product.title and product.id in ids
        return product._replace(id=ids[product.id]) if is_unnamed else product

    return [
        action._replace(products=list(map(identified, action.products)))
        if any(product.id == product.title for product in action.products)
        else action
        for action in actions
    ]


def _earlier_part(visitor: _Visitor, action: Action, shown: Shown) -> Shown | None:
    """The list that this continues, as when a page reports its items while they scroll by."""
    start = next((own for own in reversed(visitor.lists) if own.name == shown.name), None)
    if not start or (start.page, start.term) != (shown.page, shown.term):
        return None
    if shown.time - start.time > _TERM_LIFE or len(start.positions) >= _MAX_ITEMS:
        return None
    if not start.positions.keys().isdisjoint(shown.positions):
        return None
    if action.products[0].position is None:
        return start if shown.page and shown.name else None
    return start if set(start.positions.values()).isdisjoint(shown.positions.values()) else None


def _term(visitor: _Visitor, action: Action) -> str | None:
    """That of the search whose results the list shows. A category's list has none."""
    searches = [own for own in visitor.searches if own.action.session == action.session]
    earlier = [own for own in searches if own.action.time <= action.time]
    search = earlier[-1] if earlier else None
    if not search or search.results:
        search = next((own for own in searches if own.action.time > action.time), search)
    if search and not search.results and _may_lead_to(search.action, action):
        search.results = action._replace(products=[])
        return search.action.term
    # Otherwise it is a further list of some results: on their page, or else of their name.
    for own in reversed(earlier):
        if own.results and action.page and own.results.page == action.page:
            return own.action.term
    if not earlier or not (results := earlier[-1].results) or (action.page and results.page):
        return None
    is_recent = action.time - results.time <= _TERM_LIFE
    return earlier[-1].action.term if is_recent and results.list_name == action.list_name else None


def _may_lead_to(search: Action, shown: Action) -> bool:
    is_elsewhere = search.page and shown.page and search.page != shown.page
    if is_elsewhere:
        return 0 <= shown.time - search.time <= _PAGE_LOAD
    return -_TAGS_APART <= shown.time - search.time <= _TERM_LIFE
