"""Which rules an item or a query matches. A set of rules is an integer with a bit for each."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

from clickrank.io.values.conversion import as_id
from clickrank.rules.rule import ID
from clickrank.rules.terms import Column, Term, terms_of, words_of
from clickrank.util.names import canonical, plain_text

_MAX_REMEMBERED = 20_000
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING = None


class ColumnMatcher(dict[Any, int]):
    """From a column's value to the rules that this column does not rule out.

    Text is compared as `plain_text`, except in ids. `1`, `"1"` and `true` are one value.
    A list matches if any of its members does. It remembers the values that it has seen.
    """

    def __init__(self, terms: Iterable[tuple[int, Term]], everything: int):
        """`terms` has each with its rule's bit. It takes none as negated."""
        self._is_id = False
        self._unconcerned = everything
        self._by_token: dict[Any, int] = {}
        self._phrases: list[tuple[int, str]] = []
        ranges = []
        for bit, term in terms:
            self._is_id = term.column == ID or term.column.endswith("_id")
            self._unconcerned &= ~bit
            if term.test == "range":
                ranges.append((bit, *term.wanted))
            elif term.test == "contains":
                self._phrases += [(bit, words_of(text)) for text in term.wanted]
            else:
                for token in map(self._token, term.wanted):
                    self._by_token[token] = self._by_token.get(token, 0) | bit
        # Each edge is a stretch of its own, and so is the gap below it.
        self._edges = sorted({edge for _, low, high in ranges for edge in (low, high)})
        self._at_edge = [
            sum(bit for bit, low, high in ranges if low <= edge <= high) for edge in self._edges
        ]
        self._below_edge = [
            sum(bit for bit, low, high in ranges if low < edge <= high) for edge in self._edges
        ]

    def each(self, values: Sequence[Any]) -> list[int]:
        try:
            return list(map(self.__getitem__, values))
        except TypeError:  # a list cannot be a key
            return [self[_as_key(value)] for value in values]

    def __missing__(self, value: Any) -> int:
        if isinstance(value, tuple):
            found = reduce(or_, self.each(value or [None]))
        else:
            found = self._unconcerned | self._by_token.get(self._token(value), 0)
            found |= self._in_ranges(_as_number(value)) | self._in_phrases(value)
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        if not isinstance(value, str) or len(value) <= 200:
            self[value] = found
        return found

    def _in_ranges(self, number: float | None) -> int:
        if number is None or (place := bisect_left(self._edges, number)) == len(self._edges):
            return 0
        return (self._at_edge if self._edges[place] == number else self._below_edge)[place]

    def _in_phrases(self, value: Any) -> int:
        if not self._phrases or value is None:
            return 0
        words = words_of(str(value))
        return reduce(or_, (bit for bit, phrase in self._phrases if phrase in words), 0)

    def _token(self, value: Any) -> Any:
        if self._is_id:
            return as_id(value)
        return token_of(value)


class Matcher:
    """Of the `items` or of the `when` of all rules."""

    def __init__(self, conditions: Sequence[dict[str, Any]], id_column: str = ""):
        def name_of(column: str) -> str:
            return (
                ID if id_column and canonical(column) == canonical(id_column) else canonical(column)
            )

        self.terms = [
            [term._replace(column=name_of(term.column)) for term in terms_of(own)]
            for own in conditions
        ]
        """Of each rule, under their columns' canonical names."""
        self._everything = (1 << len(conditions)) - 1
        groups: dict[Term, list[tuple[int, Term]]] = {}
        for number, own in enumerate(self.terms):
            for term in own:
                groups.setdefault(term._replace(wanted=()), []).append((1 << number, term))
        self._groups = [
            (shape, reduce(or_, (bit for bit, _ in own)), ColumnMatcher(own, self._everything))
            for shape, own in groups.items()
        ]
        self.comparing = reduce(or_, (bits for t, bits, _ in self._groups if t.test == "same"), 0)
        """The rules that compare items with those asked about."""

    def matches(
        self, column: Column, size: int, among: int, asked: Column | None = None
    ) -> list[int]:
        """For each row, which of the rules `among` it matches."""
        found = [among] * size
        for shape, concerned, matcher in self._groups:
            if not concerned & among:
                continue
            if asked and shape.test == "same":
                matcher = ColumnMatcher([(concerned, shape.as_of(asked))], self._everything)
            holds = matcher.each(column(shape.column))
            if shape.is_negated:
                holds = [rules ^ concerned for rules in holds]
            found = list(map(and_, found, holds))
        return found


def token_of(value: Any) -> Any:
    """Equal for values that a rule takes for the same. None for a missing one."""
    if isinstance(value, list | tuple):
        return tuple(map(token_of, value)) or _MISSING
    if isinstance(value, str):
        value = plain_text(as_id(value) or "")
        if value.startswith("0") and value.isdigit():
            return value if len(value) > 1 else 0.0  # 007 is not 7
    if (number := _as_number(value)) is not None and abs(number) < 2**53:
        return number
    return as_id(value) or _MISSING


def _as_number(value: Any) -> float | None:
    if isinstance(value, str) and value.strip().casefold() in _TRUTH:
        return _TRUTH[value.strip().casefold()]
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _as_key(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_as_key, value))
    return None if isinstance(value, dict) else value
