"""The activity columns of a whole log, which is replayed through the state in order of time.

Each part's events and candidates are first written to a file, sorted by time. A partition is a
span of time, and so a slice of each file.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.activity.columns import OF_ORDERS
from clickrank.activity.events import Events
from clickrank.activity.features import ITEM_SILENCE, ActivityFeatures
from clickrank.activity.spec import Grades, History
from clickrank.activity.state.excerpt import every_visitor, remembered
from clickrank.activity.state.handle import ActivityState
from clickrank.activity.state.inputs import candidates_of, padded, recipe_of
from clickrank.activity.state.packed import (
    LIST,
    SESSION,
    USER,
    Attributes,
    Candidates,
    pack,
    unpack,
)
from clickrank.catalog.cells import BatchCells, Members
from clickrank.data.dataset import UNSHOWN, Dataset, is_rankable
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import GRADE, QUERY, RETRIEVAL, ROW
from clickrank.util.kernels import plain_array
from encoders.columns.arrays import to_arrow, to_seconds


@dataclass(frozen=True)
class Partitions:
    folder: Path
    features: ActivityFeatures
    data: Dataset

    def add_events(self, events: Events, name: str) -> None:
        """A recommender's sales come through `add_sales`, once their orders are settled."""
        if self.features.spec.remembers_sales:
            is_sale = Grades(self.features.spec).is_sale(events["name"])
            events = events.without(OF_ORDERS).take(~is_sale)
        self._add(events, name)

    def add_sales(self, sessions: Artifact, part: int) -> None:
        touches = Events.from_table(sessions.read(part)).without(["visit", "source"])
        sales = touches.take(Grades(self.features.spec).is_sale(touches["name"]))
        self._add(sales, f"sales-{part:06}")

    def _add(self, events: Events, name: str) -> None:
        events = events.take(events["time"].argsort(kind="stable"))
        _write(self.folder / f"events-{name}", events.to_table())

    def add_candidates(self, part: int) -> tuple[int, int]:
        """Returns the part's training rows that were clicked, and all its training rows."""
        features = self.features
        roles = self.data.columns
        names = [roles.item, roles.user, roles.session, features.spec.query, features.engine_rank]
        table = self.data.table(part, [*filter(None, names), *features.spec.attributes])
        # Later stages read a query with only one grade only if it is a recommender's miss.
        rows = np.flatnonzero(is_rankable(table) | bool(self.data.answers))
        whole = self.data.with_unshown(table)
        rows = np.append(rows, np.arange(len(table), len(whole)))
        times = to_seconds(to_arrow(whole[roles.time]))
        rows = rows[np.lexsort([whole[QUERY].to_numpy()[rows], times[rows]])]
        batch = self.data.batch(whole.take(rows), training=False, is_whole=True)
        candidates, _ = candidates_of(features, BatchCells(batch))
        stored = _as_table(candidates, features).append_column(ROW, pa.array(rows))
        _write(self.folder / f"rows-{part:06}", stored)
        training = table[GRADE].to_numpy()[self.data.subsets(part) == 0]
        return int(np.count_nonzero(training)), len(training)

    def replay(self, edges: np.ndarray, start: float, end: float) -> History:
        """Computes every row's columns. `edges` are the times at which to start a partition."""
        spec = self.features.spec
        recipe = recipe_of(self.features)
        state = ActivityState.empty(spec)
        after_start = np.nextafter(start, np.inf)
        counters = {}
        kept = []
        spans = list(pairwise(np.unique([-np.inf, *edges, after_start, np.inf])))
        # The state takes one partition at a time. Meanwhile another thread reads and writes.
        with ThreadPoolExecutor(1) as files:
            coming = files.submit(self._partition, spans[0], recipe.delay)
            written = []
            for (low, _), following in zip_longest(spans, spans[1:]):
                events, packed, candidates, sizes = coming.result()
                if following:
                    coming = files.submit(self._partition, following, recipe.delay)
                if low == after_start:
                    counters = {scope: state.counter_table(scope) for scope in self.features.scopes}
                    if self.features.visitors:
                        visitors = every_visitor(state.arrays, after_start)
                        kept.append(unpack(remembered(state.arrays, visitors, 0.0), spec))
                if low >= after_start:
                    kept.append(events)
                out = np.empty((len(self.features.names), len(candidates.items)), np.float32)
                state.replay(recipe, packed, candidates, out)
                written.append(files.submit(self._append_columns, out, sizes))
            for writing in written:
                writing.result()
        return History(counters, Events.joined(kept), start, end)

    def _partition(
        self, span: tuple[float, float], delay: float
    ) -> tuple[Events, np.ndarray, Candidates, list[int]]:
        """Its events, the same packed, its candidates, and how many of those each part has."""
        low, high = span
        table = pa.concat_tables(self._slices("events", low, high, 0))
        events = Events.from_table(table).distinct()
        events = events.take(events["time"].argsort(kind="stable"))
        tables = list(self._slices("rows", low, high, delay))
        candidates = _from_table(pa.concat_tables(tables), self.features)
        return events, pack(events, self.features.spec), candidates, list(map(len, tables))

    def write(self, out: Path, part: int) -> np.ndarray:
        """Writes a part's columns in the order of its rows. Returns each list's item silence."""
        table = _read(self.folder / f"rows-{part:06}")
        rows = table[ROW].to_numpy()
        order = rows.argsort()
        with (self.folder / f"columns-{part:06}").open("rb") as file:
            blocks = [np.load(file)]
            while file.peek(1):
                blocks.append(np.load(file))
        columns = dict(zip(self.features.names, np.concatenate(blocks, axis=1), strict=True))
        retrieved = [n for n in self.data.labelled.column_names() if n.startswith(RETRIEVAL)]
        stored = self.data.labelled.read(part, [QUERY, *retrieved])
        of_retrieval = {name: stored[name] for name in retrieved}
        shown, unshown = np.split(order, [np.count_nonzero(rows < len(stored))])
        of_shown = {name: values[shown] for name, values in columns.items()}
        write_part(out, part, pa.table(of_retrieval | of_shown | {ROW: rows[shown]}))
        if self.data.has_unshown:
            others = {name: values[unshown] for name, values in columns.items()}
            write_part(out / UNSHOWN, part, pa.table(others | {ROW: np.arange(len(unshown))}))
        silence = columns.get(ITEM_SILENCE, np.full(len(rows), np.nan))
        return np.fmin.reduceat(silence, np.flatnonzero(table["is_first"].to_numpy()))

    def _slices(self, kind: str, low: float, high: float, delay: float) -> Iterator[pa.Table]:
        for path in sorted(self.folder.glob(f"{kind}-*")):
            table = _read(path)
            times = table["time"].to_numpy()
            start, end = (times - delay if delay else times).searchsorted([low, high])
            yield table.slice(start, end - start)

    def _append_columns(self, out: np.ndarray, sizes: list[int]) -> None:
        blocks = np.split(out, np.cumsum(sizes)[:-1], axis=1)
        for part, block in zip(self.data.parts, blocks, strict=True):
            with (self.folder / f"columns-{part:06}").open("ab") as file:
                np.save(file, np.ascontiguousarray(block))


def _as_table(candidates: Candidates, features: ActivityFeatures) -> pa.Table:
    lists = candidates.lists
    sizes = lists["end"] - lists["start"]
    is_first = np.zeros(len(candidates.items), np.int8)
    is_first[lists["start"]] = 1
    columns = {
        "time": lists["time"].repeat(sizes),
        "is_first": is_first,
        "session": lists["owners"][:, SESSION].repeat(sizes),
        "user": lists["owners"][:, USER].repeat(sizes),
        "item": candidates.items,
        "query": candidates.queries,
        "engine_rank": candidates.engine_ranks,
    }
    for place, values in enumerate(candidates.attributes.numbers):
        columns[f"number {place}"] = values
    for place in range(len(features.categories)):
        members = candidates.attributes.categories[place]
        columns[f"category {place}"] = pa.LargeListArray.from_arrays(*members)
    return pa.table(columns)


def _from_table(table: pa.Table, features: ActivityFeatures) -> Candidates:
    """The lists name no search: in training, none has an event before its own time."""

    def column(name: str) -> np.ndarray:
        return plain_array(table[name].to_numpy(), None)

    starts = np.flatnonzero(column("is_first"))
    lists = np.zeros(len(starts), LIST)
    lists["time"] = column("time")[starts]
    lists["owners"][:, SESSION] = column("session")[starts]
    lists["owners"][:, USER] = column("user")[starts]
    lists["start"] = starts
    lists["end"] = np.append(starts, len(table))[1:]
    numbers = np.array([column(f"number {place}") for place in range(len(features.numbers))])
    categories = []
    for place in range(len(features.categories)):
        members = table[f"category {place}"].combine_chunks()
        offsets = np.append(0, members.value_lengths().to_numpy().cumsum())
        categories.append(Members(offsets, plain_array(members.flatten(), np.uint64)))
    numbers = numbers.reshape(len(features.numbers), len(table))
    attributes = Attributes(numbers, padded(categories))
    return Candidates(lists, column("item"), column("query"), column("engine_rank"), attributes)


def _write(path: Path, table: pa.Table) -> None:
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def _read(path: Path) -> pa.Table:
    """Mapped, so that only the slices that are used are read."""
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
