"""From what a visitor touched and bought to candidates and their features."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from clickrank.activity.events import Arrays
from clickrank.activity.features import TOUCHED
from clickrank.activity.spec import (
    MAX_SALES,
    MAX_TOUCHES,
    SALE_SECONDS,
    TOUCH_SECONDS,
    Grades,
    Spec,
)
from clickrank.retrieval import pool
from clickrank.retrieval.columns import AGAIN, FOR_YOU
from clickrank.retrieval.features import describe
from clickrank.retrieval.graph import MAX_NEW_ITEMS, RECENT, Graph, Visitor, level_numbers
from clickrank.retrieval.likeness import MAX_LEVELS
from clickrank.retrieval.neighbours import Neighbours
from clickrank.retrieval.pool import Pool
from clickrank.util.groups import is_run_start
from clickrank.util.kernels import plain_array
from clickrank.util.keys import KeyIndex

NO_ROWS = np.zeros(0, np.int64)
STRANGER = Visitor(NO_ROWS, NO_ROWS, np.zeros(0), NO_ROWS, np.zeros(0), False, FOR_YOU)
Allowed = Callable[[np.ndarray], np.ndarray]
"""From items' keys, which of them may be candidates."""
_FIRST_LOOK = 2_000
_LONGEST_LOOK = 200_000


class Retriever:
    """Any thread may read it, while one admits new items."""

    def __init__(self, neighbours: Neighbours, spec: Spec):
        self.graph = Graph.of(neighbours)
        self.grades = Grades(spec)
        self.totals = np.maximum(self.graph.counts.sum(axis=0, dtype=float), 1e-30)
        self.keys = np.pad(neighbours.items["key"].to_numpy(), (0, MAX_NEW_ITEMS))
        """Of each row."""
        self.n_items = len(neighbours.items)
        self.trending = (-self.graph.counts[: self.n_items, RECENT]).argsort(kind="stable")
        """The bundle's rows, from the one that was touched most of late."""
        self.new_rows: dict[int, int] = {}
        """By the item's key."""
        self._neighbours = neighbours
        self._ids = neighbours.items["id"].combine_chunks()
        self._new_ids: list[str] = []
        self._index = KeyIndex(self.keys[: self.n_items])
        self._purchases = Arrays.from_table(neighbours.purchases)
        self._delay = spec.settings.delay_seconds

    def rows(self, keys: np.ndarray) -> np.ndarray:
        """-1 for an item that it does not know."""
        rows = self._index.find(plain_array(keys, np.uint64))
        if self.new_rows and len(places := np.flatnonzero(rows < 0)):
            rows[places] = [self.new_rows.get(key, -1) for key in keys[places].tolist()]
        return rows

    def ids(self, rows: np.ndarray) -> list[str]:
        is_new = rows >= self.n_items
        ids = self.trained_ids(np.where(is_new, 0, rows)).to_pylist()
        for place in np.flatnonzero(is_new).tolist():
            ids[place] = self._new_ids[rows[place] - self.n_items]
        return ids

    def trained_ids(self, rows: np.ndarray) -> pa.Array:
        return self._ids.take(pa.array(rows, mask=rows < 0))

    def admit(self, ids: Mapping[int, str], levels: Arrays) -> None:
        """New items by their keys, or new `likeness.levels_of` theirs. There must be room."""
        stored = self.graph.levels
        numbers = level_numbers(self._neighbours, levels["key"])
        of_items: list[set[int]] = [set() for _ in ids]
        for place, number in zip(levels["row"].tolist(), numbers.tolist(), strict=True):
            of_items[place].add(number)
        for (key, id), own in zip(ids.items(), of_items, strict=True):
            row = self.new_rows.get(key, int(stored.new_rows[1]))
            rarest = sorted(own - {-1}, key=lambda level: -stored.weights[level])
            room = slice(stored.offsets[row], stored.offsets[row + 1])
            stored.numbers[room] = [*rarest, *[-1] * MAX_LEVELS][:MAX_LEVELS]
            if key not in self.new_rows:
                self.keys[row] = key
                self._new_ids.append(id)
                self.new_rows[key] = row
                stored.new_rows[1] += 1

    def visitor(self, touches: np.ndarray, time: float = 0.0, user: int = 0) -> Visitor:
        """From one search's `Touches`, and the purchases that the bundle has of its user."""
        rows, ages = self.rows(touches["item"]), time - touches["time"]
        grades, is_sale = self.grades.of(touches["name"]), self.grades.is_sale(touches["name"])
        if (stored := self._bought(user, time - self._delay)).size:
            rows = np.append(rows, stored["row"])
            ages = np.append(ages, time - stored["time"])
            grades = np.append(grades, np.full(stored.size, self.grades.of_a_sale))
            is_sale = np.append(is_sale, np.ones(stored.size, bool))
        order = np.lexsort((is_sale, rows, ages))
        is_copy = ~is_run_start(ages[order], rows[order], is_sale[order]) & is_sale[order]
        limits = np.where(is_sale[order], SALE_SECONDS, TOUCH_SECONDS) + self._delay
        order = order[~is_copy & (ages[order] <= limits)]
        touched = order[:MAX_TOUCHES]
        bought = order[is_sale[order] & (rows[order] >= 0)][:MAX_SALES]
        of_touches = rows[touched], grades[touched], ages[touched]
        return Visitor(*of_touches, rows[bought], ages[bought], False, FOR_YOU)

    def gather(self, visitor: Visitor) -> Pool:
        return pool.gather(self.graph, visitor)

    def best(
        self,
        found: Pool,
        kind: int,
        size: int,
        barred: np.ndarray = NO_ROWS,
        lately: np.ndarray = NO_ROWS,
        allowed: Allowed | None = None,
    ) -> np.ndarray:
        """The candidates' rows, the likeliest first. `lately` come before the trending ones."""
        rows = found.rows[: found.place_of[-1]["value"]]
        is_allowed = allowed(self.keys[rows]) if allowed else np.ones(len(rows), bool)
        others = NO_ROWS
        if kind != AGAIN and allowed:
            others = np.concatenate([lately, *self._allowed_others(allowed, size + len(barred))])
        elif kind != AGAIN:
            others = np.append(lately, self.trending[: size + len(barred)])
        return pool.best(found, is_allowed, kind, size, barred, others)

    def describe(self, visitor: Visitor, found: Pool, rows: np.ndarray) -> np.ndarray:
        """A row for each of `COLUMNS`."""
        return describe(self.graph, visitor, found, rows, self.totals)

    def warm_up(self) -> None:
        visitor = self.visitor(np.zeros(1, TOUCHED))
        found = self.gather(visitor)
        self.describe(visitor, found, self.best(found, FOR_YOU, 20))

    def _bought(self, user: int, before: float) -> Arrays:
        users, key = self._purchases["user"], np.uint64(user)
        own = self._purchases.take(slice(users.searchsorted(key), users.searchsorted(key, "right")))
        return own.take(own["time"] < before) if own.size else own

    def _allowed_others(self, allowed: Allowed, size: int) -> Iterator[np.ndarray]:
        """It looks down the trending items until it has enough, and lastly at the new ones."""
        start, n_found, step = 0, 0, _FIRST_LOOK
        while n_found < size and start < self.n_items:
            part = slice(start, start + step)
            yield (found := self.trending[part][allowed(self._trending_keys[part])])
            start += step
            n_found += len(found)
            step = min(int(1.2 * start * (size - n_found) / (n_found + 1)) + 100, _LONGEST_LOOK)
        if n_found < size:
            rows = np.arange(*self.graph.levels.new_rows)
            yield rows[allowed(self.keys[rows])]

    @cached_property
    def _trending_keys(self) -> np.ndarray:
        return self.keys[self.trending]


def with_given(visitor: Visitor, rows: np.ndarray, kind: int) -> Visitor:
    """A visitor whose touches are just these items. What they bought stays."""
    size = len(rows)
    return visitor._replace(
        rows=rows, grades=np.ones(size, np.int64), ages=np.zeros(size), is_given=True, kind=kind
    )
