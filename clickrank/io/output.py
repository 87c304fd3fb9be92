"""Writing a stream of tables to one file, in the format given by its suffix."""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec.utils import infer_compression
from pyarrow import csv as arrow_csv

from clickrank.io.formats.tables import JSON_LINES, PARQUET
from clickrank.io.remote import explained, locate
from clickrank.io.sources import Source
from clickrank.io.values.conversion import per_level
from clickrank.util.errors import ClickrankError
from clickrank.util.files import replacing
from encoders.columns.arrays import decoded, is_text, to_arrow

DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^(?:[\t\r]|\s*[-+=@])"
# A signed number, or an id such as -x7Kq or @name. Neither can call a function or a program.
_HARMLESS = r"(?:[-+][0-9.,]*(?:[eE][-+]?[0-9]+)?|[-+@](?=.*[A-Za-z])[\w-]+)\Z"


def spreadsheet_safe(text: str) -> str:
    """With an apostrophe before it, if a spreadsheet would run it as a formula."""
    return f"'{text}" if re.match(_FORMULA, text) and not re.match(_HARMLESS, text) else text


def check_output(output: str) -> None:
    name = Path(output.lower())
    suffix = name.with_suffix("").suffix if infer_compression(name.name) else name.suffix
    if suffix not in (*DELIMITERS, *PARQUET, *JSON_LINES):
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
        with explained("write", output):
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
                cells = [_safe_cells(to_arrow(column)) for column in table.columns]
                names = list(map(spreadsheet_safe, table.column_names))
                options = arrow_csv.WriteOptions(
                    include_header=not number, delimiter=DELIMITERS[suffix]
                )
                arrow_csv.write_csv(pa.table(cells, names), file, options)


def _safe_cells(values: pa.Array) -> pa.Array:
    values = as_cells(values) if pa.types.is_nested(values.type) else decoded(values)
    if not is_text(values.type) or not pc.match_substring_regex(values, _FORMULA).true_count:
        return values
    return per_level(values, lambda texts: pa.array(map(spreadsheet_safe, texts.to_pylist())))


def as_cells(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        cells = (v if v is None else _json(v) for v in values.to_pylist())
        return pa.array(cells, pa.string())
    return decoded(values).cast(pa.string())


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
