"""Files that hold one table, whatever their format."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.config import Dialect
from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE
from clickrank.io.formats.delimited import read_delimited
from clickrank.io.formats.feeds import read_feed
from clickrank.io.formats.json_lines import read_json_lines
from clickrank.io.formats.workbooks import STARTS, WORKBOOKS, read_workbook
from clickrank.io.sources import Source
from clickrank.util.errors import ClickrankError
from encoders.columns.arrays import is_list, list_lengths, to_arrow

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
_XML = re.compile(r"<(\?xml|rss|feed|html|table|!doctype)\b", re.IGNORECASE)
BATCHES = ".clickrank-rows"


def read_table(context: ReadContext) -> Iterator[pa.Table]:
    source = context.source
    for table in reader_of(source, context.dialect)(context):
        # A nameless column is a saved index, or the gap after a trailing separator.
        table = table.select([index for index, name in enumerate(table.column_names) if name])
        for name, count in Counter(table.column_names).items():
            if count > 1:
                raise ClickrankError(f"{source.name} has {count} columns {name!r}. Rename one.")
        for name, value in source.partition.items():
            if name not in table.column_names:
                value = pa.scalar(value, pa.string())
                table = table.append_column(name, pa.repeat(value, len(table)))
        yield table


def reader_of(source: Source, dialect: Dialect) -> Callable[[ReadContext], Iterator[pa.Table]]:
    """By how the file starts, unless its name says what it is."""
    if source.suffix in JSON_LINES:
        return read_json_lines
    if is_binary(source):
        if source.suffix in WORKBOOKS:
            return read_workbook
        return read_batch_file if source.suffix == BATCHES else _read_parquet
    if source.suffix == ".xml":  # which declares its own encoding
        return read_feed
    with source.open(dialect.encoding) as file:
        start = file.read(64).lstrip()
    if _XML.match(start):
        return read_feed
    return read_json_lines if start.startswith("{") else read_delimited


def is_binary(source: Source) -> bool:
    if source.suffix in (BATCHES, *PARQUET):
        return True
    with source.open() as file:
        return file.read(4) in (STARTS if source.suffix in WORKBOOKS else [b"PAR1"])


def _plain(values: pa.Array) -> pa.Array:
    """In the types that Arrow's functions take: no views and no extensions."""
    if values.type == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if isinstance(values, pa.ExtensionArray):
        return _plain(values.storage)
    if isinstance(values, pa.ListViewArray | pa.LargeListViewArray) or (
        is_list(values.type) and _plain(values.values[:0]).type != values.type.value_type
    ):
        offsets = np.r_[0, list_lengths(values).cumsum()]
        return pa.ListArray.from_arrays(offsets, _plain(values.flatten()), mask=values.is_null())
    views = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return values.cast(views[values.type]) if values.type in list(views) else values


def without_structs(table: pa.Table) -> pa.Table:
    """Their fields become columns named `outer.inner`."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _read_parquet(context: ReadContext) -> Iterator[pa.Table]:
    first = 1
    with context.source.open() as file:
        # Nanoseconds, the default, would wrap INT96 dates such as 9999-12-31 around.
        parquet = pq.ParquetFile(file, pre_buffer=False, coerce_int96_timestamp_unit="us")
        for batch in parquet.iter_batches(context.chunk_rows):
            table = without_structs(pa.table(batch))
            table = pa.table([_plain(to_arrow(c)) for c in table.columns], table.column_names)
            indexes = [name for name in table.column_names if name.startswith("__index_level_")]
            lines = pa.array(np.arange(first, first + len(table)))
            yield table.drop_columns(indexes).append_column(LINE, lines)
            first += len(table)


def append_batch(path: Path, table: pa.Table) -> None:
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with path.open("ab") as file, pa.ipc.new_stream(file, table.schema, options=options) as stream:
        stream.write_table(table)


def read_batch_file(context: ReadContext) -> Iterator[pa.Table]:
    first = 1
    with context.source.open() as file:
        while file.read(1):
            file.seek(-1, 1)
            table = pa.ipc.open_stream(file).read_all()
            table = table.append_column(LINE, pa.array(np.arange(first, first + len(table))))
            for start in range(0, len(table), context.chunk_rows):
                yield table.slice(start, context.chunk_rows)
            first += len(table)
