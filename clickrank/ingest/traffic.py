"""A file of the service's log as tables, under the config's column names."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Columns
from clickrank.events.event import EventNames
from clickrank.ingest.files import InputFile, outcomes, own_columns, with_ignored_as_text
from clickrank.ingest.shapes import filtered
from clickrank.io.context import Chunk, ReadContext, Subject
from clickrank.io.fields import MODEL_RANK, PREFIX
from clickrank.io.formats.json_lines import MAX_BUFFERED
from clickrank.io.values.numbers import EITHER, matches
from clickrank.io.values.schema import Schema
from clickrank.io.values.times import SHORT_DATE
from clickrank.traffic.limits import MAX_MEMBERS, leaves
from clickrank.traffic.log import numbered_records
from clickrank.traffic.records import (
    Answer,
    ItemChanges,
    Record,
    n_rows,
)
from clickrank.traffic.tables import UNFIT, as_item_rows, as_rows
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names
from encoders.columns.arrays import decoded, is_list, is_text, list_lengths, to_arrow

OF_OTHER_MODELS = "rows of recommendations, and of answers of the service's other models"
_DOUBTFUL = {"number": rf"{EITHER[1:-1]}\D*$", "time": SHORT_DATE}
"""Texts that can be read in two ways. Of a list, those with lists or objects inside."""
_NESTED = r"(?s)\[.*[\[{(]"
_ONE_BLANK_ITEM = {"items": [""], "engine_ranks": [0], "values": {}}
_BESIDE: tuple[Subject, ...] = ("lists", "misses")
"""Their rows are no records of the log, and so are not counted."""
Filter = Mapping[str, Sequence[object]]


def read_traffic(
    context: ReadContext,
    columns: Columns,
    wanted: Filter,
    model: str | None = None,
    with_lists: bool = False,
) -> Iterator[Chunk]:
    """The answers' rows as "events", those sent to `/events` as "reported", and "changes" to items.

    With `model`, the answers of a service's other models are "activity". `with_lists` adds
    "lists": a row for each candidate that was ranked for a first page; and "misses": a row for each
    search that had none.
    """
    for subject, records in _batches(context, model, with_lists):
        tabulate = as_item_rows if subject == "changes" else as_rows
        notes = Counter[str]() if subject in _BESIDE else context.notes  # or they would count twice
        table = tabulate(records, EventNames(columns, wanted), notes)
        names = table.column_names
        if subject == "events":
            answers = [record for _, record in records]
            asked = {name for answer in answers for name, _ in leaves(answer.query)}
            context.ranking_fields.update(asked.intersection(names))
            ranks = np.concatenate(list(map(_model_ranks, answers)))
            table = table.append_column(MODEL_RANK, pa.array(ranks))
            # A filter may be meant for older files beside these, so rows without its column stay.
            own = {name: [*kept, ""] for name, kept in wanted.items() if name in names}
            table = filtered(table, own, context)
        yield Chunk(subject, table)


def traffic_chunks(file: InputFile, context: ReadContext, seen: set[str]) -> Iterator[Chunk]:
    """The `ChunkReader` for a file of the service."""
    columns = file.columns
    with_lists = file.subject == "events"
    for subject, table in read_traffic(context, columns, file.filter, file.model, with_lists):
        table = table.rename_columns(
            match_names(table.column_names, [*columns.named, *columns.ignore])
        )
        if subject in _BESIDE:
            yield Chunk(
                subject, table.select([n for n in table.column_names if n not in file.unwanted])
            )
            continue
        seen.update(name for name in table.column_names if not name.startswith(PREFIX))
        if subject == "changes":
            if file.subject == "events":
                yield Chunk(subject, with_ignored_as_text(table, file))
            continue
        if file.subject == "activity" or (subject != "events" and file.has_activity):
            yield Chunk("activity", table)
        if file.subject == "activity":
            continue
        if subject == "activity":
            context.counts[OF_OTHER_MODELS] += len(table)
        elif subject == "reported":
            yield Chunk(subject, outcomes(table, file, context))
        else:
            table = table if columns.event else table.drop_columns("event")
            yield Chunk(subject, own_columns(table, subject, file))


def fitted(
    table: pa.Table, schema: Schema, lengths: Mapping[str, int], notes: Counter[str]
) -> pa.Table:
    """A part of the service's log, without the values that the whole log's kinds cannot hold.

    `lengths` has that of each column of vectors.
    """
    for place, name in enumerate(table.column_names):
        if name in schema.kinds:
            given = decoded(to_arrow(table[name]))
            values = _fitted(given, name, schema, lengths.get(name))
            notes[UNFIT.format(name)] += values.null_count - given.null_count
            table = table.set_column(place, name, values)
    return table


def _fitted(values: pa.Array, name: str, schema: Schema, length: int | None) -> pa.Array:
    kind = schema.kinds[name]
    takes_lists = kind in ("list", "vector")
    if is_list(values.type) and not takes_lists:  # among lists, a single value became a list of one
        values = pc.list_element(_without(values, list_lengths(values) != 1), 0)
    if pa.types.is_temporal(values.type) and kind == "number":
        return pa.nulls(len(values))
    if kind == "category" or not (takes_lists or is_text(values.type)):
        return values
    try:
        typed = schema.column(name, values, "")
    except ClickrankError:
        if not is_text(values.type):
            return pa.nulls(len(values))
        trimmed = pc.utf8_trim_whitespace(values)
        values = _without(values, matches(trimmed, _DOUBTFUL.get(kind, _NESTED)))
        try:
            typed = schema.column(name, values, "")
        except ClickrankError:
            return pa.nulls(len(values))
    if not takes_lists:
        return values
    lengths = list_lengths(typed)
    if kind == "list":
        return _without(typed, lengths > MAX_MEMBERS)
    return _without(typed, lengths != (length or lengths.max()))


def _without(values: pa.Array, is_unfit: np.ndarray | pa.Array) -> pa.Array:
    return values.take(pa.array(np.arange(len(values)), mask=np.asarray(is_unfit)))


def _batches(
    context: ReadContext, model: str | None, with_lists: bool
) -> Iterator[tuple[Subject, list[Any]]]:
    """Numbered records, of one kind each."""
    subjects: list[Subject] = ["events", "reported", "activity", "changes", *_BESIDE]
    pending: dict[Subject, list[Any]] = {subject: [] for subject in subjects}
    sizes = dict.fromkeys(pending, 0)
    for line, record in numbered_records(context):
        subject = _subject(record, model)
        records = {subject: record} if n_rows(record) else {}
        if not records:
            context.counts["answers of no items skipped"] += subject == "events"
        if with_lists and subject == "events" and isinstance(record, Answer) and not record.offset:
            if records:
                records["lists"] = _whole_list(record)
            else:
                records["misses"] = record.model_copy(update=_ONE_BLANK_ITEM)
        for kind, each in records.items():
            pending[kind].append((line, each))
            sizes[kind] += n_rows(each)
            if sizes[kind] >= min(context.chunk_rows, MAX_BUFFERED):
                yield kind, pending[kind]
                pending[kind], sizes[kind] = [], 0
    yield from ((subject, records) for subject, records in pending.items() if records)


def _whole_list(answer: Answer) -> Answer:
    """As the model saw it: in the engine's order, in which hidden items have no place."""
    ids, values = answer.ranked()
    ranks = list(range(1, len(ids) + 1))
    return answer.model_copy(update={"items": ids, "values": values, "engine_ranks": ranks})


def _subject(record: Record | ItemChanges, model: str | None) -> Subject:
    if not isinstance(record, Answer):
        return "changes" if isinstance(record, ItemChanges) else "reported"
    is_ours = record.for_model in (None, model) and not record.is_recommendation
    return "events" if is_ours or not model else "activity"


def _model_ranks(answer: Answer) -> np.ndarray:
    """Missing for the model's last item too: it had no chance to move down, as others had."""
    size = len(answer.items)
    if not answer.explored or not answer.model_ranks:
        return np.full(size, np.nan, np.float32)
    ranks = np.array(answer.model_ranks, np.float32)
    return np.where(
        (ranks > 0) & (ranks < answer.offset + size + answer.later), ranks, np.float32("nan")
    )
