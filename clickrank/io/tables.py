"""Files that hold one table, whatever their format."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.io.context import ReadContext
from clickrank.io.delimited import read_delimited
from clickrank.io.fields import LINE
from clickrank.io.records import read_json_lines
from clickrank.util.errors import ClickrankError

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")


def read_table(context: ReadContext) -> Iterator[pa.Table]:
    source = context.source
    if source.suffix in (".xlsx", ".xls", ".ods"):
        raise ClickrankError(f"{source.url} is a workbook. Save the sheet as CSV.")
    readers = dict.fromkeys(PARQUET, _read_parquet) | dict.fromkeys(JSON_LINES, read_json_lines)
    for table in readers.get(source.suffix, read_delimited)(context):
        # A nameless column is a saved index, or the gap after a trailing separator.
        table = table.select([index for index, name in enumerate(table.column_names) if name])
        for name, count in Counter(table.column_names).items():
            if count > 1:
                raise ClickrankError(f"{source.url} has {count} columns {name!r}. Rename one.")
        for name, value in source.partition.items():
            if name not in table.column_names:
                value = pa.scalar(value, pa.string())
                table = table.append_column(name, pa.repeat(value, len(table)))
        yield table


def _read_parquet(context: ReadContext) -> Iterator[pa.Table]:
    first = 1
    with context.source.open() as file:
        for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(context.chunk_rows):
            table = pa.Table.from_batches([batch])
            while any(pa.types.is_struct(field.type) for field in table.schema):
                table = table.flatten()
            indexes = [name for name in table.column_names if name.startswith("__index_level_")]
            lines = pa.array(np.arange(first, first + len(table)))
            yield table.drop_columns(indexes).append_column(LINE, lines)
            first += len(table)
