"""Delimited files (CSV, TSV). All columns are read as text, so ids such as `007` survive."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE
from clickrank.io.formats.quotes import quotes_are_text, require_closed_quotes
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical

SEPARATORS = ",;\t|"
_WRAPPED_LINE = re.compile(rf'"(?=.*[{SEPARATORS}])(?:[^"]|"")*+"[,;]*')
_HEAD_LINES = 60
_BLOCK_BYTES = 4 << 20


class Header(NamedTuple):
    separator: str
    names: list[str]
    line: int


def read_delimited(context: ReadContext) -> Iterator[pa.Table]:
    header = _find_header(context)
    if header is None:
        return
    malformed: list[Any] = []

    def skip_malformed(row: Any) -> str:
        malformed.append(row)
        return "skip"

    placeholders = [f"c{number}" for number in range(len(header.names))]
    lines, width = _LineCounter(header.line), len(header.names)
    unquoted = header.separator == "\t" and quotes_are_text(context, header.line, width)
    check_quotes = cache(
        partial(require_closed_quotes, context, header.separator, header.line, width)
    )
    with context.source.open() as file, _on_parse_error(check_quotes):
        reader = arrow_csv.open_csv(
            file,
            arrow_csv.ReadOptions(
                use_threads=False,  # with threads, Arrow gives malformed rows no row number
                block_size=_BLOCK_BYTES,
                skip_rows=header.line - 1,
                column_names=placeholders,
                encoding=context.dialect.encoding.removesuffix("-sig"),
            ),
            arrow_csv.ParseOptions(
                delimiter=header.separator,
                quote_char=False if unquoted else '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip_malformed,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(placeholders, pa.string())),
        )
        for table in _in_chunks(reader, context.chunk_rows):
            numbers = lines.number(table, malformed)
            if lines.records_with_breaks:
                check_quotes()
            table = table.rename_columns(header.names).append_column(LINE, pa.array(numbers))
            yield _data_rows(table, header, context)
    if any("\n" in row.text.strip() for row in malformed):
        check_quotes()
    for row in malformed:
        if row.text.strip(header.separator + " \t"):
            reason = f"{row.actual_columns} fields instead of {row.expected_columns}"
            context.reject(lines.line_of(row.number), reason, row.text)


@contextmanager
def _on_parse_error(check: Callable[[], None]) -> Iterator[None]:
    """An open quote makes one value of many lines, which Arrow refuses if it outgrows a block."""
    try:
        yield
    except pa.ArrowInvalid:
        check()
        raise


def _find_header(context: ReadContext) -> Header | None:
    """The row and separator that give most of the expected names, then the most common width."""
    with context.source.open(context.dialect.encoding) as file:
        head = [line.lstrip("\ufeff") for line in islice(file, _HEAD_LINES)]
    if any("\0" in line for line in head):
        raise context.source.wrong_encoding()
    filled_lines = [line.strip() for line in head if line.strip()]
    if filled_lines and all(map(_WRAPPED_LINE.fullmatch, filled_lines)):
        raise ClickrankError(
            f"In {context.source.name}, each whole line is wrapped in quotes, as if it were one "
            "cell. Split the lines into columns and save it again, or use the original file."
        )
    expected, candidates = set(map(canonical, context.expected)), []
    for separator in SEPARATORS:
        rows = [next(csv.reader([line[:100_000]], delimiter=separator), []) for line in head]
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        widths = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells)
        for index, row in enumerate(rows):
            if filled[index]:
                matches = len(expected.intersection(map(canonical, row)))
                support = widths[len(row)] if len(row) > 1 and 2 * filled[index] > len(row) else 0
                header = Header(separator, [cell.strip() for cell in row], index + 1)
                candidates.append(((matches, support, -index, len(row)), header))
    return max(candidates)[1] if candidates else None


def _in_chunks(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        pending.append(batch)
        if sum(map(len, pending)) >= rows:
            yield pa.Table.from_batches(pending).combine_chunks()
            pending = []
    if pending:
        yield pa.Table.from_batches(pending).combine_chunks()


def _data_rows(table: pa.Table, header: Header, context: ReadContext) -> pa.Table:
    """Without the header, its repeats in concatenated files, and blank rows."""
    headers = _rows_equal_to(table, header.names)
    blanks = _rows_equal_to(table, [""] * len(header.names))
    context.notes["repeated header rows skipped"] += int(
        (table[LINE].take(headers).to_numpy() != header.line).sum()
    )
    if not len(headers) and not len(blanks):
        return table
    if not len(blanks) and headers.tolist() == [0]:  # the usual case needs no copy
        return table.slice(1)
    keep = np.ones(len(table), bool)
    keep[headers] = keep[blanks] = False
    return table.filter(keep)


def _rows_equal_to(table: pa.Table, cells: list[str]) -> np.ndarray:
    rows = np.arange(len(table))
    for number, cell in enumerate(cells):
        values = table.column(number).take(rows) if number else table.column(0)
        rows = rows[pc.equal(pc.utf8_trim(values, " \t\ufeff"), cell).to_numpy()]
    return rows


class _LineCounter:
    """Converts Arrow's record numbers to line numbers, as quoted values may span lines."""

    def __init__(self, first: int):
        self.next_record = first
        self.records_with_breaks: list[int] = []

    def number(self, table: pa.Table, malformed: list[Any]) -> np.ndarray:
        skipped = [row.number for row in malformed if row.number >= self.next_record]
        records = np.arange(self.next_record, self.next_record + len(table) + len(skipped))
        records = records[~np.isin(records, skipped)][: len(table)] if skipped else records
        self.next_record = int(records[-1]) + 1 if len(records) else self.next_record
        for column in table.columns:
            characters = column.chunk(0).buffers()[2] if len(table) else None
            if characters and (np.frombuffer(characters, np.uint8) == ord("\n")).any():
                breaks = pc.count_substring(column, "\n").to_numpy()
                self.records_with_breaks += np.repeat(records, breaks).tolist()
        self.records_with_breaks.sort()
        return records + np.searchsorted(self.records_with_breaks, records)

    def line_of(self, record: int) -> int:
        return record + int(np.searchsorted(self.records_with_breaks, record))
