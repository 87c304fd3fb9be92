"""Which rules an item or a query matches. A set of rules is an integer with a bit for each."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

from clickrank.io.values.conversion import as_id
from clickrank.serving.rules.syntax import ID, values_of
from clickrank.util.names import canonical

_MAX_REMEMBERED = 20_000
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING = None


class ColumnMatcher(dict[Any, int]):
    """From a column's value to the rules that this column does not rule out.

    Text is compared without regard to case, except in ids. `1`, `"1"` and `true` are one value.
    A list matches if any of its members does. It remembers the values that it has seen.
    """

    def __init__(self, conditions: Iterable[tuple[int, Any]], everything: int, is_id: bool):
        """`conditions` has the rule's bit and what it wants."""
        self._is_id = is_id
        self._unconcerned = everything
        self._by_token: dict[Any, int] = {}
        ranges = []
        for bit, wanted in conditions:
            self._unconcerned &= ~bit
            if isinstance(wanted, dict):
                ranges.append((bit, wanted.get("min", -math.inf), wanted.get("max", math.inf)))
                continue
            for value in values_of(wanted):
                token = self._token(value)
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
            found |= self._in_ranges(_as_number(value))
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        if not isinstance(value, str) or len(value) <= 200:
            self[value] = found
        return found

    def _in_ranges(self, number: float | None) -> int:
        if number is None or (place := bisect_left(self._edges, number)) == len(self._edges):
            return 0
        return (self._at_edge if self._edges[place] == number else self._below_edge)[place]

    def _token(self, value: Any) -> Any:
        if self._is_id:
            return as_id(value)
        return token_of(value)


class Matcher:
    """Of the `items` or of the `when` of all rules."""

    def __init__(self, conditions: Sequence[dict[str, Any]], id_column: str | None = None):
        self._everything = (1 << len(conditions)) - 1
        by_column: dict[str, list[tuple[int, Any]]] = {}
        for number, own in enumerate(conditions):
            for name, wanted in own.items():
                name = ID if id_column and canonical(name) == canonical(id_column) else name
                by_column.setdefault(canonical(name), []).append((1 << number, wanted))
        self._columns = {
            name: ColumnMatcher(own, self._everything, name == ID or name.endswith("_id"))
            for name, own in by_column.items()
        }
        self._concerned = {name: sum(bit for bit, _ in own) for name, own in by_column.items()}

    def matches(self, column: Callable[[str], Sequence[Any]], size: int, among: int) -> list[int]:
        """For each row, which of the rules `among` it matches. `column` takes a canonical name."""
        found = [among] * size
        for name, matcher in self._columns.items():
            if self._concerned[name] & among:
                found = list(map(and_, found, matcher.each(column(name))))
        return found


def token_of(value: Any) -> Any:
    """Equal for values that a rule takes for the same. None for a missing one."""
    if isinstance(value, list | tuple):
        return tuple(map(token_of, value)) or _MISSING
    if isinstance(value, str) and value.strip().startswith("0") and value.strip().isdigit():
        return value.strip() if len(value.strip()) > 1 else 0.0  # 007 is not 7
    if (number := _as_number(value)) is not None and abs(number) < 2**53:
        return number
    text = as_id(value)
    return " ".join(text.casefold().split()) if text else _MISSING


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
