"""A file of a database's rows: Arrow streams end to end, since each batch has its own types."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE

BATCHES = ".clickrank-rows"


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
