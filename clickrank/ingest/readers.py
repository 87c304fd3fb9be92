"""The reader of each log format: how it is recognised, and how its files become tables."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from clickrank.config import Columns, Dialect, formats
from clickrank.config.formats import LogFormat, is_traffic
from clickrank.events.vendors import sniffed_vendor
from clickrank.ingest.analytics import action_chunks
from clickrank.ingest.files import InputFile, shaped
from clickrank.ingest.judgments import QRELS, read_judgments, under_names
from clickrank.ingest.letor import read_letor
from clickrank.ingest.metarank import read_metarank
from clickrank.ingest.shapes import unnested
from clickrank.ingest.shops import with_orders_times, with_products_values
from clickrank.ingest.traffic import read_traffic, traffic_chunks
from clickrank.ingest.ubi import read_ubi
from clickrank.io.context import Chunk, ReadContext
from clickrank.io.formats.tables import is_binary, read_table
from clickrank.io.sources import Source
from clickrank.util.errors import ClickrankError


@dataclass(frozen=True)
class Reader:
    """Of plain tables. Each other format overrides what it does differently."""

    format: LogFormat

    def recognises(self, source: Source, dialect: Dialect) -> bool:
        return True

    def records(self, context: ReadContext) -> Iterator[Chunk]:
        """What a file holds, as far as that shows without a config."""
        return (Chunk("events", table) for table in read_table(context))

    def chunks(self, file: InputFile, context: ReadContext, seen: set[str]) -> Iterator[Chunk]:
        """The `ChunkReader` for training."""
        tables = read_table(context)
        if file.subject == "items":
            tables = with_products_values(tables, file.columns, context)
        if file.subject == "events" and file.columns.order:
            tables = with_orders_times(tables, file.columns)
        if file.subject in ("events", "activity"):
            tables = (unnested(table, file.columns, context) for table in tables)
        return shaped((Chunk(file.subject, table) for table in tables), file, context, seen)

    def activity(self, context: ReadContext) -> Iterator[pa.Table]:
        """A file of events for a model whose log had this format. It may be a table instead."""
        return read_table(context)


@dataclass(frozen=True)
class _Records(Reader):
    read: Callable[[ReadContext], Iterator[Chunk]]
    sign: str
    """A pattern that a file's first lines match."""

    def recognises(self, source: Source, dialect: Dialect) -> bool:
        if is_binary(source) or source.suffix == ".xml":
            return False
        with source.open(dialect.encoding) as file:
            return bool(re.search(self.sign, "".join(islice(file, 50))))

    def records(self, context: ReadContext) -> Iterator[Chunk]:
        return self.read(context)

    def chunks(self, file: InputFile, context: ReadContext, seen: set[str]) -> Iterator[Chunk]:
        return shaped(self.read(context), file, context, seen)

    def activity(self, context: ReadContext) -> Iterator[pa.Table]:
        if "json" not in context.source.suffix:
            return read_table(context)
        return (chunk.table for chunk in self.read(context) if chunk.subject == "events")


class _Judgments(_Records):
    def chunks(self, file: InputFile, context: ReadContext, seen: set[str]) -> Iterator[Chunk]:
        named = (
            Chunk(subject, under_names(table, file.columns, file.topics, context))
            for subject, table in self.read(context)
        )
        return shaped(named, file, context, seen)


class _Analytics(Reader):
    def recognises(self, source: Source, dialect: Dialect) -> bool:
        with suppress(ClickrankError):  # reading it as a table then says what is wrong
            return sniffed_vendor(source, dialect) == self.format.name
        return False

    def records(self, context: ReadContext) -> Iterator[Chunk]:
        return action_chunks(context, self.format.name)

    def chunks(self, file: InputFile, context: ReadContext, seen: set[str]) -> Iterator[Chunk]:
        """They are shaped once those of all files are linked."""
        return self.records(context)


class _ServiceLog(Reader):
    def recognises(self, source: Source, dialect: Dialect) -> bool:
        return is_traffic(source.name)

    def records(self, context: ReadContext) -> Iterator[Chunk]:
        return read_traffic(context, Columns.model_validate(self.format.columns), {})

    def chunks(self, file: InputFile, context: ReadContext, seen: set[str]) -> Iterator[Chunk]:
        return traffic_chunks(file, context, seen)


TABLES = Reader(formats.TABLE)
_JUDGMENTS_SIGN = (
    rf"\A\s?(?:{QRELS.pattern}) *\n|\A\s*[\d.]+ qid:\S+ # (?!docid)\S+ \S"
    r'|\ATeam Name,Case Name|"(?:query_doc_pairs|queries)"\s*:\s*\[\s*\{'
)
_UBI_SIGN = r'(?s)\A(?=.*"query_id").*"(?:action_name|user_query|query_response_hit_ids)"\s*:'
_METARANK_SIGN = r'"event"\s*:\s*"(?:ranking|interaction|item|metadata)"'
READERS = {
    reader.format.name: reader
    for reader in (
        _ServiceLog(formats.TRAFFIC),
        _Analytics(formats.GA4),
        _Analytics(formats.SEGMENT),
        _Analytics(formats.SNOWPLOW),
        _Judgments(formats.JUDGMENTS, read_judgments, _JUDGMENTS_SIGN),
        _Records(formats.LETOR, read_letor, r"(?m)^\s?\S+\s+qid:"),
        _Records(formats.UBI, read_ubi, _UBI_SIGN),
        _Records(formats.METARANK, read_metarank, _METARANK_SIGN),
        TABLES,
    )
}
"""In the order in which they are asked whether a file is theirs."""


def reader_for(source: Source, dialect: Dialect) -> Reader:
    return next(reader for reader in READERS.values() if reader.recognises(source, dialect))
