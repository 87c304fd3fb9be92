"""What each name of an event means: the one table behind rows and columns of events."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from clickrank.config import Columns, Labels
from clickrank.config.inputs import DEFAULT_GRADES
from clickrank.io.values.conversion import as_id
from clickrank.util.names import canonical

USUAL_SALES = frozenset(["purchase", "order", "sale"])
_BEFORE_A_SALE = DEFAULT_GRADES.keys() - USUAL_SALES


class Meaning(NamedTuple):
    name: str
    """In its canonical spelling. Empty for an event without one."""
    grade: int | None
    """None if the name has no grade, or is skipped."""
    is_sale: bool
    """Only a sale's revenue is revenue."""
    is_skipped: bool

    @property
    def is_choice(self) -> bool:
        """Whether it says that the visitor chose the item: a click, a cart or a sale."""
        return bool(self.grade)


class Meanings:
    def __init__(
        self,
        grades: Mapping[str, int] = DEFAULT_GRADES,
        skipped: Iterable[str] = (),
        synonyms: Mapping[str, str] = {},
        highest: Iterable[str] | None = None,
    ):
        """`highest` names the events of the top grade, where `grades` cannot tell."""
        self._given = grades, skipped, synonyms, highest
        self.skipped = set(map(canonical, skipped))
        self.grades = {canonical(name): grade for name, grade in grades.items()}
        for name in self.skipped:
            self.grades.pop(name, None)
        if highest is None:
            top = max(self.grades.values(), default=0)
            highest = [name for name in self.choices if self.grades[name] == top]
        self.sales = (set(highest) - _BEFORE_A_SALE) | (USUAL_SALES - self.grades.keys())
        """Those of the top grade, and the usual names unless they are graded lower."""
        self._synonyms = synonyms
        self._meaning = lru_cache(1_024, typed=True)(self._look_up)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a cluster's workers, which get no cache."""
        return Meanings, self._given

    @classmethod
    def of(cls, columns: Columns, labels: Labels, filter: Mapping[str, Sequence[Any]] = {}) -> Self:
        """As a config has them. An event may be named as a flag column is."""
        grades = labels.events | columns.flags | columns.chosen
        skipped = set(labels.skip)
        if kept := filter.get(columns.event or "event"):
            wanted = {canonical(str(name)) for name in kept}
            skipped |= {name for name in grades if canonical(name) not in wanted}
        return cls(grades, skipped)

    def __getitem__(self, name: Any) -> Meaning:
        """Of a name as it was sent."""
        return self._meaning(name if isinstance(name, str | int | float) else None)

    def of_column(self, names: pa.Array) -> tuple[list[Meaning], np.ndarray]:
        """The distinct names' meanings, and which of them each row has. The last is no name's."""
        levels = names if pa.types.is_dictionary(names.type) else names.dictionary_encode()
        meanings = [self[name] for name in [*levels.dictionary.to_pylist(), None]]
        return meanings, levels.indices.fill_null(len(meanings) - 1).to_numpy()

    @property
    def choices(self) -> list[str]:
        return sorted(name for name, grade in self.grades.items() if grade)

    def _look_up(self, given: str | float | None) -> Meaning:
        name = canonical(as_id(given) or "")
        name = self._synonyms.get(name, name)
        return Meaning(name, self.grades.get(name), name in self.sales, name in self.skipped)
