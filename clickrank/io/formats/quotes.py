"""Quotes in delimited files that were not meant as quoting, and so hide the lines after them."""

import csv
from collections.abc import Iterator

from clickrank.io.context import ReadContext
from clickrank.util.errors import ClickrankError

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # above what Arrow reads in one block


def quotes_are_text(context: ReadContext, header_line: int, width: int) -> bool:
    """Whether a tab-separated file was written without quoting, as that format's spec has it."""
    with context.source.open(context.dialect.encoding) as file:
        quoted = (n for n, line in enumerate(file, 1) if '"' in line and n >= header_line)
        if next(quoted, header_line) == header_line:
            return False
    return any(_stray_quotes(context, "\t", header_line, width))


def require_closed_quotes(
    context: ReadContext, separator: str, header_line: int, width: int
) -> None:
    for first, last in _stray_quotes(context, separator, header_line, width):
        if last > first:
            raise ClickrankError(
                f"{context.source.name}, line {first}: a quote is never closed, "
                "which hides the lines after it. Close or remove it."
            )


def _stray_quotes(
    context: ReadContext, separator: str, header_line: int, width: int
) -> Iterator[tuple[int, int]]:
    """The first and last line of each record that is badly quoted, or is made of whole rows."""
    record: list[str] = []
    fewest = 2 if separator == "\t" else 3  # two lines of prose may well hold as many commas

    def lines() -> Iterator[str]:
        with context.source.open(context.dialect.encoding) as file:
            for number, line in enumerate(file, 1):
                if number >= header_line:
                    record.append(line)
                    yield line.lstrip("\ufeff")

    reader, first = csv.reader(lines(), delimiter=separator, strict=True), header_line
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
