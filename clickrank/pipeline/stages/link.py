"""Analytics events to searches: each visitor's, from all files, in order of time."""

import json
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.events.actions import CLICK, IMPRESSION, VIEW, Action
from clickrank.events.event import currency_code, main_currency
from clickrank.events.links import COLUMNS, Linker
from clickrank.events.tagging import Origin, Tagging
from clickrank.ingest.analytics import VISITOR, actions_in
from clickrank.ingest.files import (
    REJECTIONS,
    IngestedFile,
    InputFile,
    ingest_file,
    shaped,
    subject_folder,
)
from clickrank.io.artifact import Artifact
from clickrank.io.context import Chunk, ReadContext, Rejection
from clickrank.io.fields import CHANGED, LINE, QUERY, SOURCE
from clickrank.io.shuffle import gather, scatter, scatter_to
from clickrank.io.values.conversion import TYPES
from clickrank.results.rows import LINKED, Ingested
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow

NO_LISTS = (
    "The log has no event of a list of products, so nothing says what was shown and passed over. "
    "Add the section [recommend], which learns from views, carts and orders."
)
NO_VISITOR = "events without any id of a visitor, as when consent was refused"
REPEATED = "events that the log has twice"
CROWDED = "clicks, views and carts with too many items to say which was chosen"
FOREIGN = "events whose items have ids of another kind than those that people saw"
NO_CHOICES = "No event says what somebody chose, so there is nothing to learn from."
_CHOICES = "choices"
_BY_VISITOR, _BY_FILE, _OF_ITEMS = "_by_visitor", "_by_file", "_of_items"
_ACTIONS_PER_BUCKET = 30_000
_DESCRIBING = ("price", "brand", "category", "title")
_TYPES = {"timestamp": TYPES["time"], "position": pa.int64(), LINE: pa.int64(), SOURCE: pa.int64()}
_TYPES |= {CHANGED: TYPES["time"], "price": pa.float64()}


def link(
    out: Path, workers: Workers, logs: Ingested, inputs: list[InputFile], recommends: bool
) -> Ingested:
    files = logs.files
    ours = [number for number, file in enumerate(inputs) if file.log_format.needs_linking]
    parts = [(n, part) for n in ours for part in range(len(files[n].rows.get("actions", [])))]
    n_actions = sum(sum(files[n].rows.get("actions", [])) for n in ours)
    has_catalog = any(file.subject == "items" for file in inputs)
    job = _Job(out, files, -(-n_actions // _ACTIONS_PER_BUCKET), has_catalog)
    tagging = Tagging()
    for of_part in workers.map(job.scatter, parts):
        tagging.add(of_part)
    notices = list(tagging.notices())
    if n_actions and not tagging.events[IMPRESSION] and not recommends:
        raise ClickrankError(" ".join([NO_LISTS, *map(str, notices)]))
    job = replace(
        job,
        repeated_orders=tagging.repeated_orders(),
        foreign_kinds=set(tagging.foreign_kinds()),
        currency=main_currency(tagging.currencies),
    )
    counts = sum(workers.map(job.link, range(job.n_buckets)), Counter[str]())
    if not counts.pop(_CHOICES, 0) and notices:
        raise ClickrankError("\n".join([NO_CHOICES, *(f"- {notice}" for notice in notices)]))

    n_clicks, n_linked = counts.pop(CLICK, 0), counts.pop(LINKED, 0)
    for number in ours:
        read = partial(job.chunks, number, counts if number == ours[0] else Counter())
        Artifact(out / LINKED / str(number)).write(
            partial(ingest_file, file=inputs[number], read=read)
        )
    for folder in (_BY_VISITOR, _BY_FILE, _OF_ITEMS):
        shutil.rmtree(out / folder, ignore_errors=True)
    clicks = None if recommends else (n_linked, n_clicks)
    return Ingested(out, logs.listed, logs.sha256, logs.erased, ours, clicks, notices)


@dataclass(frozen=True)
class _Job:
    out: Path
    files: list[IngestedFile]
    n_buckets: int
    has_catalog: bool
    repeated_orders: Collection[Origin] = ()
    foreign_kinds: Collection[str] = ()
    currency: str = ""

    def scatter(self, job: tuple[int, int]) -> Tagging:
        source, part = job
        file = self.files[source]
        table = Artifact(subject_folder(file.path, "actions", file.subject)).read(part)
        keys = row_keys({VISITOR: to_arrow(table[VISITOR])}, [VISITOR])
        table = table.append_column(SOURCE, pa.repeat(source, len(table)))
        name = f"{source:06}-{part:06}.arrow"
        scatter(
            table.append_column(QUERY, pa.array(keys)),
            self.out / _BY_VISITOR / name,
            self.n_buckets,
        )
        origins = ((source, line) for line in table[LINE].to_pylist())
        return Tagging.of(zip(actions_in(table), origins, strict=True))

    def link(self, bucket: int) -> Counter[str]:
        """Returns what was left out, and how many choices and clicks there were."""
        table = gather(self.out / _BY_VISITOR, bucket)
        counts = Counter({NO_VISITOR: table[VISITOR].null_count})
        table = table.filter(table[VISITOR].is_valid())
        actions = list(actions_in(table))
        origins = table.select([SOURCE, LINE]).to_pylist()
        rows = []
        items = _Descriptions()
        for index, linked in Linker().link(actions):
            action = actions[index]
            if reason := self._why_left_out(action, origins[index], is_copy=linked is None):
                counts[reason] += 1
                continue
            assert linked is not None
            rows += [row | origins[index] for row in linked]
            counts[_CHOICES] += bool(linked) and action.kind != IMPRESSION
            if action.kind == CLICK:
                counts[CLICK] += len(linked)
                counts[LINKED] += sum(bool(row["search_id"]) for row in linked)
            if not self.has_catalog and action.kind in (IMPRESSION, VIEW):
                items.add(action, origins[index], self.currency)
        self._write(rows, [*COLUMNS], self.out / _BY_FILE, bucket)
        self._write(items.rows(), ["item_id", *_DESCRIBING, CHANGED], self.out / _OF_ITEMS, bucket)
        return counts

    def _why_left_out(self, action: Action, origin: dict[str, int], is_copy: bool) -> str | None:
        if is_copy or (action.order and (origin[SOURCE], origin[LINE]) in self.repeated_orders):
            return REPEATED
        if action.kind in self.foreign_kinds:
            return FOREIGN
        return CROWDED if action.is_crowded else None

    def chunks(
        self,
        source: int,
        left_out: Counter[str],
        file: InputFile,
        context: ReadContext,
        seen: set[str],
    ) -> Iterator[Chunk]:
        """The `ChunkReader` for one file's linked rows."""
        earlier = self.files[source]
        context.rejections += [
            Rejection(*row) for row in json.loads((earlier.path / REJECTIONS).read_text())
        ]
        context.counts.update(earlier.filtered + left_out)
        if not self.n_buckets:
            return
        rows = gather(self.out / _BY_FILE, source).drop_columns(SOURCE)
        starts = range(0, len(rows), file.part_rows)
        chunks = (Chunk("events", rows.slice(start, file.part_rows)) for start in starts)
        yield from shaped(chunks, file, context, seen)
        items = gather(self.out / _OF_ITEMS, source).drop_columns(SOURCE)
        if names := [name for name in _DESCRIBING if items[name].null_count < len(items)]:
            described = Chunk("items", items.select(["item_id", *names, CHANGED, LINE]))
            yield from shaped(iter([described]), file, context, seen)

    def _write(
        self, rows: list[dict[str, Any]], names: list[str], folder: Path, bucket: int
    ) -> None:
        types = {name: _TYPES.get(name, pa.string()) for name in [*names, SOURCE, LINE]}
        table = pa.Table.from_pylist(rows, pa.schema(types))
        scatter_to(table, folder / f"{bucket:06}.arrow", table[SOURCE].to_numpy(), len(self.files))


class _Descriptions:
    """Without a catalog, what lists and product pages say of their items stands in for one.

    Carts and orders are left out, since their fields would tell which items were chosen.
    """

    def __init__(self) -> None:
        self._first: dict[tuple[Any, ...], tuple[int, dict[str, int]]] = {}

    def add(self, action: Action, origin: dict[str, int], currency: str) -> None:
        if currency and currency_code(action.currency) not in ("", currency):
            return
        for product in action.products:
            values = product.price, product.brand, product.category, product.title
            key = product.id, action.time // (86_400 * 10**6), *values
            if any(values) and action.time < self._first.get(key, (np.inf,))[0]:
                self._first[key] = action.time, origin

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"item_id": id, CHANGED: time, **dict(zip(_DESCRIBING, values, strict=True)), **origin}
            for (id, _, *values), (time, origin) in self._first.items()
        ]
