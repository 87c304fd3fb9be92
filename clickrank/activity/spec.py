"""What a bundle stores of its activity: the features' definition, and the history from training."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from clickrank.activity.events import (
    CLICKED,
    SHOWN,
    SKIPPED,
    UNKNOWN,
    UNNAMED,
    VISITED,
    Arrays,
    Events,
)
from clickrank.config import Activity, Columns
from clickrank.config.durations import DAY
from clickrank.data.attention import Attention
from clickrank.events.event import EventNames
from clickrank.events.meanings import Meaning, Meanings
from clickrank.io.values.conversion import Kind
from encoders.columns.hashing import hash_text
from encoders.columns.sums import look_up

MAX_TOUCHES, TOUCH_SECONDS = 100, 30.0 * DAY
"""How much is remembered of a visitor."""
MAX_SALES, SALE_SECONDS = 1_000, 5 * 365.0 * DAY
"""And by a recommender, of their purchases."""
_SAMPLED_VISITORS = 32
COUNTS = ("showings", "clicks", "visits")
"""What a counter's sums are called, by the kind of event."""


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True)

    settings: Activity
    format: str = "table"
    filter: dict[str, list[Any]] = {}
    grades: dict[str, int]
    query: str | None = None
    """The column whose values are the queries of the query × item counts."""
    attributes: dict[str, Kind] = {}
    """The item columns that are compared with those of the touched items."""
    logged: list[str] = []
    """Of the attributes, those that events carry, since no catalog has them."""
    attention: Attention | None = None
    depth: float | None = None
    """An item below this position was not seen."""
    adopts_sessions: bool = False
    """Whether a user who logs in keeps the anonymous events of that session."""
    synonyms: dict[str, str] = {}
    """Event names that count as another, as `click` does where the log's flag is `clicked`."""

    default_event: str | None = None
    """The name of an event that comes without one."""
    remembers_sales: bool = False
    """Whether it knows returns from purchases, and remembers those for years."""
    page_events: list[str] | None = None
    """Grade 0 events that training saw outside searches, where they are visits, not showings."""
    counted_events: list[str] = []
    """The commonest events, which are counted by name."""
    known_events: list[str] | None = None
    """The touches that training saw. Others are ignored. None allows all."""
    click_rate: float = 0.05
    max_silence: float = math.inf
    """The seconds without an event after which what is known of a list's items is out of date."""
    end: float = 0
    """The time of the newest event in training."""

    def kind_of(self, meaning: Meaning, has_search: bool) -> int:
        """What an event is to the activity. Negative if it is left out."""
        if not meaning.name:
            return UNNAMED
        if meaning.is_skipped:
            return SKIPPED
        is_page = not has_search and (self.page_events is None or meaning.name in self.page_events)
        if meaning.grade == 0 and not is_page:
            return SHOWN
        if self.known_events is not None and meaning.name not in self.known_events:
            return UNKNOWN
        return CLICKED if meaning.is_choice else VISITED

    def meanings(self) -> Meanings:
        return Meanings(self.grades, self.settings.skip, self.synonyms)

    @property
    def touch_window(self) -> tuple[float, int]:
        """For how many seconds and touches `Memory.touches` looks back."""
        return (SALE_SECONDS, MAX_SALES) if self.remembers_sales else (TOUCH_SECONDS, MAX_TOUCHES)

    @property
    def sampled_visitors(self) -> int:
        """How many of an item's visitors its counter keeps, for the family of neighbours."""
        return _SAMPLED_VISITORS * ({"item", "neighbours"} <= set(self.settings.families))

    def event_names(self, columns: Columns) -> EventNames:
        return EventNames(
            columns, self.filter, self.settings.renamed, self.default_event, self.meanings()
        )

    def half_lives(self, scope: str) -> list[str]:
        # One query and item meet too rarely for short ones.
        return self.settings.half_lives if scope == "item" else ["7d"]


@lru_cache(maxsize=1_024)
def name_key(name: str) -> np.uint64:
    return hash_text(pa.array([name]))[0]


class Grades:
    """What touches are worth to a recommender, by the keys of their names. Each has at least 1."""

    def __init__(self, spec: Spec):
        meanings = spec.meanings()
        names = sorted({*spec.grades, *meanings.sales}, key=name_key)
        self._keys = np.array(list(map(name_key, names)), np.uint64)
        self._grades = np.array([max(spec.grades.get(name, 1), 1) for name in names])
        self._is_sale = np.array([name in meanings.sales for name in names])
        self.of_a_sale = int(self._grades[self._is_sale].max(initial=1))

    def of(self, names: np.ndarray) -> np.ndarray:
        return look_up(self._keys, self._grades, names, 1)

    def is_sale(self, names: np.ndarray) -> np.ndarray:
        return look_up(self._keys, self._is_sale, names, False)


@dataclass(frozen=True)
class History:
    counters: dict[str, Arrays]
    """Per scope, of all events up to `start`: `key`, the times `first` and `time` of a key's first
    and last events, and a sum as of the last for each count and half-life."""
    events: Events
    """Distinct: all after `start`, and the earlier ones that visitors remember."""
    start: float
    end: float

    def save(self, folder: Path) -> None:
        folder.mkdir()
        # The format has the events in the order of their ids.
        events = self.events.take(self.events.ids().argsort())
        for name, rows in {"events": events, **self.counters}.items():
            table = rows.to_table().replace_schema_metadata({"span": f"{self.start} {self.end}"})
            path = folder / f"{name}.parquet"
            pq.write_table(table, path, compression="zstd", use_dictionary=["item", "query"])

    @classmethod
    def load(cls, folder: Path) -> "History":
        tables = {path.stem: pq.read_table(path) for path in sorted(folder.glob("*.parquet"))}
        events = tables.pop("events")
        start, end = map(float, events.schema.metadata[b"span"].split())
        counters = {scope: Arrays.from_table(table) for scope, table in tables.items()}
        return cls(counters, Events.from_table(events), start, end)

    @cached_property
    def ids(self) -> np.ndarray:
        """Of the events, ascending."""
        return np.sort(self.events.ids())

    def knows(self, items: np.ndarray) -> bool:
        """Whether any of the items has an event here."""
        counted = self.counters["item"]["key"] if "item" in self.counters else items[:0]
        return bool(np.isin(items, counted).any() or np.isin(items, self.events["item"]).any())
