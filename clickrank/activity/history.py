"""The activity that a bundle keeps from training: its state at the end, in a portable form."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from clickrank.activity.events import Arrays, Events

COUNTS = ("showings", "clicks", "visits")
"""What a counter's sums are called, by the kind of event."""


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
