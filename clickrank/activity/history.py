"""The activity that a bundle keeps from training, joined with what a caller passes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow.parquet as pq

from clickrank.activity.counters import Counters, half_lives_of, scope_keys
from clickrank.activity.events import NO_KEY, VISITORS, Candidates, Events
from clickrank.util.groups import is_run_start
from encoders.columns.levels import ranges


class Recalled(NamedTuple):
    """What is known of some candidates. It may reach past their time."""

    visitors: Events
    """Their visitors' events: distinct, and in the order of their ids."""
    counters: Mapping[str, Counters]
    uncounted: Events
    """Their items' events that the counters lack."""


class Memory(Protocol):
    def recall(self, rows: Candidates, delay: float) -> Iterator[tuple[np.ndarray, Recalled]]:
        """What is known, for each group of whole lists among the rows."""


class ByKey:
    """Finds the rows with some keys, without a pass over all rows."""

    def __init__(self, keys: np.ndarray):
        self._order = keys.argsort(kind="stable")
        self._keys = keys[self._order]

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        wanted = _unique(wanted[wanted != NO_KEY])
        start = self._keys.searchsorted(wanted)
        return self._order[ranges(start, self._keys.searchsorted(wanted, "right") - start)]


class IndexedEvents:
    def __init__(self, events: Events):
        self.all, self._indexes = events, dict[str, ByKey]()

    def of(self, rows: Candidates, *scopes: str) -> Events:
        """The events of the rows' items or visitors, in their stored order."""
        if not self.all.size:
            return self.all
        found = [self.index(scope).rows(rows[scope]) for scope in scopes]
        return self.all.take(_unique(np.concatenate(found)))

    def index(self, scope: str) -> ByKey:
        if scope not in self._indexes:
            self._indexes[scope] = ByKey(self.all[scope])
        return self._indexes[scope]


@dataclass(frozen=True)
class History:
    counters: dict[str, Counters]
    """Of all events up to `start`."""
    events: Events
    """Distinct, in the order of their ids: all after `start`, and those that visitors remember."""
    start: float
    end: float

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for name, rows in {"events": self.events, **self.counters}.items():
            table = rows.to_table().replace_schema_metadata({"span": f"{self.start} {self.end}"})
            pq.write_table(table, folder / f"{name}.parquet", compression="zstd")

    @classmethod
    def load(cls, folder: Path) -> "History":
        tables = {path.stem: pq.read_table(path) for path in sorted(folder.glob("*.parquet"))}
        start, end = map(float, (events := tables.pop("events")).schema.metadata[b"span"].split())
        counters = {scope: Counters.from_table(table) for scope, table in tables.items()}
        return cls(counters, Events.from_table(events), start, end)

    @cached_property
    def ids(self) -> np.ndarray:
        return self.events.ids()

    @cached_property
    def indexed(self) -> IndexedEvents:
        return IndexedEvents(self.events)

    @cached_property
    def settled(self) -> "History":
        """With counters up to `end`, which spares later searches the single events."""
        time = self.events["time"]
        tail = self.events.take((time > self.start) & (time <= self.end))
        counters = {
            scope: Counters.joined([own, Counters.of(tail, scope, half_lives_of(own))]).compacted()
            for scope, own in self.counters.items()
        }
        return History(counters, self.events.take(time > self.end), self.end, self.end)

    def warm_up(self) -> None:
        """Builds the indexes that searches after `end` need."""
        _ = self.ids, self.settled.indexed.index("item"), [*map(self.indexed.index, VISITORS)]

    def knows(self, items: np.ndarray) -> bool:
        """Whether any of the items has an event here."""
        counted = self.counters["item"]["key"] if "item" in self.counters else items[:0]
        return bool(np.isin(items, counted).any() or np.isin(items, self.events["item"]).any())

    def counters_of(self, rows: Candidates) -> dict[str, Counters]:
        return {s: _with_keys(own, scope_keys(rows, s)) for s, own in self.counters.items()}


class Passed:
    """A history together with a caller's events. An event that both have counts once."""

    def __init__(self, history: History, events: Events | None):
        self._history = history
        self._passed = IndexedEvents(history.events.take(slice(0)) if events is None else events)
        own, ids = self._passed.all, self._passed.all.ids()
        is_stored = history.ids.searchsorted(ids) < history.ids.searchsorted(ids, "right")
        self._new = IndexedEvents(own.take(~is_stored & (own["time"] > history.start)))

    def recall(self, rows: Candidates, delay: float) -> Iterator[tuple[np.ndarray, Recalled]]:
        history = self._history
        eras = np.searchsorted([history.start, history.end], rows["time"] - delay)
        for era in _unique(eras):
            own = rows.take(chosen := np.flatnonzero(eras == era))
            visitors = self._passed.of(own, *VISITORS)
            if era == 0:  # the stored counters hold events from after these searches
                empty = {scope: kept.take(slice(0)) for scope, kept in history.counters.items()}
                yield chosen, Recalled(visitors, empty, self._passed.of(own, "item"))
                continue
            source = history.settled if era == 2 else history
            stored = source.indexed.of(own, "item")
            uncounted = [stored.take(stored["time"] > source.start), self._new.of(own, "item")]
            visitors = Events.joined([history.indexed.of(own, *VISITORS), visitors]).distinct()
            yield chosen, Recalled(visitors, source.counters_of(own), Events.joined(uncounted))


def _with_keys(counters: Counters, keys: np.ndarray) -> Counters:
    """Compacted counters are in the order of their keys."""
    keys = _unique(keys)
    start = counters["key"].searchsorted(keys)
    return counters.take(ranges(start, counters["key"].searchsorted(keys, "right") - start))


def _unique(values: np.ndarray) -> np.ndarray:
    """`np.unique`, which is several times slower."""
    values = np.sort(values)
    return values[is_run_start(values)]
