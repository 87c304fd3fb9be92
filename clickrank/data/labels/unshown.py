"""The candidates that the service ranked and nobody saw, kept beside the labelled rows.

They have no label and count as no row. Only features that compare an item with its list read them.
"""

import shutil
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.catalog.catalog import Catalog
from clickrank.config import Columns
from clickrank.data.dataset import UNSHOWN, first_rows, is_rankable
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.collapse import GAP
from clickrank.data.labels.grades import with_column
from clickrank.data.labels.inputs import FilePart
from clickrank.data.labels.job import Job
from clickrank.ingest.traffic import fitted
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import ARRIVAL, GRADE, LINE, QUERY, SOURCE
from clickrank.io.shuffle import gather, scatter
from clickrank.util.groups import row_keys, run_numbers, run_starts
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.hashing import combine


def keep_unshown(job: Job, catalogs: dict[str, Catalog], workers: Workers) -> int:
    """Rewrites the parts, and writes the unshown candidates of each. Returns how many those are."""
    if job.pooled or not (file_parts := job.inputs.file_parts("lists")):
        return 0
    list(workers.map(partial(_scatter, job), file_parts))
    job.rewrite_parts(partial(_as_ranked, job, catalogs), workers)
    shutil.rmtree(job.lists)
    unshown = Artifact(job.out / UNSHOWN)
    if not (count := sum(len(unshown.read(part, [QUERY])) for part in unshown.parts)):
        shutil.rmtree(unshown.path)
    return count


def _scatter(job: Job, part: FilePart) -> None:
    inputs, roles = job.inputs, job.columns
    audit = RowAudit()  # the account is of the rows that were returned
    raw = fitted(inputs.read(part), inputs.schema, inputs.vector_lengths, audit.counts)
    raw = raw.filter(~inputs.erased.mask(raw))
    names = [n for n in inputs.names("events") if n not in (*roles.outcomes, roles.position)]
    rows = inputs.conform(raw, part, names, audit)
    rows[QUERY] = pa.array(row_keys(rows, roles.search))
    table = pa.table(rows | {name: raw[name] for name in (SOURCE, LINE, ARRIVAL)})
    scatter(table, job.lists / f"{part.source:06}-{part.number:06}.arrow", job.n_buckets)


def _as_ranked(job: Job, catalogs: dict[str, Catalog], part: int, rows: pa.Table) -> pa.Table:
    """The rows with the values that they were ranked by, which a later page's may differ from."""
    roles = job.columns
    # No later stage reads the features of a search that has only one grade.
    searches = first_rows(rows.filter(is_rankable(rows)))
    lists = _lists_of(searches, gather(job.lists, part), roles)
    batch = Batch({name: to_arrow(lists[name]) for name in lists.column_names}, len(lists))
    batch.times = to_seconds(batch.columns[roles.time]) if roles.time else None
    for catalog in catalogs.values():
        catalog.fill(batch)
    # All candidates of a search have its time, which the rows hold already.
    lists = pa.table({name: values for name, values in batch.columns.items() if name != roles.time})

    shown, listed = _pairs(rows, roles), _pairs(lists, roles)
    is_first = ~listed.duplicated()
    lists, listed = lists.filter(is_first), listed[is_first]
    unshown = lists.filter(~listed.isin(shown))
    unshown = unshown.append_column(GRADE, pa.array(np.zeros(len(unshown), np.uint8)))
    if roles.position:
        unshown = unshown.append_column(roles.position, pa.nulls(len(unshown), pa.float64()))
    write_part(job.out / UNSHOWN, part, unshown)

    places = listed.get_indexer(shown)
    places = np.where(places < 0, len(lists) + np.arange(len(rows)), places)
    for name in lists.column_names:
        values = pa.concat_arrays([to_arrow(lists[name]), to_arrow(rows[name])])
        rows = with_column(rows, name, values.take(places))
    return rows


def _lists_of(searches: pa.Table, lists: pa.Table, roles: Columns) -> pa.Table:
    """Each search's list, under its key. An id may be used again, so the time tells them apart."""
    answers = lists[SOURCE].to_numpy(), lists[LINE].to_numpy()
    firsts = lists.take(run_starts(*answers))
    ranked = _moments(firsts, roles).assign(answer=np.arange(len(firsts)))
    ranked = ranked.iloc[firsts[ARRIVAL].to_numpy().argsort(kind="stable")]
    ranked = ranked.drop_duplicates(["id", "time"]).sort_values("time")
    asked = _moments(searches, roles).assign(search=np.arange(len(searches))).sort_values("time")
    matches = pd.merge_asof(asked, ranked, on="time", by="id", tolerance=GAP / 1e6).dropna()

    search_of = np.full(len(firsts), -1)
    search_of[matches["answer"].to_numpy(int)] = matches["search"]
    search_of = search_of[run_numbers(*answers)]
    lists = lists.filter(search_of >= 0).drop_columns([SOURCE, LINE, ARRIVAL])
    return with_column(lists, QUERY, to_arrow(searches[QUERY]).take(search_of[search_of >= 0]))


def _moments(rows: pa.Table, roles: Columns) -> pd.DataFrame:
    ids = row_keys({name: to_arrow(rows[name]) for name in roles.search}, roles.search)
    times = to_seconds(to_arrow(rows[roles.time])) if roles.time else np.zeros(len(rows))
    return pd.DataFrame({"id": ids, "time": np.nan_to_num(times)})


def _pairs(rows: pa.Table, roles: Columns) -> pd.Index:
    items = row_keys({roles.item: to_arrow(rows[roles.item])}, [roles.item])
    return pd.Index(combine(rows[QUERY].to_numpy(), items))
