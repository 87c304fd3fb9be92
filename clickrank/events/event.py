"""An event, from the JSON object that a caller sent. See docs/glossary.md."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from clickrank.config import Columns
from clickrank.events.meanings import Meaning, Meanings
from clickrank.events.visitors import USUAL_NAMES, Visitor
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.scalars import id_texts
from clickrank.util.groups import is_run_start
from clickrank.util.names import canonical, match_names
from encoders.columns.hashing import hash_strings

SEARCH_ID, EVENT_ID, ORDER_ID, REVENUE = "search_id", "event_id", "order_id", "revenue"
CURRENCY = "currency"
ALIASES = {"item": ("item_id", "id", "item"), "search": (SEARCH_ID,), "event": ("event",)}
"""Names that an event may use whatever the log's columns are called."""
_MAX_AMOUNT = 1e15
_MAX_CURRENCY = 8


class Event(NamedTuple):
    """Ids are clean texts, and None where the caller sent none."""

    meaning: Meaning
    item: str | None
    search: str | None
    user: str | None
    session: str | None
    time: str | None
    """As it was sent."""
    is_dated: bool
    """Whether that is in the log's column. If not, activity and training go by its arrival."""
    id: str | None
    order: str | None
    amount: float | None
    """Its field `revenue`; NaN if that is no sum of money."""
    currency: str
    """In capitals. Empty if it names none."""
    fields: dict[str, Any]
    """All that was sent, under the log's names."""

    @property
    def visitor(self) -> Visitor:
        return Visitor(self.user, self.session)

    @property
    def revenue(self) -> float:
        """A cart may carry a sum too, which is no revenue yet."""
        if not self.meaning.is_sale or not self.amount or math.isnan(self.amount):
            return 0.0
        return self.amount

    @property
    def retry_key(self) -> str | None:
        """Equal for its copies, where those may have another time than it has."""
        if self.order:
            name = "sale" if self.meaning.is_sale else self.meaning.name
            return repr((name, self.item, self.order))
        if self.id or (self.search and not self.time):
            ids = self.item, self.search, self.user, self.session, self.id
            return repr((self.meaning.name, *ids))
        return None if self.is_dated else self._key_by_time()

    @property
    def identity(self) -> str | None:
        """Equal for its copies. None if nothing tells a copy from a second event."""
        return self.retry_key or self._key_by_time()

    def _key_by_time(self) -> str | None:
        if not self.time:
            return None
        owner = self.user or self.session or self.search
        return repr((self.meaning.name, self.item, owner, self.time))


def currency_code(text: str | None) -> str:
    return (text or "").upper()[:_MAX_CURRENCY]


def main_currency(sales: Mapping[str, int]) -> str:
    """Sums are compared in the one that most sales have. A sale without one is taken to have it."""
    return max(sorted(filter(None, sales)), key=sales.__getitem__, default="")


def retry_keys(keys: Sequence[str | None]) -> np.ndarray:
    """Events' `retry_key`s in the form of a column, with 0 for none."""
    hashes = np.zeros(len(keys), np.uint64)
    if places := [place for place, key in enumerate(keys) if key]:
        hashes[places] = hash_strings([keys[place] or "" for place in places])
    return hashes


def is_later_copy(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Of events as columns, those that an earlier one has the key of. The key 0 is no key."""
    rows = np.flatnonzero(keys)
    rows = rows[np.lexsort([times[rows], keys[rows]])]
    is_copy = np.zeros(len(keys), bool)
    is_copy[rows] = ~is_run_start(keys[rows])
    return is_copy


def added_up(call: Iterable[Event]) -> Iterator[Event]:
    """The events of one call, with an order's lines of one item as one."""
    lines: dict[str | None, Event] = {}
    for event in call:
        if not event.order:
            yield event
        elif not (first := lines.get(event.identity)):
            lines[event.identity] = event
        elif event.id is None or event.id != first.id:
            lines[event.identity] = first._replace(amount=first.revenue + event.revenue)
    yield from lines.values()


@dataclass(frozen=True)
class EventNames:
    """What one model's log calls things. All readers of events go through it, so they agree."""

    columns: Columns
    filter: Mapping[str, Sequence[object]] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    """By role, as in `[activity]`."""
    default: str | None = None
    """The name of an event that comes without one."""
    meanings: Meanings = field(default_factory=Meanings)

    @property
    def event(self) -> str:
        return self.columns.event or "event"

    @property
    def search(self) -> str:
        """Where a row has an answer's id."""
        return self.columns.search[0] if len(self.columns.search) == 1 else SEARCH_ID

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Further names of the log's columns. A value under such a name comes first."""
        columns = self.columns
        roles = {role: getattr(columns, role) for role in ("user", "session", "time", "item")}
        roles["event"] = self.event
        others = dict.fromkeys(columns.chosen, columns.item)
        others |= {name: roles[role] for role, name in self.renamed.items()}
        return {name: column for name, column in others.items() if column and name != column}

    @cached_property
    def known(self) -> list[str]:
        """The fields that mean something in an event."""
        general = ["event", SEARCH_ID, EVENT_ID, ORDER_ID, REVENUE, CURRENCY, *USUAL_NAMES.values()]
        # Of two spellings of a name, the later one is matched.
        return [*general, *self.columns.named, *self.aliases, *self.filter]

    def read(self, sent: Iterable[dict[str, Any]]) -> list[Event]:
        rows = list(self._rows(sent))
        present = set().union(*rows)

        def texts(name: str | None) -> Sequence[str | None]:
            if not name or name not in present:
                return [None] * len(rows)
            return id_texts([row.get(name) for row in rows])

        def of_role(role: str) -> Sequence[str | None]:
            name = getattr(self.columns, role) or USUAL_NAMES[role]
            if name == USUAL_NAMES[role] or USUAL_NAMES[role] not in present:
                return texts(name)
            return [a or b for a, b in zip(texts(name), texts(USUAL_NAMES[role]), strict=True)]

        columns = (
            [self.meanings[row[self.event]] for row in rows],
            texts(self.columns.item),
            texts(self.search),
            of_role("user"),
            of_role("session"),
            of_role("time"),
            [bool(row.get(self.columns.time or "")) for row in rows],
            texts(EVENT_ID),
            texts(self.columns.order if self.columns.order in present else ORDER_ID),
            [_amount(row.get(REVENUE)) for row in rows],
            [currency_code(text) for text in texts(CURRENCY)],
            rows,
        )
        return list(map(Event._make, zip(*columns, strict=True)))

    def _rows(self, sent: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        respelled = cache(self._respelled)
        for event in map(flatten, sent):
            names, absent, aliases = respelled(tuple(event))
            row = dict(zip(names, event.values(), strict=True))
            for name in absent:
                row[name] = None
            if row[self.event] is None and not self.columns.event:
                row[self.event] = self._implied_name(row)
            for alias in aliases:
                if (value := row.pop(alias)) is not None:
                    row[self.aliases[alias]] = _only_member(value)
            if row[self.event] is None:
                row[self.event] = self.default
            yield row

    def _respelled(self, given: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
        """The names in their known spelling, the roles' columns that are absent, and aliases."""
        roles = {"item": self.columns.item, "event": self.event}
        if len(self.columns.search) == 1:
            roles["search"] = self.search
        names = match_names(given, self.known)
        for role, name in roles.items():
            alias = next((alias for alias in ALIASES[role] if alias in names), None)
            if alias and name not in names:
                names[names.index(alias)] = name
        absent = [name for name in roles.values() if name not in names]
        return names, absent, [name for name in names if name in self.aliases]

    def _implied_name(self, row: dict[str, Any]) -> Any:
        """In a log without event names, a row says what it is by the filter's column.

        One that the filter keeps, and that has a chosen item, is named as that column.
        """
        given = [(row[name], kept) for name, kept in self.filter.items() if row.get(name)]
        for value, kept in given:
            if canonical(str(value)) not in (canonical(str(each)) for each in kept):
                return value
        chosen = (name for name in self.columns.chosen if row.get(name) is not None)
        return next(chosen, given[0][0] if given else None)


def _only_member(value: Any) -> Any:
    return value[0] if type(value) is list and len(value) == 1 else value


def _amount(value: Any) -> float | None:
    if value is None:
        return None
    try:
        amount = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return amount if abs(amount) < _MAX_AMOUNT else math.nan
