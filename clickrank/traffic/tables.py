"""A file of the service's log as tables, under the config's column names."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from clickrank.config import Columns
from clickrank.io.context import Chunk, ReadContext, Subject
from clickrank.io.fields import MODEL_RANK, PREFIX
from clickrank.io.formats.json_lines import MAX_BUFFERED, flatten
from clickrank.io.ingest import InputFile, outcomes, own_columns
from clickrank.io.shapes import filtered
from clickrank.traffic.log import numbered_records
from clickrank.traffic.names import EventNames
from clickrank.traffic.records import Answer, Record, n_rows
from clickrank.traffic.rows import OWN_COLUMNS, as_rows
from clickrank.util.names import match_names
from encoders.columns.arrays import is_list

Filter = Mapping[str, Sequence[object]]


def read_traffic(context: ReadContext, columns: Columns, wanted: Filter) -> Iterator[Chunk]:
    """The answers' rows as "events", and the rows sent to `/events` as "reported"."""
    for subject, records in _batches(context):
        table = as_rows(records, EventNames(columns, wanted))
        names = [field.name for field in table.schema if _is_usable(field)]
        for name in set(table.column_names) - set(names):
            context.notes[f"values of {name!r} left out: its name or shape is no column's"] += (
                len(table) - table[name].null_count
            )
        table = table.select(names)
        if answers := [record for _, record in records if isinstance(record, Answer)]:
            context.ranking_fields.update(name for a in answers for name in flatten(a.query))
            ranks = np.concatenate(list(map(_model_ranks, answers)))
            table = table.append_column(MODEL_RANK, pa.array(ranks))
            # A filter may be meant for older files beside these, so rows without its column stay.
            own = {name: [*kept, ""] for name, kept in wanted.items() if name in names}
            table = filtered(table, own, context)
        yield Chunk(subject, table)


def traffic_chunks(file: InputFile, context: ReadContext, seen: set[str]) -> Iterator[Chunk]:
    """The `ChunkReader` for a file of the service."""
    columns = file.columns
    for subject, table in read_traffic(context, columns, file.filter):
        table = table.rename_columns(
            match_names(table.column_names, [*columns.named, *columns.ignore])
        )
        seen.update(name for name in table.column_names if name not in OWN_COLUMNS)
        if file.subject == "activity" or (subject == "reported" and file.has_activity):
            yield Chunk("activity", table)
        if file.subject == "events" and subject == "reported":
            yield Chunk(subject, outcomes(table, file, context))
        elif file.subject == "events":
            table = table if columns.event else table.drop_columns("event")
            yield Chunk(subject, own_columns(table, subject, file))


def _is_usable(field: pa.Field) -> bool:
    """Callers may send any JSON, and one such request must not stop every later run."""
    inner = field.type.value_type if is_list(field.type) else field.type
    is_reserved = field.name.startswith(PREFIX) and field.name not in OWN_COLUMNS
    return bool(field.name) and not is_reserved and not pa.types.is_nested(inner)


def _batches(context: ReadContext) -> Iterator[tuple[Subject, list[tuple[int, Record]]]]:
    pending: dict[Subject, list[tuple[int, Record]]] = {"events": [], "reported": []}
    sizes = dict.fromkeys(pending, 0)
    for line, record in numbered_records(context):
        subject: Subject = "events" if isinstance(record, Answer) else "reported"
        if not (size := n_rows(record)):
            context.counts["answers of no items skipped"] += subject == "events"
            continue
        pending[subject].append((line, record))
        sizes[subject] += size
        if sizes[subject] >= min(context.chunk_rows, MAX_BUFFERED):
            yield subject, pending[subject]
            pending[subject], sizes[subject] = [], 0
    yield from ((subject, records) for subject, records in pending.items() if records)


def _model_ranks(answer: Answer) -> np.ndarray:
    """Missing for the model's last item too: it had no chance to move down, as others had."""
    size = len(answer.items)
    if not answer.explored or not answer.model_ranks:
        return np.full(size, np.nan, np.float32)
    ranks = np.array(answer.model_ranks, np.float32)
    return np.where(ranks < answer.offset + size + answer.later, ranks, np.float32("nan"))
