"""A caller's activity, from a frame or from files, as events."""

import os
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.activity.columns import EventReader, without_void_sales
from clickrank.activity.events import Events, searches_of, settled
from clickrank.activity.spec import Spec
from clickrank.config.formats import is_traffic
from clickrank.data.erased import ErasedRows
from clickrank.events.actions import Action
from clickrank.events.links import Linker
from clickrank.events.vendors import read_actions, sniffed_vendor
from clickrank.ingest.analytics import is_replaced
from clickrank.ingest.readers import READERS, TABLES
from clickrank.ingest.traffic import read_traffic
from clickrank.io.content import as_it_stands
from clickrank.io.context import ReadContext
from clickrank.io.sources import Source, find_sources
from clickrank.model.bundle import Bundle
from clickrank.ranking.reader import as_table
from clickrank.traffic.erasures import ErasedUser, erasures_beside
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing
from clickrank.util.notices import Notice

NOT_USED = "The model was trained without [activity], so the activity is not used."
PART_ROWS = 250_000
_MANY_ITEMS = 20
_ORIGIN = "The activity"
Activity: TypeAlias = pd.DataFrame | str | PathLike[str] | Sequence[str | PathLike[str]]
Parts = list[tuple[ReadContext, Iterable[pa.Table]]]


def read_activity(bundle: Bundle, paths: Sequence[str]) -> tuple[Events | None, list[str]]:
    """The distinct events of some files, and warnings."""
    left_out: dict[str, str] = {}
    parts: Parts = []
    sources = find_sources(paths, "--activity", left_out)
    reader = READERS[bundle.activity.spec.format] if bundle.activity else TABLES
    actions: list[Action] = []
    for source in map(as_it_stands, sources):
        context = ReadContext(source, bundle.schema.dialect, PART_ROWS, list(bundle.schema.kinds))
        if bundle.activity and is_traffic(source.name):
            chunks = read_traffic(context, bundle.columns, bundle.activity.spec.filter)
            parts.append((context, (c.table for c in chunks if c.subject != "changes")))
        elif not reader.format.needs_linking or not sniffed_vendor(source, context.dialect):
            parts.append((context, reader.activity(context)))
        elif not is_replaced(source.name, [other.name for other in sources]):
            actions += [action for _, action in read_actions(context, reader.format.name)]
            parts.append((context, []))
    linked = Linker().link([action for action in actions if action.visitor])
    if rows := [row for _, of_action in linked for row in of_action or ()]:
        context = ReadContext(Source(url="The export"), bundle.schema.dialect, PART_ROWS)
        parts.append((context, [pa.Table.from_pylist(rows)]))
    if users := erasures_beside(source.url for source in sources):
        parts = _without_erased(bundle, parts, users)
    events, warnings = _events(bundle, parts)
    return events, warnings + [f"{name} was not read: {why}." for name, why in left_out.items()]


def activity_of(bundle: Bundle, rows: Activity | pa.Table) -> tuple[Events | None, list[str]]:
    if isinstance(rows, str | PathLike):
        return read_activity(bundle, [os.fspath(rows)])
    if isinstance(rows, list | tuple) and all(isinstance(path, str | PathLike) for path in rows):
        return read_activity(bundle, [os.fspath(path) for path in rows])
    if not isinstance(rows, pd.DataFrame | pa.Table):
        raise ClickrankError(
            f"{_ORIGIN} must be a DataFrame, a path or a list of paths, not {type(rows).__name__}."
        )
    if isinstance(rows, pd.DataFrame):
        rows = as_table(rows, _ORIGIN)
    context = ReadContext(Source(url=_ORIGIN), bundle.schema.dialect, len(rows))
    return _events(bundle, [(context, [rows] if len(rows) else [])])


def require_matching_items(bundle: Bundle, events: Events | None, candidates: np.ndarray) -> None:
    """A few events may all be about new items; many are misspelt."""
    if not bundle.activity or events is None:
        return
    if len(items := pd.unique(events["item"])) < _MANY_ITEMS:
        return
    if not np.isin(items, candidates).any() and not bundle.activity.history.knows(items):
        raise ClickrankError(
            f"None of the activity's {len(items):,} items occurs in the candidates or in the "
            f"training log. Check that it spells {bundle.columns.item!r} as they do."
        )


def about_unknown_events(names: Iterable[str], spec: Spec) -> Notice:
    return Notice(
        "unknown_events",
        f"Events named {listing(map(repr, names))} change no ranking, since the model's training "
        f"saw none. It knows {listing(map(repr, spec.known_events or []), 15)}.",
    )


def _without_erased(bundle: Bundle, parts: Parts, users: list[ErasedUser]) -> Parts:
    erased = ErasedRows(users, bundle.columns, bundle.schema)
    read = [(context, list(tables)) for context, tables in parts]
    erased.find_searches(table for _, tables in read for table in tables)
    return [(context, [t.filter(~erased.mask(t)) for t in tables]) for context, tables in read]


def _events(bundle: Bundle, parts: Parts) -> tuple[Events | None, list[str]]:
    if not bundle.activity:
        return None, [NOT_USED]
    reader = EventReader(bundle.activity.spec, bundle.columns, bundle.schema)
    tables_read = [
        # The service logs a row per event, whatever the shape of the model's log.
        reader.single_events(reader.with_known_names(table), context)
        if is_traffic(context.source.name)
        else reader.read(table, context)
        for context, tables in parts
        for table in tables
    ]
    warnings = [
        f"{context.source.name}: {len(rejected):,} rows are left out, such as "
        + listing((f"row {row.line} ({row.reason})" for row in rejected), 3)
        + "."
        for context, _ in parts
        if (rejected := context.rejections)
    ]
    if unknown := +reader.unknown:
        warnings.append(str(about_unknown_events(unknown, bundle.activity.spec)))
    if not tables_read:
        return None, warnings
    events = without_void_sales(Events.joined(tables_read), bundle.activity.spec)
    return settled(events, searches_of(events)).distinct(), warnings
