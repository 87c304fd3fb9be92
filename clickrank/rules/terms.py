"""A condition on some columns, as the single tests that must all hold."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from clickrank.util.names import plain_text, suggestion

Column = Callable[[str], Sequence[Any]]
"""Some items' values, by the column's canonical name."""
_KEYS = ["min", "max", "contains", "same", "not"]


class Term(NamedTuple):
    column: str
    test: Literal["values", "range", "contains", "same"]
    wanted: tuple[Any, ...]
    """The values, the range's two ends, or the texts."""
    is_negated: bool

    def as_of(self, asked: Column) -> "Term":
        """With the values of the items asked about in the place of `same`."""
        if self.test != "same":
            return self
        values = (value for own in asked(self.column) for value in values_of(own))
        return self._replace(test="values", wanted=tuple(v for v in values if v not in (None, "")))

    def opposite(self) -> dict[str, Any]:
        """As a rule spells it."""
        wanted: Any = list(self.wanted)
        if self.test == "range":
            wanted = {k: end for k, end in zip(_KEYS, wanted, strict=False) if math.isfinite(end)}
        elif self.test != "values":
            wanted = {self.test: wanted or True}
        return {self.column: wanted if self.is_negated else {"not": wanted}}


def terms_of(conditions: Mapping[str, Any]) -> list[Term]:
    """Raises ValueError, whose text is the rest of a sentence."""
    return [term for column, wanted in conditions.items() for term in _terms(column, wanted, False)]


def values_of(wanted: Any) -> list[Any]:
    return wanted if isinstance(wanted, list) else [wanted]


def words_of(text: str) -> str:
    """With a space on each side, so that only whole words are found in another such text."""
    return " ".join(["", *re.findall(r"\w+", plain_text(text)), ""])


def _terms(column: str, wanted: Any, is_negated: bool) -> Iterator[Term]:
    if wanted in ([], {}) or not (isinstance(wanted, dict) or _are_values(wanted)):
        raise ValueError(f"must give {column!r} a value, a list of values, or min and max")
    if not isinstance(wanted, dict):
        yield Term(column, "values", tuple(values_of(wanted)), is_negated)
        return
    for key in wanted.keys() - set(_KEYS):
        raise ValueError(f"has {key[:120]!r} for {column!r}. {suggestion(key[:120], _KEYS)}"[:-1])
    if "min" in wanted or "max" in wanted:
        yield Term(column, "range", _ends(column, wanted), is_negated)
    if "contains" in wanted:
        texts = values_of(wanted["contains"])
        if not texts or not all(isinstance(t, str) and words_of(t).strip() for t in texts):
            raise ValueError(f"must give {column!r} some words for contains")
        yield Term(column, "contains", tuple(texts), is_negated)
    if "same" in wanted:
        if not isinstance(wanted["same"], bool):
            raise ValueError(f"must give {column!r} true or false for same")
        yield Term(column, "same", (), is_negated == wanted["same"])
    if "not" in wanted:
        if is_negated or len(inner := list(_terms(column, wanted["not"], True))) > 1:
            raise ValueError(f"must give {column!r} a single condition in not")
        yield from inner


def _ends(column: str, wanted: dict[str, Any]) -> tuple[float, float]:
    if not all(_is_number(wanted[key]) for key in ("min", "max") if key in wanted):
        raise ValueError(f"must give {column!r} numbers as min and max")
    low, high = wanted.get("min", -math.inf), wanted.get("max", math.inf)
    if low > high:
        raise ValueError(f"gives {column!r} a min above its max")
    return low, high


def _are_values(wanted: Any) -> bool:
    return all(v is None or isinstance(v, str | bool) or _is_number(v) for v in values_of(wanted))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300
