"""What a request asks, and the items that it is about."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic_core import to_json

from clickrank.config import Columns
from clickrank.events.event import SEARCH_ID
from clickrank.events.visitors import USUAL_NAMES
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.scalars import id_texts, plain_seconds
from clickrank.rules.effects import Effects
from clickrank.rules.rule import filter_rules
from clickrank.traffic.limits import check_item_names, check_item_values
from clickrank.traffic.records import now
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical

Exclude = Literal["seen", "bought"] | None


class Given(NamedTuple):
    """The items that a request asks about."""

    ids: list[str]
    is_cart: bool
    """Whether they came as a list."""


class Roles(NamedTuple):
    """The canonical names of the fields that say who asks, when, and in which search."""

    visitor: list[str]
    time: list[str]
    search: list[str]

    @classmethod
    def of(cls, versions: Sequence[Columns]) -> "Roles":
        def names(*roles: str) -> list[str]:
            given = [getattr(columns, role) for columns in versions for role in roles]
            return [*map(canonical, filter(None, given)), *(USUAL_NAMES[role] for role in roles)]

        search = [canonical(columns.search[0]) for columns in versions if len(columns.search) == 1]
        return cls(names("user", "session"), names("time"), [*search, SEARCH_ID])


@dataclass
class Query:
    """Its values are read once, here. Nothing changes it afterwards."""

    values: dict[str, Any]
    """As the caller sent them."""
    roles: Roles = Roles([], [], [])  # noqa: RUF009
    activity: Sequence[dict[str, Any]] = ()
    offset: int = 0
    limit: int | None = None
    impressions: Literal["returned", "reported"] = "returned"
    record: bool = True
    rules: Sequence[Any] = ()
    """Its own, and after them those that its filter becomes."""
    filter: InitVar[dict[str, Any] | None] = None
    model: str | None = None
    is_recommendation: bool = False
    kind: str | None = None
    exclude: Exclude = None
    explain: bool = False
    keep_order: bool = False
    add: int = 0
    """The most items that may be added to the engine's."""
    arrival: str = field(default_factory=now)
    """By the service's clock."""
    time: float = field(default_factory=time.time)
    """In seconds. A plain time among the values takes its place."""

    def __post_init__(self, conditions: dict[str, Any] | None) -> None:
        if conditions:
            self.rules = [*self.rules, *filter_rules(conditions)]
        self.started = time.perf_counter()
        self.flat = flatten(self.values)
        """As training reads them from the log."""
        self.fields = {canonical(n): v for n, v in self.flat.items() if v not in (None, "")}
        """Those that are not empty, by their canonical names."""
        self.has_visitor = any(name in self.fields for name in self.roles.visitor)
        times = [plain_seconds(value) for value in self._given(self.roles.time)]
        self.has_time = bool(times)
        self.time = next((seconds for seconds in times if not math.isnan(seconds)), self.time)
        ids = self._given(self.roles.search)
        if (ids and isinstance(ids[0], list)) or isinstance(self.values.get(SEARCH_ID), dict):
            raise ClickrankError("The search's id must be a text or a number.")
        self.search_id = str(ids[0]) if ids else None

    @property
    def is_paged(self) -> bool:
        return self.limit is not None or self.offset > 0

    @property
    def needs_visitor(self) -> bool:
        """Whether even a late answer must know what they have touched."""
        return bool(self.exclude) or self.kind == "again"

    @property
    def page(self) -> slice:
        return slice(self.offset, None if self.limit is None else self.offset + self.limit)

    def given(self, item: str) -> Given:
        """The items that it names in the item column."""
        given = self.fields.get(canonical(item), [])
        ids = given if isinstance(given, list) else [given]
        if any(type(id) not in (str, int) for id in ids):
            raise ClickrankError(f"The query's {item!r} must be an id or a list of ids.")
        return Given(list(filter(None, id_texts(ids))), isinstance(given, list))

    def digest(self, candidates: "Candidates", *context: object) -> bytes:
        """Equal for requests that are identical, apart from their page."""
        asked = self.fields, candidates.values, self.activity, self.impressions, self.rules
        return _digest(to_json((asked, self.kind, context)) + candidates.keys.tobytes())

    def seed(self, candidates: "Candidates", salt: str | None) -> int | None:
        """Equal for a visitor's requests that differ only in their id, time and page."""
        if not self.has_visitor:
            return None
        varying = {*self.roles.search, *self.roles.time} - set(self.roles.visitor)
        fields = sorted(pair for pair in self.fields.items() if pair[0] not in varying)
        return int.from_bytes(_digest(to_json((fields, candidates.ids, salt))))

    def _given(self, names: list[str]) -> list[Any]:
        return [self.fields[name] for name in names if name in self.fields]


class Candidates(NamedTuple):
    """The items to order, as the engine or retrieval has ordered them."""

    ids: list[Any]
    keys: np.ndarray
    values: dict[str, list[Any]]
    """Their own fields, with None where an item has none."""
    engine_rows: np.ndarray
    """Each one's place in that order, before rules hid any."""
    effects: Effects | None = None
    """None where no rule moves any."""
    hidden: dict[str, list[int]] = {}  # noqa: RUF012
    """The rows of the `request` that are left out, by the rule's name."""
    request: "Candidates | None" = None
    """With those rows, if there are any."""
    added: dict[str, str] = {}  # noqa: RUF012
    """The ids that the engine did not send, each with why. They come after the others."""

    @classmethod
    def of(cls, items: list[Any], values: dict[str, list[Any]] | None = None) -> "Candidates":
        """Each item is an id, or an object with one. Raises ClickrankError if past the limits."""
        from clickrank.util.keys import text_keys  # here, so that batches do not wait for Numba

        if dict in (types := set(map(type, items))):
            if len(types) > 1:
                items = [item if type(item) is dict else {"id": item} for item in items]
            names = {name: None for shape in dict.fromkeys(map(tuple, items)) for name in shape}
            check_item_names(items, names)
            values = {name: list(map(dict.get, items, repeat(name))) for name in names}
            items = values.pop("id")
            check_item_values(values)
        return cls(items, text_keys(id_texts(items)), values or {}, np.arange(len(items)))

    def take(self, rows: list[int]) -> "Candidates":
        ids = [self.ids[row] for row in rows]
        values = {name: [column[row] for row in rows] for name, column in self.values.items()}
        effects = self.effects and self.effects.take(rows)
        added = {id: self.added[id] for id in ids if id in self.added} if self.added else {}
        return Candidates(
            ids, self.keys[rows], values, self.engine_rows[rows], effects, added=added
        )

    def with_added(self, added: dict[str, str]) -> "Candidates":
        """Before any rule."""
        if not added:
            return self
        more = Candidates.of(list(added))
        ids, keys = [*self.ids, *more.ids], np.append(self.keys, more.keys)
        values = {name: [*column, *[None] * len(added)] for name, column in self.values.items()}
        return Candidates(ids, keys, values, np.arange(len(ids)), added=added)

    @property
    def n_sent(self) -> int:
        return len(self.ids) - len(self.added)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
