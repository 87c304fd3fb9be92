"""Delimited files (CSV, TSV). All columns are read as text, so ids such as `007` survive."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE
from clickrank.io.sources import codec
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical

SEPARATORS = ",;\t|"
_WRAPPED_LINE = re.compile(rf'"(?=.*[{SEPARATORS}])(?:[^"]|"")*+"[,;]*')
UNNAMED = "column_{}"
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt\w*|totaal|totale)( \w+)?:?", re.IGNORECASE)
_HEAD_LINES = 60
_BLOCK_BYTES = 4 << 20
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # above what Arrow reads in one block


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
    lines = _LineCounter(header.line)
    unquoted = header.separator == "\t" and _quotes_are_text(context, header)
    check_quotes = cache(partial(_require_closed_quotes, context, header))
    with context.source.open() as file, _on_parse_error(check_quotes):
        reader = arrow_csv.open_csv(
            file,
            arrow_csv.ReadOptions(
                use_threads=False,  # with threads, Arrow gives malformed rows no row number
                block_size=_BLOCK_BYTES,
                skip_rows=header.line - 1,
                column_names=placeholders,
                encoding=codec(context.dialect.encoding),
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
    head = [line for _, line in islice(context.lines(), _HEAD_LINES)]
    filled_lines = [line.strip() for line in head if line.strip()]
    if filled_lines and all(map(_WRAPPED_LINE.fullmatch, filled_lines)):
        raise ClickrankError(
            f"In {context.source.name}, each whole line is wrapped in quotes, as if it were one "
            "cell. Split the lines into columns and save it again, or use the original file."
        )
    if filled_lines and (made_up := _without_header(head, filled_lines[0])):
        return made_up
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


def _without_header(head: list[str], first: str) -> Header | None:
    """Made-up names, for two ids and then numbers, as tables of ratings come."""
    separator = ":" if "::" in first else max(SEPARATORS, key=first.count)
    cells = [cell.strip() for cell in first.split(separator)]
    filled = list(filter(None, cells))
    is_numbered = filled == list(map(str, range(len(filled))))  # as pandas names columns
    ends_in_numbers = len(filled) >= 3 and all(map(_NUMBER.fullmatch, filled[2:]))
    if is_numbered or not ends_in_numbers or not all(re.search(r"\d", id) for id in filled[:2]):
        return None
    numbers = count(1)
    names = [UNNAMED.format(next(numbers)) if cell or separator != ":" else "" for cell in cells]
    line = next(number for number, text in enumerate(head, 1) if text.strip())
    return Header(separator, names, line)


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
    """Without the header, its repeats in concatenated files, blank rows, and a row of totals."""
    headers = _rows_equal_to(table, header.names)
    blanks = _rows_equal_to(table, [""] * len(header.names))
    is_repeat = table[LINE].take(headers).to_numpy() != header.line
    context.notes["repeated header rows skipped"] += int(is_repeat.sum())
    dropped = np.append(headers, blanks)
    last = np.setdiff1d(np.arange(max(len(table) - _HEAD_LINES, 0), len(table)), dropped)[-1:]
    if len(last) and _is_total([column[last[0]].as_py() for column in table.columns[:-1]]):
        context.notes["rows of totals skipped"] += 1
        dropped = np.append(dropped, last)
    if dropped.tolist() in ([], [0]):  # the usual cases need no copy
        return table.slice(len(dropped))
    keep = np.ones(len(table), bool)
    keep[dropped] = False
    return table.filter(keep)


def _is_total(cells: list[str]) -> bool:
    """A spreadsheet's last row: a word for it, and else only sums and gaps."""
    first, *others = [cell.strip() for cell in cells if cell.strip()] or [""]
    are_sums = not any(re.search(r"[^\W\d]{4}", cell) for cell in others)
    return bool(_TOTAL.fullmatch(first)) and are_sums and len(others) + 1 < len(cells)


def _rows_equal_to(table: pa.Table, cells: list[str]) -> np.ndarray:
    rows = np.arange(len(table))
    for number, cell in enumerate(cells):
        values = table.column(number).take(rows) if number else table.column(0)
        rows = rows[pc.equal(pc.utf8_trim(values, " \t"), cell).to_numpy()]
    return rows


def _quotes_are_text(context: ReadContext, header: Header) -> bool:
    """Whether a tab-separated file was written without quoting, as that format's spec has it."""
    quoted = (n for n, line in context.lines() if '"' in line and n >= header.line)
    return next(quoted, header.line) != header.line and any(_stray_quotes(context, header))


def _require_closed_quotes(context: ReadContext, header: Header) -> None:
    for first, last in _stray_quotes(context, header):
        if last > first:
            raise ClickrankError(
                f"{context.source.name}, line {first}: a quote is never closed, "
                "which hides the lines after it. Close or remove it."
            )


def _stray_quotes(context: ReadContext, header: Header) -> Iterator[tuple[int, int]]:
    """The first and last line of each record that is badly quoted, or is made of whole rows."""
    record: list[str] = []
    separator, width = header.separator, len(header.names)
    fewest = 2 if separator == "\t" else 3  # two lines of prose may well hold as many commas

    def lines() -> Iterator[str]:
        for _, line in islice(context.lines(), header.line - 1, None):
            record.append(line)
            yield line

    reader, first = csv.reader(lines(), delimiter=separator, strict=True), header.line
    while True:
        try:
            if next(reader, None) is None:
                return
            stray = len(record) >= fewest and width > 1
            stray = stray and all(line.count(separator) == width - 1 for line in record)
        except csv.Error:
            stray = True
        if stray:
            yield first, first + len(record) - 1
        first += len(record)
        record.clear()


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
