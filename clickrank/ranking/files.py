"""Scoring a file of any size: its rows come back in their order, with `score` and `rank`."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE, QUERY, ROW
from clickrank.io.formats.tables import read_table
from clickrank.io.output import as_cells, check_output, write_table
from clickrank.io.shuffle import gather, scatter
from clickrank.io.sources import Source, find_sources
from clickrank.io.values.schema import Schema
from clickrank.ranking import frames
from clickrank.ranking.audit import Audit
from clickrank.ranking.ranker import Ranker
from clickrank.ranking.reader import Unfolding, holds_lists
from clickrank.rules.rule import filter_rules
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within
from clickrank.util.progress import counted
from clickrank.util.workers import Threads
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch

PART_ROWS = 250_000
_TYPICAL_LIST = 25
_OF_RULES = "__rules."


def score_file(
    ranker: Ranker,
    input: str,
    output: str,
    part_rows: int = PART_ROWS,
    activity: Sequence[str] = (),
) -> tuple[int, list[str]]:
    """Returns the number of rows written, and warnings. A query's rows may lie anywhere."""
    check_output(output)
    bundle, audit = ranker.bundle, Audit(ranker.known_ids)
    unfolding, left_out = Unfolding(bundle, input), dict[str, str]()
    sources = find_sources([input], "--input", left_out)
    with tempfile.TemporaryDirectory(prefix="clickrank-") as name:
        folder = Path(name)
        parts = _spill(_read(bundle.schema, sources, part_rows), folder / "rows", input)
        # The whole input decides, since a list of one item looks like an item.
        if bundle.columns.parallel and any(holds_lists(_load(part), bundle) for part in parts):
            searches = _sliced(parts, max(part_rows // _TYPICAL_LIST, 1))
            parts = _spill(map(unfolding.table, searches), folder / "items", input)
        scores, ranks = _score(ranker, parts, folder / "shuffle", input, audit, activity)
        write_table(_with_results(parts, scores, ranks), output)
    skipped = [f"{name} is left out: {reason}." for name, reason in left_out.items()]
    return len(scores), [*skipped, *map(str, unfolding.notices), *audit.warnings]


def recommend_file(
    ranker: Ranker,
    input: str,
    output: str,
    activity: Sequence[str],
    limit: int,
    exclude: Any,
    kind: str | None,
    conditions: Any,
) -> tuple[int, list[str]]:
    """Writes each request's row once for each item. Returns how many rows, and warnings."""
    check_output(output)
    audit = Audit(ranker.known_ids)
    memory = ranker.memory_of(activity or None, ranker.require_recommender().retriever.keys, audit)
    filtering = filter_rules(conditions)
    rules = ranker.in_force(audit, filtering)
    sizes = []

    def rows(parts: list[Path]) -> Iterator[pa.Table]:
        for requests in _tables(parts):
            asked = frames.Asked(requests, input, limit, exclude, kind, filtering)
            for part in frames.recommend(ranker, asked, memory, rules, audit):
                sizes.append(len(part.requests))
                yield _with_columns(requests.take(part.requests), part.columns)

    with tempfile.TemporaryDirectory(prefix="clickrank-") as folder:
        tables = _read(ranker.bundle.schema, find_sources([input], "--input"), PART_ROWS)
        write_table(rows(_spill(tables, Path(folder) / "rows", input)), output)
    return sum(sizes), audit.warnings


def _with_columns(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    """The table's own columns of those names get the prefix `input_`."""
    table = table.rename_columns({n: f"input_{n}" for n in columns if n in table.column_names})
    for name, values in columns.items():
        table = table.append_column(name, values)
    return table


def _read(schema: Schema, sources: list[Source], part_rows: int) -> Iterator[pa.Table]:
    for source in sources:
        context = ReadContext(source, schema.dialect, part_rows, list(schema.kinds))
        for table in read_table(context):
            yield table.drop_columns(LINE)
        for rejection in context.rejections:
            raise ClickrankError(
                f"{rejection.file}, line {rejection.line}: {rejection.reason}. "
                "Every row must come back with a score, so mend or remove it."
            )


def _spill(tables: Iterator[pa.Table], folder: Path, origin: str) -> list[Path]:
    folder.mkdir()
    parts: list[Path] = []
    for table in filter(len, tables):
        parts.append(folder / f"{len(parts)}.arrow")
        with pa.ipc.new_file(parts[-1], table.schema) as writer:
            writer.write_table(table)
    if not parts:
        raise ClickrankError(f"{origin} has no rows to score.")
    return parts


def _load(part: Path) -> pa.Table:
    with pa.OSFile(str(part)) as file:
        return pa.ipc.open_file(file).read_all()


def _tables(parts: list[Path]) -> Iterator[pa.Table]:
    schema = _common_schema(parts)
    return (_in_schema(_load(part), schema) for part in parts)


def _sliced(parts: list[Path], rows: int) -> Iterator[pa.Table]:
    for table in _tables(parts):
        yield from (table.slice(start, rows) for start in range(0, len(table), rows))


def _score(
    ranker: Ranker,
    parts: list[Path],
    scratch: Path,
    origin: str,
    audit: Audit,
    activity: Sequence[str],
) -> tuple[np.ndarray, np.ndarray]:
    reader, n_rows = ranker.reader, 0
    items = [np.zeros(0, np.uint64)]
    rules = ranker.in_force(audit)
    for number, table in enumerate(counted(_tables(parts), parts)):
        columns = reader.columns(table, origin, audit)
        audit.add_ids(batch := Batch(columns, len(table)))
        if activity and ranker.bundle.activity:
            items.append(batch.levels([ranker.bundle.columns.item]).keys)
        indices = np.arange(n_rows, n_rows + len(table))
        added = {QUERY: reader.query_keys(columns, len(table)), ROW: indices}
        for name, place in frames.columns_for_rules(ranker, rules, table.column_names).items():
            added[_OF_RULES + name] = columns.get(table.column_names[place], table[place])
        scatter(pa.table(columns | added), scratch / f"{number:06}.arrow", len(parts))
        n_rows += len(table)
    memory = ranker.memory_of(activity or None, np.concatenate(items), audit)
    scores, ranks = np.empty(n_rows), np.empty(n_rows, np.int64)

    def score_bucket(bucket: int) -> None:
        rows = gather(scratch, bucket)
        columns = {name: to_arrow(rows[name]) for name in rows.column_names}
        indices, keys = columns.pop(ROW).to_numpy(), columns.pop(QUERY).to_numpy()
        names = [name for name in columns if name.startswith(_OF_RULES)]
        of_rules = {name.removeprefix(_OF_RULES): columns.pop(name) for name in names}
        scores[indices] = frames.score(ranker, reader.batch(columns, keys), of_rules, memory, rules)
        ranks[indices] = ranks_within(keys, scores[indices])

    list(Threads().map(score_bucket, range(len(parts))))
    return scores, ranks


def _common_schema(parts: Sequence[Path]) -> pa.Schema:
    """JSON and separate files may differ in columns and types. Text holds any of them."""
    fields: dict[str, list[pa.Schema]] = {}
    for part in parts:
        with pa.OSFile(str(part)) as file:
            for field in pa.ipc.open_file(file).schema:
                fields.setdefault(field.name, []).append(pa.schema([field]))
    common = []
    for name, versions in fields.items():
        try:
            common.append(pa.unify_schemas(versions, promote_options="permissive")[0])
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            common.append(pa.field(name, pa.string()))
    return pa.schema(common)


def _in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.Array:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        values = to_arrow(table[field.name])
        return as_cells(values) if field.type == pa.string() else values.cast(field.type)

    return pa.table({field.name: column(field) for field in schema})


def _with_results(parts: list[Path], scores: np.ndarray, ranks: np.ndarray) -> Iterator[pa.Table]:
    start = 0
    for table in _tables(parts):
        rows = slice(start, start := start + len(table))
        is_hidden = scores[rows] == -np.inf
        results = {"score": scores[rows], "rank": ranks[rows]}
        yield _with_columns(table, {n: pa.array(v, mask=is_hidden) for n, v in results.items()})
