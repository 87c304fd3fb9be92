"""Scoring a file of any size: its rows come back in their order, with `score` and `rank`."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE, QUERY, ROW
from clickrank.io.schema import Schema
from clickrank.io.shuffle import gather, scatter
from clickrank.io.sources import find_sources
from clickrank.io.tables import read_table
from clickrank.io.values import unreadable
from clickrank.io.writing import as_cells, check_output, write_table
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within
from clickrank.util.workers import Threads
from encoders.core.arrays import to_arrow

PART_ROWS = 250_000


def score_file(
    ranker: Ranker, input: str, output: str, part_rows: int = PART_ROWS
) -> tuple[int, list[str]]:
    """Returns the number of rows, and warnings about them. Rows come in any order."""
    check_output(output)
    lost = Counter[str]()
    with tempfile.TemporaryDirectory(prefix="clickrank-") as folder:
        parts = _spill(ranker.bundle.schema, input, Path(folder), part_rows)
        scores, ranks = _score(ranker, parts, Path(folder) / "shuffle", input, lost)
        write_table(_with_results(parts, scores, ranks), output)
    return len(scores), [
        f"{count:,} unreadable values in {name!r} taken as missing"
        for name, count in (+lost).items()
    ]


def _spill(schema: Schema, input: str, folder: Path, part_rows: int) -> list[Path]:
    parts: list[Path] = []
    for source in find_sources([input], "--input"):
        context = ReadContext(source, schema.dialect, part_rows, list(schema.kinds))
        for table in read_table(context):
            parts.append(folder / f"{len(parts)}.arrow")
            with pa.ipc.new_file(parts[-1], table.drop_columns(LINE).schema) as writer:
                writer.write_table(table.drop_columns(LINE))
        for rejection in context.rejections:
            raise ClickrankError(
                f"{source.url}, line {rejection.line}: {rejection.reason}. "
                "Every row must come back with a score, so mend or remove it."
            )
    if not parts:
        raise ClickrankError(f"{input} has no rows to score.")
    return parts


def _load(part: Path) -> pa.Table:
    with pa.OSFile(str(part)) as file:
        return pa.ipc.open_file(file).read_all()


def _score(
    ranker: Ranker, parts: list[Path], scratch: Path, origin: str, lost: Counter[str]
) -> tuple[np.ndarray, np.ndarray]:
    reader, schema, n_rows = ranker.reader, _common_schema(parts), 0
    for number, part in enumerate(parts):
        table = _in_schema(_load(part), schema)
        columns = reader.columns(table, origin)
        given = ranker.bundle.schema.with_known_names(table)
        for name, values in columns.items():
            if values.null_count > given[name].null_count:
                lost[name] += int(unreadable(to_arrow(given[name]), values).sum())
        indices = np.arange(n_rows, n_rows + len(table))
        keyed = pa.table(columns | {QUERY: reader.query_keys(columns, len(table)), ROW: indices})
        scatter(keyed, scratch / f"{number:06}.arrow", len(parts))
        n_rows += len(table)
    scores, ranks = np.empty(n_rows), np.empty(n_rows, np.int64)

    def score_bucket(bucket: int) -> None:
        rows = gather(scratch, bucket)
        columns = {name: to_arrow(rows[name]) for name in rows.column_names}
        indices, keys = columns.pop(ROW).to_numpy(), columns.pop(QUERY).to_numpy()
        scores[indices] = ranker.score_batch(reader.batch(columns, keys))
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
    schema, start = _common_schema(parts), 0
    for part in parts:
        table = _in_schema(_load(part), schema)
        rows = slice(start, start := start + len(table))
        for name, values in (("score", scores[rows]), ("rank", ranks[rows])):
            own = {name: f"input_{name}"} if name in table.column_names else {}
            table = table.rename_columns(own).append_column(name, pa.array(values))
        yield table
