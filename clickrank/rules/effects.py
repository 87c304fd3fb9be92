"""What a set of rules does to one list of candidates, and where it places them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from clickrank.io.values.conversion import as_id
from clickrank.rules.conditions import Matcher, token_of
from clickrank.rules.rule import ID, Rule, named
from clickrank.rules.terms import Column, Term, values_of
from clickrank.util.names import canonical

_MAX_KNOWN = 10_000
_MAX_PINNED = 1_000
_token_of = lru_cache(20_000)(token_of)


class Effect(NamedTuple):
    """Of all the rules that one item matches."""

    hidden_by: str | None = None
    pin: tuple[int, int] | None = None
    """The position, and the rule's number, which settles a tie."""
    factor: float = 1.0
    is_buried: bool = False
    names: tuple[str, ...] = ()
    """Of the rules that move it."""

    def then(self, other: "Effect") -> "Effect":
        """Together with that of later rules.

        Hiding comes before pinning, that before burying, and that before boosting.
        """
        for is_decided in (attrgetter("hidden_by"), attrgetter("pin"), attrgetter("is_buried")):
            if is_decided(self) or is_decided(other):
                return self if is_decided(self) else other
        factor = min(max(self.factor * other.factor, 1e-12), 1e12)
        return Effect(factor=factor, names=self.names + other.names)


NO_EFFECT = Effect()


class Cap(NamedTuple):
    name: str
    most: int
    within: float
    groups: Sequence[Any]
    """Per row. None where the cap does not apply."""


@dataclass
class Effects:
    rows: list[Effect]
    caps: list[Cap] = field(default_factory=list)

    @classmethod
    def none(cls, size: int) -> "Effects":
        return cls([NO_EFFECT] * size)

    @property
    def is_empty(self) -> bool:
        return not self.caps and self.rows.count(NO_EFFECT) == len(self.rows)

    @property
    def digest(self) -> object:
        """Plain values that differ where the rules do something else."""
        kinds = {effect: number for number, effect in enumerate(dict.fromkeys(self.rows))}
        caps = [(cap.name, cap.most, str(cap.within)) for cap in self.caps]
        return list(kinds), list(map(kinds.__getitem__, self.rows)), caps

    @property
    def visible(self) -> list[int]:
        return [row for row, effect in enumerate(self.rows) if not effect.hidden_by]

    def take(self, rows: Sequence[int]) -> "Effects":
        caps = [cap._replace(groups=[cap.groups[row] for row in rows]) for cap in self.caps]
        return Effects([self.rows[row] for row in rows], caps)

    def pinning(self, row: int, position: int, name: str) -> "Effects":
        """With a further pin, which gives way to those of the rules."""
        rows = list(self.rows)
        rows[row] = Effect(pin=(position, len(rows) + 10**6), names=(name,))
        return replace(self, rows=rows)

    def boosted(self, order: np.ndarray) -> np.ndarray:
        """An item's position is divided by its factor, so a factor needs no scale of scores."""
        factors = np.array([effect.factor for effect in self.rows])[order]
        if (factors == 1).all():
            return order
        # Of two that claim one position, the more boosted gets it.
        return order[np.lexsort((-factors, np.arange(1, len(order) + 1) / factors))]


class Occasion(NamedTuple):
    """What decides which rules apply to a request."""

    fields: Mapping[str, Any]
    """The query's, under their canonical names."""
    time: float
    asked: Column | None = None
    """Of the items that it asks about, if there are any."""


class RuleSet:
    """`after` holds rules that come before these, and that need not be prepared again."""

    def __init__(self, rules: Sequence[Rule], id_column: str = ID, after: "RuleSet | None" = None):
        self.rules: list[Rule] = [*(after.rules if after else ()), *rules]
        self._own = rules
        self._after = after
        self._first = len(self.rules) - len(rules)
        self._names = [rule.name or "" for rule in named(rules, self._first + 1)]
        self._items = Matcher([rule.items for rule in rules], id_column)
        self._queries = Matcher([rule.when for rule in rules])
        self.id_column = canonical(id_column)
        periods = enumerate(rule.period for rule in rules)
        self._periods = [(1 << n, *own) for n, own in periods if own != (-math.inf, math.inf)]
        self._caps = sum(1 << n for n, rule in enumerate(rules) if rule.action == "cap")
        self._known: dict[int, Effect] = {}

    @cached_property
    def query_columns(self) -> set[str]:
        """The canonical names that the rules read of a query."""
        return {canonical(name) for rule in self.rules for name in rule.when}

    @cached_property
    def item_columns(self) -> set[str]:
        return {canonical(name) for rule in self.rules for name in (*rule.items, rule.by) if name}

    @property
    def compares(self) -> bool:
        """Whether a rule has `same`."""
        return bool(self._items.comparing or (self._after and self._after.compares))

    @cached_property
    def pinned_ids(self) -> list[str]:
        """The items that pins name by their id, which a recommender adds to its candidates."""
        return self._pinned_by(self.rules)

    def pinning(self, occasion: Occasion) -> list[str]:
        """Of those, the ones whose rules apply."""
        if not self.pinned_ids:
            return []
        earlier = self._after.pinning(occasion) if self._after else []
        return earlier + self._pinned_by([self._own[n] for n in _numbers(self._active(occasion))])

    def _pinned_by(self, rules: Sequence[Rule]) -> list[str]:
        wanted = [
            values
            for rule in rules
            for name, values in rule.items.items()
            if rule.action == "pin" and canonical(name) in (ID, self.id_column)
        ]
        ids = (as_id(id) for own in wanted if not isinstance(own, dict) for id in values_of(own))
        return list(dict.fromkeys(filter(None, ids)))[:_MAX_PINNED]

    def effects(self, occasion: Occasion, column: Column, size: int) -> Effects:
        own = self._own_effects(occasion, column, size)
        if not self._after:
            return own
        earlier = self._after.effects(occasion, column, size)
        pairs = zip(earlier.rows, own.rows, strict=True)
        rows = [first if then == NO_EFFECT else first.then(then) for first, then in pairs]
        return Effects(rows, earlier.caps + own.caps)

    def hiding(self, occasion: Occasion, name: str | None = None) -> list[list[Term]]:
        """The terms of each hide rule that applies, or of those with that name."""
        found = self._after.hiding(occasion, name) if self._after else []
        hides = (n for n in _numbers(self._active(occasion)) if self._own[n].action == "hide")
        for terms in (self._items.terms[n] for n in hides if name in (None, self._names[n])):
            found.append([term.as_of(occasion.asked) if occasion.asked else term for term in terms])
        return found

    def _active(self, occasion: Occasion) -> int:
        """A rule with `same` applies only where items are asked about."""
        active = (1 << len(self._own)) - 1
        if not occasion.asked:
            active &= ~self._items.comparing
        for bit, start, end in self._periods:
            if not start <= occasion.time < end:
                active &= ~bit
        return self._queries.matches(lambda name: [occasion.fields.get(name)], 1, active)[0]

    def _own_effects(self, occasion: Occasion, column: Column, size: int) -> Effects:
        if not (active := self._active(occasion)):
            return Effects.none(size)
        matches = self._items.matches(column, size, active, occasion.asked)
        numbers = self._strictest(_numbers(active & self._caps))
        caps = [self._cap(number, matches, column) for number in numbers]
        return Effects([self._known.get(own) or self._combined(own) for own in matches], caps)

    def _strictest(self, caps: Iterator[int]) -> list[int]:
        """Without those that another makes idle, by allowing no more for at least as long."""
        longest: dict[tuple[str | None, str], float] = {}
        kept = []
        for number in sorted(caps, key=lambda n: (self._own[n].most, -_window(self._own[n]))):
            rule = self._own[number]
            subject = rule.by, repr(rule.items)
            if _window(rule) > longest.get(subject, 0):
                longest[subject] = _window(rule)
                kept.append(number)
        return sorted(kept)

    def _cap(self, number: int, matches: list[int], column: Column) -> Cap:
        rule = self._own[number]
        name = canonical(rule.by or ID)
        values = column(ID if name == self.id_column else name)
        try:
            groups = list(map(_token_of, values))
        except TypeError:  # a list cannot be a key
            groups = list(map(token_of, values))
        if rule.items:
            groups = [
                g if own >> number & 1 else None for g, own in zip(groups, matches, strict=True)
            ]
        return Cap(self._names[number], rule.most or 1, _window(rule), groups)

    def _combined(self, matches: int) -> Effect:
        if len(self._known) >= _MAX_KNOWN:
            self._known.clear()
        effects = map(self._of_rule, _numbers(matches & ~self._caps))
        self._known[matches] = effect = reduce(Effect.then, effects, NO_EFFECT)
        return effect

    def _of_rule(self, number: int) -> Effect:
        rule = self._own[number]
        name = self._names[number]
        if rule.action == "hide":
            return Effect(hidden_by=name)
        pin = (rule.position, self._first + number) if rule.position else None
        return Effect(None, pin, rule.factor or 1.0, rule.action == "bury", (name,))


def _window(cap: Rule) -> float:
    return cap.within or math.inf


def _numbers(rules: int) -> Iterator[int]:
    while rules:
        lowest = rules & -rules
        yield lowest.bit_length() - 1
        rules ^= lowest


class Parts(NamedTuple):
    """The rows of a list, by what the rules leave to the ranker. Each is in the ranker's order."""

    free: np.ndarray
    buried: list[int]
    pinned: list[int]


class Placed(NamedTuple):
    rows: np.ndarray
    capped: dict[int, str]
    """The rows that a cap held back, or would have one position higher; and its name."""


def parts_of(order: np.ndarray, effects: Effects | None) -> Parts:
    """The order has no hidden row."""
    if not effects:
        return Parts(order, [], [])
    order = effects.boosted(order)
    fixed = {row for row, effect in enumerate(effects.rows) if effect.pin or effect.is_buried}
    if not fixed:
        return Parts(order, [], [])
    rows = order.tolist()
    return Parts(
        np.array([row for row in rows if row not in fixed], np.intp),
        [row for row in rows if effects.rows[row].is_buried],
        [row for row in rows if effects.rows[row].pin],
    )


def place(parts: Parts, effects: Effects) -> Placed:
    """Pinned rows get their positions, and the free ones fill the rest before the buried do."""
    size = len(parts.free) + len(parts.buried) + len(parts.pinned)
    pins = _pinned_positions(parts.pinned, effects, size)
    waiting = parts.free.tolist()
    capped: dict[int, str] = {}
    if effects.caps:
        waiting = _within_caps(waiting, pins, effects.caps, capped)
    rows = waiting + parts.buried
    for index in sorted(pins):
        rows.insert(index, pins[index])
    return Placed(np.array(rows, np.intp), capped)


def _pinned_positions(pinned: list[int], effects: Effects, size: int) -> dict[int, int]:
    """From an index to its row. A taken position gives way to the next free one."""
    taken: dict[int, int] = {}
    # A stable sort keeps the ranker's order among the rows of one rule.
    for row in sorted(pinned, key=lambda row: (effects.rows[row].pin or (0, 0))[1]):
        wanted = min((effects.rows[row].pin or (1, 0))[0], size) - 1
        choices = (*range(wanted, size), *range(wanted - 1, -1, -1))
        taken[next(index for index in choices if index not in taken)] = row
    return taken


def _within_caps(
    waiting: list[int], pins: dict[int, int], caps: Sequence[Cap], capped: dict[int, str]
) -> list[int]:
    """Each position takes the first row that breaks no cap, or else the first row."""
    counts = [Counter[Any]() for _ in caps]
    members = [_members(cap, waiting) for cap in caps]
    binding = [(number, cap) for number, cap in enumerate(caps) if members[number]]
    # For each row, up to where it is held back, and the number of that cap, negated.
    holds = dict.fromkeys(waiting, (0.0, 0))

    def count(row: int, index: int) -> None:
        """A group is filled once, so the work grows only with the caps times the rows."""
        for number, cap in binding:
            if index < cap.within and (group := cap.groups[row]) in members[number]:
                counts[number][group] += 1
                if counts[number][group] == cap.most:
                    hold = cap.within, -number
                    for other in members[number].pop(group):
                        holds[other] = max(holds[other], hold)

    def is_held(row: int, index: int) -> bool:
        until, number = holds[row]
        if index < until:
            capped[row] = caps[-number].name
        return index < until

    for index, row in pins.items():
        count(row, index)
    waiting = list(waiting)
    rows = []
    index = 0
    start = 0  # the rows before it are known to break a cap
    ends = {cap.within for cap in caps}
    last = max(ends)
    while waiting and index < last:
        if index in ends:
            start = 0
        if index not in pins:
            while start < len(waiting) and is_held(waiting[start], index):
                start += 1
            if start < len(waiting):
                row = waiting.pop(start)
            else:
                row = waiting.pop(0)
                start -= 1
            rows.append(row)
            count(row, index)
        index += 1
    # Chance may have put the next row just below the window, and must not decide if it counts.
    for row in waiting[start : start + 1]:
        is_held(row, index - 1)
    return rows + waiting


def _members(cap: Cap, rows: list[int]) -> dict[Any, list[int]]:
    """The rows of each group that could exceed the cap."""
    sizes = Counter(cap.groups)
    groups = {group for group, size in sizes.items() if size > cap.most} - {None}
    members = defaultdict(list)
    for row in rows if groups else ():
        if cap.groups[row] in groups:
            members[cap.groups[row]].append(row)
    return members
