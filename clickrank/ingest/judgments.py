"""Rated pairs of a query and an item: tables, TREC qrels, and Quepid's exports."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from clickrank.config import Columns, Dialect
from clickrank.io.context import Chunk, ReadContext
from clickrank.io.fields import LINE
from clickrank.io.formats.json_lines import Record, tabulate
from clickrank.io.formats.tables import is_binary, read_table
from clickrank.io.sources import Source
from clickrank.io.values.conversion import as_id, convert, unreadable
from clickrank.io.values.numbers import outcomes_as_digits
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing
from encoders.columns.arrays import to_arrow, to_floats

MAX_DOCUMENT_CHARACTERS = 200_000_000
QRELS = re.compile(
    r"(?P<query>[^\s,]+)\s+(?:Q?0|\d[\d.]*)\s+(?P<item_id>[^\s,]+)\s+(?P<grade>-?\d{0,4}(?:\.\d*|\d))"
)
QUEPID_LTR = re.compile(r'(?P<grade>[\d.]+) qid:\S+ # (?P<item_id>\S+) "?(?P<query>.+?)"?')
_NAMES = {
    "query": [r"(?:search_|user_)?(?:query|keywords?|terms?|q)(?:_text)?", r"topic|q(?:uery_)?id"],
    "item": [r"(?:doc|document|item|product|corpus)(?:_?id|_uid|no)|sku", r"doc|item|product|id"],
    "label": [r"grade|judge?ment|relevance|rel|(?:esci_)?label", "rating", "score"],
}
_OF_QUEPID = {"team_name", "case_name", "case_id", "doc_position", "title"}
UNRATED = "rows without a rating"


def read_judgments(context: ReadContext) -> Iterator[Chunk]:
    """With the file's own column names, if it has any. See `under_names`."""
    start = "" if is_binary(context.source) else _start(context)
    first = start.partition("\n")[0].strip()
    if pattern := next((p for p in (QRELS, QUEPID_LTR) if p.fullmatch(first)), None):
        records = _lines(context, pattern)
    elif start.startswith("{") and re.search(r'"(?:queries|query_doc_pairs)"\s*:', start):
        records = _document(context)
    else:
        return (Chunk("events", table) for table in read_table(context))
    return tabulate((("events", record) for record in records), context.chunk_rows)


def judgment_columns(source: Source, dialect: Dialect, columns: Columns) -> list[str]:
    """A file's columns if it has a query, an item and a rating, and otherwise none."""
    chunk = next(read_judgments(ReadContext(source, dialect, 100)), None)
    if chunk is None:
        return []
    table = chunk.table
    is_rated = _column(table, "label", []) or _is_book(table)
    has_pair = _column(table, "query", columns.query[:1]) and _column(table, "item", [columns.item])
    return table.column_names if is_rated and has_pair else []


def under_names(
    table: pa.Table, columns: Columns, topics: Mapping[str, str], context: ReadContext
) -> pa.Table:
    """With the config's names, the queries' texts, and whole grades from 0."""
    if "case_name" in map(canonical, table.column_names):
        table = table.select([n for n in table.column_names if canonical(n) not in _OF_QUEPID])
    wanted = {"query": columns.query[0], "item": columns.item, "label": str(columns.label)}
    named = {role: _column(table, role, [name]) for role, name in wanted.items()}
    others = [name for name in table.column_names if name not in (*named.values(), LINE)]
    of_judges = others if _is_book(table) else []
    ratings = [named["label"]] if named["label"] else of_judges
    for role, name in named.items():
        if not (name or (role == "label" and ratings)):
            raise ClickrankError(
                f"{context.source.name} has no column for the {role}, such as {wanted[role]!r}. "
                f"It has {listing(map(repr, table.column_names[:-1]), 10)}."
            )
    grades = _mean([_ratings(to_arrow(table[name]), name, context) for name in ratings])
    queries = convert(to_arrow(table[named["query"]]), "category", context.dialect, None)
    if topics:
        queries = pa.array([topics.get(id, id) for id in queries.to_pylist()], pa.string())
    rated = {name: table[name] for name in others if name not in (*ratings, *wanted.values())}
    rated |= {wanted["query"]: queries, wanted["item"]: table[named["item"]]}
    # TREC marks spam and unjudged pages with grades below 0.
    rated[wanted["label"]] = pa.array(np.floor(np.maximum(grades, 0) + 0.5))
    context.counts[UNRATED] += int(np.isnan(grades).sum())
    return pa.table(rated | {LINE: table[LINE]}).filter(~np.isnan(grades))


def read_topics(source: Source, dialect: Dialect) -> dict[str, str]:
    """Each line has a query's id, then a tab, a comma or a space, and then its text."""
    with source.open(dialect.encoding) as file:
        pairs = (re.split(r"[\t, ]", line.strip(), maxsplit=1) for line in file)
        return {as_id(pair[0]) or "": pair[1].strip(' "') for pair in pairs if len(pair) == 2}


def _is_book(table: pa.Table) -> bool:
    """Quepid exports one with a column for each judge."""
    return list(map(canonical, table.column_names[:2])) == ["query", "docid"]


def _start(context: ReadContext) -> str:
    with context.source.open(context.dialect.encoding) as file:
        return file.read(65_536).lstrip()


def _column(table: pa.Table, role: str, known: list[str]) -> str | None:
    patterns = [*(re.escape(canonical(name)) for name in known), *_NAMES[role]]
    names = table.column_names
    return next((n for p in patterns for n in names if re.fullmatch(p, canonical(n))), None)


def _ratings(values: pa.Array, name: str, context: ReadContext) -> np.ndarray:
    texts = outcomes_as_digits(convert(values, "category", context.dialect, None))
    numbers = convert(texts, "number", context.dialect, None)
    if (is_lost := unreadable(texts, numbers)).any():
        raise ClickrankError(
            f"{context.source.name}, column {name!r}: {pc.filter(texts, is_lost)[0].as_py()!r} is "
            "not a rating. Use numbers, or the names in docs/judgments.md."
        )
    return to_floats(numbers)


def _mean(columns: list[np.ndarray]) -> np.ndarray:
    """NaN where no judge gave a rating."""
    with np.errstate(invalid="ignore"):
        return np.nansum(columns, axis=0) / np.isfinite(columns).sum(axis=0)


def _lines(context: ReadContext, pattern: re.Pattern[str]) -> Iterator[Record]:
    for number, line in context.lines():
        if match := pattern.fullmatch(text := line.strip()):
            yield match.groupdict() | {LINE: number}
        elif text:
            context.reject(number, "not a judgment like that of the first line", text)


def _document(context: ReadContext) -> Iterator[Record]:
    name = context.source.name
    with context.source.open(context.dialect.encoding) as file:
        text = file.read(MAX_DOCUMENT_CHARACTERS + 1)
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise ClickrankError(f"{name} has over {MAX_DOCUMENT_CHARACTERS:,} characters. Use CSV.")
    ratings = defaultdict[tuple[str, str], list[float]](list)
    try:
        for query, item, rating in _rated(from_json(text)):
            ratings[query, item] += [] if rating is None else [float(rating)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ClickrankError(f"{name} is not an export of Quepid's: {error!r}.") from None
    for number, ((query, item), given) in enumerate(ratings.items(), 1):
        grade = sum(given) / len(given) if given else None
        yield {"query": query, "item_id": item, "grade": grade, LINE: number}


def _rated(document: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Of a book, a case, a case's ratings, or those for the Rated Ranking Evaluator."""
    for pair in document.get("query_doc_pairs", ()):
        for judgement in pair["judgements"] or [{}]:
            yield pair["query_text"], pair["doc_id"], judgement.get("rating")
    for query in document.get("queries", ()):
        text = query.get("query") or query.get("query_text") or query["placeholders"]["$query"]
        rated = query.get("ratings") or query.get("relevant_documents") or {}
        if isinstance(rated, list):
            yield from ((text, entry["doc_id"], entry["rating"]) for entry in rated)
            continue
        for key, value in rated.items():
            if isinstance(value, list):  # older exports list the items of each grade
                yield from ((text, item, key) for item in value)
            else:
                yield text, key, value["gain"] if isinstance(value, dict) else value
