"""One input file to typed Parquet."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from clickrank.config import Columns, Config, Dialect
from clickrank.config.activity import implied_values
from clickrank.config.formats import FORMATS, TABLE, TRAFFIC, LogFormat, is_traffic
from clickrank.events.visitors import USUAL_NAMES
from clickrank.ingest.analytics import is_replaced
from clickrank.ingest.judgments import read_topics
from clickrank.ingest.shapes import filtered, one_row_per_item, outside_searches, require_column
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.content import as_it_stands
from clickrank.io.context import Chunk, ReadContext, Subject
from clickrank.io.fields import (
    ARRIVAL,
    CHANGED,
    EVENT_NAME,
    GRADE,
    IGNORED,
    LINE,
    MODEL_RANK,
    OFFERED,
    PREFIX,
    REPORTED,
    RETRY,
)
from clickrank.io.output import as_cells
from clickrank.io.remote import locate
from clickrank.io.sources import Source, find_sources
from clickrank.io.values.conversion import Kind, clean_text, convert
from clickrank.io.values.numbers import Clues, outcomes_as_digits, parse_numbers
from clickrank.io.values.schema import KindCounts, declared_kinds, infer, settled
from clickrank.io.values.times import day_clues, parse_times
from clickrank.traffic.bucket_log import copy_for_training
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names
from clickrank.util.workers import Threads
from encoders.columns.arrays import decoded, is_list, is_text, to_arrow

OUTSIDE = "events outside searches, which grade nothing"
REJECTIONS = "_rejections.json"
_TYPICAL_LIST = 25
_SUBJECTS: dict[str, Subject] = {
    "data.items": "items",
    "data.users": "users",
    "activity.events": "activity",
}


class InputFile(BaseModel):
    """A file, and all that decides how it is read."""

    source: Source
    subject: Subject
    format: str
    dialect: Dialect
    columns: Columns
    filter: dict[str, list[Any]]
    part_rows: int
    has_activity: bool = False
    """Whether rows outside searches are set apart as activity."""
    attributes: bool = False
    """Whether graded events outside searches are sought a search."""
    model: str | None = None
    """For a file of the service, the config's name."""
    kept: list[str] = []
    """Ignored columns that are read all the same, for baselines."""
    topics: dict[str, str] = {}
    """For judgments, the text of each query's id."""
    left_out: dict[str, str] = {}
    """The first file carries the names of the files that are passed over, with the reasons."""

    @property
    def log_format(self) -> LogFormat:
        return FORMATS[self.format]

    @property
    def is_traffic(self) -> bool:
        return self.log_format is TRAFFIC

    @property
    def late_filter(self) -> dict[str, list[Any]]:
        """The part of the filter that must wait until a search's records are joined."""
        if not self.log_format.spreads_searches:
            return {}
        return {name: kept for name, kept in self.filter.items() if name != self.columns.event}

    @property
    def unwanted(self) -> set[str]:
        return set(self.columns.ignore) - {*self.columns.named, *self.late_filter, *self.kept}


ChunkReader = Callable[[InputFile, ReadContext, set[str]], Iterator[Chunk]]
"""Yields a file's tables, and adds the names of all its columns to the set."""


@dataclass(frozen=True)
class IngestedFile(Artifact):
    url: str
    subject: Subject
    rows: dict[str, list[int]]
    """Per subject, the size of each part."""
    kind_counts: dict[str, dict[str, KindCounts]]
    """Per subject and column."""
    clues: dict[str, Clues]
    columns: list[str]
    """With the ignored ones."""
    filtered: Counter[str]
    notes: Counter[str]
    late_filter: dict[str, list[Any]]
    """Of a format that spreads a search over several records, to apply once they are joined."""
    left_out: dict[str, str]
    ranking_fields: list[str]
    is_traffic: bool = False
    """Whether the service wrote it."""
    modified: float | None = None
    """Of a catalog, when the file was written in which this content was first seen."""


def input_files(
    config: Config, fetched: Mapping[str, Sequence[Source]], workdir: Path
) -> list[InputFile]:
    """`fetched` has the files of the rows of the queries under each key."""
    data, files = config.data, dict[str, InputFile]()
    left_out: dict[str, str] = {}
    topics: dict[str, str] = {}
    for source in find_sources([data.topics] if data.topics else [], "topics"):
        topics |= read_topics(source, data.dialect)
    for key, locations in config.locations.items():
        subject, event = _SUBJECTS.get(key, "events"), key.partition("data.by_event.")[2]
        paths = [copy_for_training(own, workdir) for own in locations if isinstance(own, str)]
        sources = [*find_sources(paths, key, left_out), *fetched.get(key, ())]
        names = [source.name for source in sources]
        defaults: dict[str, str | None] = {}
        if config.recommend and subject == "events":
            defaults = implied_values(config.columns, config.recommend)
        for source in sources:
            if data.log_format.has_intraday_tables and is_replaced(source.name, names):
                left_out[source.name] = "replaced by the table of the whole day"
                continue
            constants = defaults | source.partition
            if event:
                constants[str(config.columns.event)] = event
            format = _format_of(source, subject, data.log_format)
            file = InputFile(
                source=as_it_stands(source).model_copy(update={"partition": constants}),
                subject=subject,
                format=format.name,
                dialect=data.dialect,
                columns=config.columns.model_copy(update={"allow": []}),
                filter=data.filter if subject == "events" else {},
                part_rows=config.limits.part_rows,
                model=config.name if format is TRAFFIC else None,
                kept=config.baseline_columns,
                topics=topics if format.has_ratings else {},
                has_activity=bool(config.activity) and (format is TRAFFIC or not config.recommend),
                attributes=config.labels.attribution_seconds(format is TRAFFIC) > 0,
            )
            files.setdefault(source.location, file)  # a catalog may lie among the logs
    first, *others = sorted(files.values(), key=lambda f: (f.subject != "events", f.subject))
    left_out = {name: left_out[name] for name in sorted(left_out) if name not in files}
    return [first.model_copy(update={"left_out": left_out}), *others]


def _format_of(source: Source, subject: Subject, configured: LogFormat) -> LogFormat:
    """The service's files are known by their names, so they may lie beside any others."""
    if subject in ("events", "activity") and is_traffic(source.name):
        return TRAFFIC
    return configured if subject == "events" and configured is not TRAFFIC else TABLE


def subject_folder(artifact: Path, subject: Subject, main: Subject) -> Path:
    """A log may also describe items, users or searches, which get folders of their own."""
    return artifact if subject == main else artifact / f"_{subject}"


def ingest_file(out: Path, file: InputFile, read: ChunkReader) -> IngestedFile:
    keys = filter(None, [file.columns.item_key, file.columns.user_key])
    context = ReadContext(file.source, file.dialect, file.part_rows, [*file.columns.named, *keys])
    rows: dict[str, list[int]] = {}
    kind_counts: dict[str, dict[str, KindCounts]] = {}
    clues: dict[str, Clues] = {}
    columns: set[str] = set()

    def numbered() -> Iterator[tuple[int, Chunk]]:
        for chunk in read(file, context, columns):
            sizes = rows.setdefault(chunk.subject, [])
            sizes.append(len(chunk.table))
            yield len(sizes) - 1, chunk

    def store(job: tuple[int, Chunk]) -> tuple[Subject, dict[str, KindCounts], dict[str, Clues]]:
        part, (subject, table) = job
        file_schema, new_clues = dict[str, KindCounts](), dict[str, Clues]()
        if subject not in ("activity", "actions", "lists", "misses"):
            table, file_schema, new_clues = _typed(table, file)
        write_part(subject_folder(out, subject, file.subject), part, table)
        return subject, file_schema, new_clues

    for subject, file_schema, new_clues in Threads().map(store, numbered()):
        clues |= {name: new | clues.get(name, {}) for name, new in new_clues.items() if new}
        for name, counts in file_schema.items():
            kind_counts.setdefault(subject, {}).setdefault(name, Counter()).update(counts)
    if file.subject in ("items", "users") and not any(rows.get(file.subject, [])):
        raise ClickrankError(f"{file.source.name} (data.{file.subject}) has no rows.")
    if not rows and not context.rejections and not +context.counts:
        context.notes["empty files"] += 1
    (out / REJECTIONS).write_text(json.dumps(context.rejections))
    return IngestedFile(
        out,
        file.source.name,
        file.subject,
        rows,
        kind_counts,
        clues,
        sorted(columns),
        +context.counts,
        +context.notes,
        file.late_filter,
        file.left_out,
        sorted(context.ranking_fields),
        file.is_traffic,
        _modified(file.source) if file.subject == "items" else None,
    )


def _modified(source: Source) -> float:
    filesystem, path = locate(source.url)
    try:
        return float(filesystem.modified(path).timestamp())
    except NotImplementedError:  # as over HTTP
        return time.time()


def shaped(
    chunks: Iterator[Chunk], file: InputFile, context: ReadContext, seen: set[str]
) -> Iterator[Chunk]:
    """Under the config's names, filtered, and with a row for each event and item."""
    columns = file.columns
    catalog_names = [columns.changed, columns.item_key, columns.user_key]
    known = [*columns.named, *columns.ignore, *file.filter, *filter(None, catalog_names)]
    early = {name: kept for name, kept in file.filter.items() if name not in file.late_filter}
    if file.log_format.spreads_searches:  # its impressions name no event
        early = {name: [*kept, ""] for name, kept in early.items()}
    for subject, table in chunks:
        table = table.rename_columns(match_names(table.column_names, known))
        seen.update(name for name in table.column_names if name != LINE)
        if subject == "activity":
            yield Chunk(subject, table)
            continue
        sets_apart = subject == "events" and (file.has_activity or file.attributes)
        if sets_apart and (outside := outside_searches(table, columns, file.attributes)).any():
            yield from _outside_chunks(table.filter(outside), file, context)
            table = table.filter(~outside)
            if not len(table):
                continue
        if subject == "events":
            table = filtered(table, early, context)
        if subject == "events" and columns.parallel:
            for start in range(0, len(table), step := max(file.part_rows // _TYPICAL_LIST, 1)):
                rows = one_row_per_item(table.slice(start, step), columns, context)
                yield Chunk(subject, own_columns(rows, subject, file))
        else:
            yield Chunk(subject, own_columns(table, subject, file))


def _outside_chunks(table: pa.Table, file: InputFile, context: ReadContext) -> Iterator[Chunk]:
    if file.has_activity:
        yield Chunk("activity", table)
    if not file.attributes:
        context.counts["rows outside searches, which count as activity"] += len(table)
        return
    columns = file.columns
    if not columns.event:  # in a log of lists, such a row has the chosen item, and a filter's name
        given = dict(zip(table.column_names, table.columns, strict=True))
        for name, others in ((columns.item, columns.chosen), ("event", ["event", *file.filter])):
            if present := [other for other in others if other in table.column_names]:
                given[name] = table[present[0]]
        table = pa.table(given)
    yield Chunk("reported", outcomes(table, file, context))


def outcomes(events: pa.Table, file: InputFile, context: ReadContext) -> pa.Table:
    """What grading needs of events that come apart from their search's rows.

    Their other fields describe the outcome, so they would leak the label.
    """
    columns = file.columns
    event = columns.event or "event"
    events = filtered(events, {n: kept for n, kept in file.filter.items() if n == event}, context)
    keys = columns.search or columns.query

    def column(name: str) -> pa.Array:
        return to_arrow(events[name]) if name in events.column_names else pa.nulls(len(events))

    needed = [*keys, columns.item, *filter(None, [columns.time]), LINE]
    optional = [columns.user, columns.session, columns.position, ARRIVAL, RETRY]
    optional += [USUAL_NAMES["user"], USUAL_NAMES["session"]]  # an erased user may be named so
    names = [*needed, *(name for name in optional if name and name in events.column_names)]
    table = pa.table({name: column(name) for name in names} | {EVENT_NAME: column(event)})
    if file.attributes and columns.search:
        return table
    has_key = [table[key].is_valid().to_numpy() for key in keys]
    inside = np.all(has_key, axis=0) if columns.search else np.any(has_key, axis=0)
    context.counts[OUTSIDE] += int((~inside).sum())
    return table.filter(inside)


def own_columns(table: pa.Table, subject: Subject, file: InputFile) -> pa.Table:
    """Without those to ignore."""
    columns, url = file.columns, file.source.name
    if file.log_format.is_table:
        table = _keyed_as_the_log(table, subject, file)
    if subject != "events" and columns.changed in table.column_names:
        table = table.rename_columns({columns.changed: CHANGED})
    ours = [LINE, GRADE, CHANGED]
    if file.is_traffic:
        ours += [MODEL_RANK, ARRIVAL, OFFERED, REPORTED]
    for name in table.column_names:
        if name.startswith(PREFIX) and name not in (*ours, *columns.ignore):
            raise ClickrankError(
                f"{url}: names that start with {PREFIX} are reserved. "
                f"Rename {name!r} or add it to columns.ignore."
            )
    if subject == "items":
        return with_ignored_as_text(table, file)
    return table.select([name for name in table.column_names if name not in file.unwanted])


def with_ignored_as_text(items: pa.Table, file: InputFile) -> pa.Table:
    """Rules may read them. As text, no value in them can stop a run."""
    for name in file.unwanted.intersection(items.column_names):
        values = to_arrow(items[name])
        items = items.drop_columns(name)
        with suppress(pa.ArrowException):  # bytes that are no text
            if is_list(values.type) and is_text(values.type.value_type):
                items = items.append_column(IGNORED + name, values.cast(pa.list_(pa.string())))
            elif not pa.types.is_nested(values.type):
                items = items.append_column(IGNORED + name, as_cells(values))
    return items


def _keyed_as_the_log(table: pa.Table, subject: Subject, file: InputFile) -> pa.Table:
    """With its id column named as the log names it."""
    columns, role = file.columns, "user" if subject == "users" else "item"
    name = getattr(columns, role)
    key = None if subject == "events" else getattr(columns, f"{role}_key")
    require_column(table, key or name, f"columns.{role}{'_key' if key else ''}", file.source.name)
    if subject == "items" and columns.changed:
        require_column(table, columns.changed, "columns.changed", file.source.name)
    if key in (None, name):
        return table
    if name in table.column_names:
        raise ClickrankError(
            f"{file.source.name} has both {name!r} (columns.{role}) and {key!r} "
            f"(columns.{role}_key). Rename {name!r} in it, or remove columns.{role}_key."
        )
    return table.rename_columns({key: name})


def _typed(
    table: pa.Table, file: InputFile
) -> tuple[pa.Table, dict[str, KindCounts], dict[str, Clues]]:
    declared = declared_kinds(file.columns)
    arrays, file_schema = {}, {}
    clues: dict[str, Clues] = {name: {} for name in table.column_names}
    for name in table.column_names:
        arrays[name] = values = to_arrow(table[name])
        if name == CHANGED and is_text(values.type):
            clues[name] = day_clues(clean_text(values.unique().cast(pa.string())))
        if name.startswith(PREFIX):
            continue
        try:
            if name in declared and not is_list(values.type):
                arrays[name] = _as_declared(name, values, declared[name], file, clues[name])
                file_schema[name] = KindCounts({declared[name]: len(values) - values.null_count})
            else:
                arrays[name], file_schema[name] = infer(name, values, file.dialect, clues[name])
        except (ClickrankError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            if file.is_traffic:  # `label` sets aside the values that are to blame
                file_schema[name] = KindCounts(category=len(values) - values.null_count)
                continue
            remedy = "" if name in declared else " Or add the column to columns.ignore."
            raise ClickrankError(f"{file.source.name}, column {name!r}: {error}{remedy}") from None
    return pa.table(arrays), file_schema, clues


def _as_declared(
    name: str, values: pa.Array, kind: Kind, file: InputFile, clues: Clues
) -> pa.Array:
    """Text stays text if it is ambiguous, or has an unreadable value for `label` to quote."""
    if kind == "category":
        return values
    if kind == "list" or not is_text((values := decoded(values)).type):
        typed = convert(values, kind, file.dialect, file.columns.lists.get(name))
        return typed if kind == "list" or typed.null_count == values.null_count else values
    levels = values.dictionary_encode()
    texts = clean_text(levels.dictionary.cast(pa.string()))
    if name == file.columns.label:
        texts = outcomes_as_digits(texts)
    dialect, certain = settled(texts, kind, file.dialect, clues)
    typed = parse_times(texts, dialect) if kind == "time" else parse_numbers(texts, dialect.decimal)
    is_lossless = certain and typed.null_count == texts.null_count
    return (typed if is_lossless else texts).take(levels.indices)
