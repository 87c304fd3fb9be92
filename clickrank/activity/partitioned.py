"""The activity columns of a whole log, a part at a time.

Events are shuffled through files by item and by visitor. An item's bucket computes its rows'
columns; a visitor's bucket sends each part the events that its searches can see.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.activity.counters import Counters
from clickrank.activity.events import NO_KEY, Arrays, Candidates, Events
from clickrank.activity.features import ITEM_SILENCE, ActivityFeatures
from clickrank.activity.visitors import windows
from clickrank.data.dataset import Dataset
from clickrank.io.artifact import write_part
from clickrank.io.fields import GRADE, QUERY, ROW
from clickrank.io.shuffle import gather, scatter, scatter_to
from clickrank.util.groups import has_mixed_grades, run_numbers, run_starts
from encoders.columns.batch import Batch


class Kept(NamedTuple):
    """One bucket's share of the bundle's history."""

    events: Events
    counters: dict[str, Counters]


@dataclass(frozen=True)
class Shuffle:
    folder: Path
    n_buckets: int
    describer: ActivityFeatures
    data: Dataset

    def add_events(self, events: Events, name: str) -> None:
        for key in ("item", *self.describer.visitors):
            known = events[key] != NO_KEY
            own = events if known.all() else events.take(known)
            scatter(own.to_table(), self.folder / f"events-{key}" / name, self.n_buckets, key)

    def add_searches(self, part: int) -> tuple[int, int]:
        """Returns the part's training rows that were clicked, and all its training rows."""
        batch, _ = self._batch(part, [])
        rows = self.describer.candidates(batch)
        rows |= {"part": np.full(rows.size, part, np.int32), "row": np.arange(rows.size)}
        lists = rows.take(run_starts(rows["group"]))
        for key, own in {"item": rows, **dict.fromkeys(self.describer.visitors, lists)}.items():
            names = [key, "time", "part", *(["query", "row"] if key == "item" else [])]
            table = pa.table({name: own[name] for name in names})
            scatter(table, self.folder / f"rows-{key}" / f"{part:06}", self.n_buckets, key)
        grades = self.data.labelled.read(part, [GRADE])[GRADE].to_numpy()
        grades = grades[self.data.subsets(part) == 0]
        return int(np.count_nonzero(grades)), len(grades)

    def count_items(self, start: float, bucket: int) -> Kept:
        events, rows = self._bucket("item", bucket)
        lives = self.describer.spec.settings.half_lives
        counters = {scope: Counters.of(events, scope, lives) for scope in self.describer.scopes}
        sums = self.describer.running_sums(rows, counters)
        found = Arrays(row=rows["row"], **self.describer.of_items(rows, sums))
        self._send(found, rows["part"], "items", bucket)
        early = {scope: own.until(start) for scope, own in sums.items()}
        return Kept(events.take(events["time"] > start), early)

    def recall_visitors(self, start: float, scope: str, bucket: int) -> Kept:
        events, lists = self._bucket(scope, bucket)
        # The history is a part of its own, with a search by each visitor just after `start`.
        everyone, history = pd.unique(events[scope]), len(self.data.parts)
        visitors = np.append(lists[scope], everyone)
        cutoffs = np.full(len(visitors), np.nextafter(start, np.inf))
        cutoffs[: lists.size] = lists["time"] - self.describer.spec.settings.delay_seconds
        targets = np.append(lists["part"], np.full(len(everyone), history))
        pairs = [
            targets[w.group] << 32 | w.entries for w in windows(events, scope, visitors, cutoffs)
        ]
        parts, entries = np.divmod(np.sort(pd.unique(np.concatenate(pairs))), 1 << 32)
        is_kept = parts == history
        self._send(events.take(entries[~is_kept]), parts[~is_kept], "visitors", bucket, scope)
        return Kept(events.take(entries[is_kept]), {})

    def write(self, out: Path, part: int) -> np.ndarray:
        """Writes the columns of the rows that can be ranked. Returns each list's item silence."""
        describer = self.describer
        batch, places = self._batch(
            part, [*describer.spec.attributes, describer.columns.engine_rank]
        )
        items = Arrays.from_table(gather(self.folder / "items", part))
        order = np.empty(items.size, np.intp)
        order[items.pop("row")] = np.arange(len(order))
        events = self._bucket_of_visitors(part)
        found = items.take(order) | describer.of_visitors(
            batch, describer.candidates(batch), events
        )
        write_part(out, part, pa.table(found | {ROW: places}))
        silence = found.get(ITEM_SILENCE, np.full(batch.n_rows, np.nan))
        return np.fmin.reduceat(silence, run_starts(batch.queries()))

    def _bucket_of_visitors(self, part: int) -> Events:
        if not self.describer.visitors:
            return Events()
        return Events.from_table(gather(self.folder / "visitors", part)).distinct()

    def _batch(self, part: int, more: Iterable[str | None]) -> tuple[Batch, np.ndarray]:
        """Only the queries with mixed grades: no later stage reads the others."""
        roles = self.data.columns
        names = [roles.item, roles.user, roles.session, self.describer.spec.query, *more]
        table = self.data.table(part, list(filter(None, names)))
        queries = table[QUERY].to_numpy()
        usable = has_mixed_grades(queries, table[GRADE].to_numpy())[run_numbers(queries)]
        return self.data.batch(table.filter(usable), training=False), np.flatnonzero(usable)

    def _bucket(self, key: str, bucket: int) -> tuple[Events, Candidates]:
        events, rows = (
            gather(self.folder / f"{what}-{key}", bucket) for what in ("events", "rows")
        )
        return Events.from_table(events).distinct(), Candidates.from_table(rows)

    def _send(
        self, rows: Arrays, parts: np.ndarray, what: str, bucket: int, scope: str = ""
    ) -> None:
        path = self.folder / what / f"{scope}{bucket:06}"
        scatter_to(rows.to_table(), path, parts, len(self.data.parts))
