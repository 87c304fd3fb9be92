"""Spreadsheets. A sheet is read as the CSV file that it would be saved as."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from clickrank.io.context import ReadContext
from clickrank.io.formats.delimited import read_delimited
from clickrank.io.sources import Source
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""Some programs give plain text such a name."""
MAX_BYTES = 100 << 20
_HEAD_ROWS = 60


class _Saved(Source):
    text: str

    @contextmanager
    def open(self, encoding: str | None = None) -> Iterator[IO[Any]]:
        yield io.StringIO(self.text) if encoding else io.BytesIO(self.text.encode())


def read_workbook(context: ReadContext) -> Iterator[pa.Table]:
    """The sheet with most of the expected names, or else the longest."""
    expected = set(map(canonical, context.expected))

    def merit(rows: list[list[Any]]) -> tuple[int, int]:
        names = {canonical(str(cell)) for row in rows[:_HEAD_ROWS] for cell in row}
        return len(expected & names), len(rows)

    sheets = list(filter(None, _sheets(context.source)))
    context.notes["other sheets of workbooks, which are not read"] += len(sheets[1:])
    text = io.StringIO()
    rows = max(sheets, key=merit, default=[])
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    source = _Saved(**context.source.model_dump(), text=text.getvalue())
    dialect = context.dialect.model_copy(update={"encoding": "utf-8"})
    return read_delimited(replace(context, source=source, dialect=dialect))


def _sheets(source: Source) -> list[list[list[Any]]]:
    with source.open() as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ClickrankError(f"{source.name} is over {MAX_BYTES >> 20} MB. Save its sheet as CSV.")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        return [sheet.to_python(skip_empty_area=False) for sheet in sheets]
    except CalamineError as error:
        raise ClickrankError(f"Cannot read the workbook {source.name}: {error}.") from None


def _cell(value: Any) -> Any:
    """A sheet holds every number as a float, and so every id that is made of digits."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
