"""From a bucket of events to a part of graded rows."""

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.catalog import Catalog
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.collapse import collapse
from clickrank.data.labels.job import Job
from clickrank.data.labels.outcomes import with_grades
from clickrank.data.labels.pooling import Rates, tally_impressions
from clickrank.data.labels.reported import as_reported, without_unmatched
from clickrank.io.artifact import write_part
from clickrank.io.fields import EVENTS, GRADE, ITEM, LINE, OFFERED, OUTCOME_TIME, QUERY, REPORTED
from clickrank.io.shapes import FILTERED, is_wanted
from clickrank.io.shuffle import gather, scatter
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys, run_starts
from encoders.columns.arrays import to_arrow, to_seconds, to_text
from encoders.columns.batch import Batch


def regroup_by_query(job: Job, bucket: int) -> tuple[RowAudit, tuple[pd.DataFrame, int]]:
    """Rekeys rows by query for pooling. Searches collapse first, as clicks may lack the query."""
    audit, names = RowAudit(), job.columns.query
    rows = _impressions(job, bucket, audit)
    keys = row_keys({name: to_arrow(rows[name]) for name in names}, names)
    rows = rows.set_column(rows.column_names.index(QUERY), QUERY, pa.array(keys))
    scatter(rows, job.by_query / f"{bucket:06}.arrow", job.n_buckets)
    return audit, tally_impressions(rows, job)


def write_rows(
    job: Job, catalogs: dict[str, Catalog], rates: Rates | None, bucket: int
) -> RowAudit:
    audit = RowAudit()
    if job.pooled:
        rows = gather(job.by_query, bucket)
        rows = with_grades(rows, 1.0 * rates.grades(rows, job)) if rates else rows
        rows = collapse(rows, job.inputs, True, audit)
    else:
        rows = _impressions(job, bucket, audit)
    _require_short_queries(rows, job)
    grades = rows[GRADE].to_numpy()
    if job.labels.edges and not rates:
        grades = np.digitize(grades, job.labels.edges)
    rows = with_grades(rows, grades if job.labels.transform else grades.astype(np.uint8))
    audit.used += int(rows[EVENTS].to_numpy().sum())
    dropped = [EVENTS, ITEM, LINE, REPORTED, OFFERED, *([] if job.columns.time else [OUTCOME_TIME])]
    batch = Batch({n: to_arrow(rows[n]) for n in rows.column_names if n not in dropped}, len(rows))
    if job.columns.time:
        batch.times = to_seconds(batch.columns[job.columns.time])
    for subject, catalog in catalogs.items():
        missing = int((catalog.fill(batch) < 0).sum())
        audit.counts[f"rows whose {catalog.key} is not among the {subject}"] += missing
    write_part(job.out, bucket, pa.table(batch.columns))
    return audit


def _impressions(job: Job, bucket: int, audit: RowAudit) -> pa.Table:
    """One row for each time an item was shown. Without searches, each event counts as that."""
    rows = gather(job.by_search, bucket)
    if job.inputs.columns.search:
        rows = without_unmatched(rows, audit)
        rows = as_reported(rows, job.inputs.columns.position, audit)
        rows = collapse(rows, job.inputs, False, audit)
    for name, kept in job.inputs.filter.items():
        typed = job.inputs.schema.column(name, pa.array(map(str, kept), pa.string()), "data.filter")
        values = to_text(typed).drop_null().to_pylist() if typed.type == pa.float64() else []
        wanted = is_wanted(to_arrow(rows[name]), [*kept, *values]).to_numpy(zero_copy_only=False)
        rows = audit.leave_out(rows, ~wanted, f"{FILTERED} {name!r}")
    return job.window.apply(rows, audit) if job.window else rows


def _require_short_queries(rows: pa.Table, job: Job) -> None:
    starts = run_starts(rows[QUERY].to_numpy())
    sizes = np.diff(starts, append=len(rows))
    if sizes.max(initial=0) > job.limits.rows_per_query:
        names = job.columns.search or job.columns.query
        query = rows.select(names).slice(starts[sizes.argmax()], 1).to_pylist()[0]
        raise ClickrankError(
            f"The query {query} has {sizes.max():,} items, over limits.rows_per_query "
            f"({job.limits.rows_per_query:,}). Check that these columns name one query, "
            "or raise the limit."
        )
