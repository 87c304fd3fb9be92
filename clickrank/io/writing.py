"""Writing a stream of tables to one file, in the format given by its suffix."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import infer_compression
from pyarrow import csv as arrow_csv

from clickrank.io.sources import Source, locate
from clickrank.io.tables import JSON_LINES, PARQUET
from clickrank.util.errors import ClickrankError
from clickrank.util.files import replacing
from encoders.core.arrays import decoded, to_arrow

DELIMITERS = {".csv": ",", ".tsv": "\t"}


def check_output(output: str) -> None:
    if Source(url=output).suffix not in (*DELIMITERS, *PARQUET, *JSON_LINES):
        raise ClickrankError(
            f"Cannot tell the format of {output}. End it in .csv, .tsv, .parquet or .jsonl."
        )


def write_table(tables: Iterator[pa.Table], output: str) -> None:
    filesystem, path = locate(output)
    if "://" not in output:
        with replacing(Path(path)) as temporary:
            _write_local(tables, temporary)
        return
    with tempfile.TemporaryDirectory(prefix="clickrank-") as folder:
        _write_local(tables, temporary := Path(folder) / Path(path).name)
        filesystem.put_file(str(temporary), path)


def _write_local(tables: Iterator[pa.Table], path: Path) -> None:
    suffix = Source(url=str(path)).suffix
    filesystem, name = locate(str(path))
    with filesystem.open(name, "wb", compression=infer_compression(name)) as file:
        if suffix in PARQUET:
            first = next(tables)
            with pq.ParquetWriter(file, first.schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
        elif suffix in JSON_LINES:
            for table in tables:
                file.write("".join(_json(row) + "\n" for row in table.to_pylist()).encode())
        else:
            for number, table in enumerate(tables):
                nested = {f.name for f in table.schema if pa.types.is_nested(f.type)}
                cells = {
                    n: as_cells(to_arrow(table[n])) if n in nested else table[n]
                    for n in table.column_names
                }
                options = arrow_csv.WriteOptions(
                    include_header=not number, delimiter=DELIMITERS[suffix]
                )
                arrow_csv.write_csv(pa.table(cells), file, options)


def as_cells(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        cells = (v if v is None else _json(v) for v in values.to_pylist())
        return pa.array(cells, pa.string())
    return decoded(values).cast(pa.string())


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
