"""With `judgments.weight`: the log's rows, and each rated query as that many further searches."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.catalog.catalog import Catalog, catalog_path
from clickrank.data.dataset import JudgedRows
from clickrank.io.artifact import write_part
from clickrank.io.fields import GRADE, JUDGED, OUTCOME_TIME, QUERY, SOURCE
from clickrank.io.shuffle import buckets_of
from clickrank.results.rows import Labelled
from clickrank.util.groups import run_numbers, run_starts
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.hashing import combine, scramble


def join_judgments(
    out: Path, workers: Workers, log: Labelled, judged: JudgedRows, weight: int
) -> Labelled:
    first = log.read(0)
    tables = [_as_searches(rows, log, first, weight) for rows in judged.to_train()]
    added = pa.concat_tables(tables) if tables else _with_mark(first[:0])
    parts = buckets_of(added[QUERY].to_numpy(), len(log.parts))

    for part in log.parts:
        rows = pa.concat_tables([_with_mark(log.read(part)), added.filter(parts == part)])
        write_part(out, part, rows.take(rows[QUERY].to_numpy().argsort(kind="stable")))
    log.copy_side_files(out)

    n_searches = len(run_starts(added[QUERY].to_numpy()))
    note = {f"rated queries that join training, each as {weight} searches": n_searches // weight}
    return replace(
        log,
        path=out,
        queries=log.queries + n_searches,
        grades=log.grades + Counter(added[GRADE].to_pylist()),
        counts=log.counts + Counter(note),
    )


def _with_mark(rows: pa.Table) -> pa.Table:
    return rows.append_column(JUDGED, pa.array(np.zeros(len(rows), np.uint64)))


def _as_searches(rated: pa.Table, log: Labelled, sample: pa.Table, weight: int) -> pa.Table:
    """Each copy borrows the time and the other query columns of an early search of the log.

    Otherwise the trees would know rated rows by their missing values, and learn nothing for others.
    """
    roles = log.columns
    copy = np.arange(weight, dtype=np.uint64).repeat(len(rated))
    rated = rated.take(np.tile(np.arange(len(rated)), weight))
    keys = scramble(combine(rated[QUERY].to_numpy(), copy))
    lenders = run_starts(sample[QUERY].to_numpy())
    if roles.time:
        early_first = to_seconds(to_arrow(sample[roles.time]))[lenders].argsort(kind="stable")
        lenders = lenders[early_first[: len(lenders) // 2 + 1]]
    lent = sample.take(lenders[keys % np.uint64(len(lenders))])

    given = {
        name: log.schema.column(name, to_arrow(rated[name]), "The judgments")
        for name in rated.column_names
        if name in (*log.candidates, roles.item, roles.query[0]) and name in sample.column_names
    }
    borrowed = {*roles.query, roles.time, OUTCOME_TIME, SOURCE} - {roles.user}
    columns = {
        name: to_arrow(lent[name]) for name in sample.column_names if name in borrowed
    } | given
    columns |= {QUERY: pa.array(keys), GRADE: to_arrow(rated[GRADE])}
    ids = pa.array([f"rated-{key:016x}" for key in keys[run_starts(keys)].tolist()])
    columns |= {
        name: ids.take(run_numbers(keys)) for name in roles.search if name in roles.never_features
    }
    batch = Batch(columns, len(keys))
    batch.times = to_seconds(columns[roles.time]) if roles.time else None
    if "items" in log.catalogs:
        Catalog.load(catalog_path(log.path, "items")).only(log.catalogs["items"]).fill(batch)
    whole = {
        field.name: batch.columns.get(field.name, pa.nulls(len(keys))).cast(field.type)
        for field in sample.schema
    }
    return pa.table(whole | {JUDGED: rated[QUERY]})
