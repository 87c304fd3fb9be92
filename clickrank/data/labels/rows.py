"""From events to graded rows: by the strongest event, by a rate or by an outcome."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.catalog.catalog import Catalog
from clickrank.config import Labels
from clickrank.data.labels.asked import keep_unpooled
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.collapse import collapse
from clickrank.data.labels.grades import as_reported, with_column, without_unmatched
from clickrank.data.labels.inputs import UNLISTED
from clickrank.data.labels.job import Job
from clickrank.data.splits import Queries, assign_subsets, query_subsets
from clickrank.ingest.shapes import FILTERED, is_wanted
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import (
    EVENTS,
    GRADE,
    ITEM,
    LINE,
    OFFERED,
    OUTCOME_TIME,
    QUERY,
    REPORTED,
    SOURCE,
)
from clickrank.io.shuffle import gather, scatter
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys, run_numbers, run_starts
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_floats, to_seconds, to_text
from encoders.columns.batch import Batch
from encoders.columns.hashing import combine
from encoders.numeric.bins import TargetTransform

RATE_EDGES = (0.5, 1.0, 1.5, 2.5)
MIN_IMPRESSIONS_PER_PAIR = 3
_PRIOR_IMPRESSIONS = 20
_SAMPLE_PARTS = 8


def tally_impressions(impressions: pa.Table, job: Job) -> tuple[pd.DataFrame, int]:
    """Of the training queries: sums per position, and the number of query and item pairs."""
    assert job.split is not None
    keys, split = impressions[QUERY].to_numpy(), job.split
    subsets = assign_subsets(
        Queries(keys, keys, keys), "hash", split.validation, split.test, split.seed
    )
    training = impressions.filter(subsets == 0)
    gains = training[GRADE].to_numpy()
    sums = pd.DataFrame({"count": np.ones(len(gains)), "gain": gains, "positives": gains > 0})
    return sums.groupby(_positions(training, job)).sum(), len(np.unique(_pairs(training)))


@dataclass(frozen=True)
class Rates:
    per_position: pd.Series
    """The mean gain of one impression, where an event's gain is its grade."""
    overall: float
    prior: float

    @classmethod
    def of(cls, tallies: list[tuple[pd.DataFrame, int]], labels: Labels) -> "Rates | None":
        """None if the strongest event gives the grade."""
        sums = pd.concat(table for table, _ in tallies).groupby(level=0).sum()
        impressions, gain, positives = sums.sum()
        often = labels.pool or impressions >= MIN_IMPRESSIONS_PER_PAIR * sum(n for _, n in tallies)
        default = "rate" if often and not labels.transform and not labels.edges else "strongest"
        if (labels.method or default) != "rate" or not positives:
            return None
        overall = gain / impressions
        means = (sums["gain"] + _PRIOR_IMPRESSIONS * overall) / (sums["count"] + _PRIOR_IMPRESSIONS)
        return cls(means, overall, labels.smoothing * gain / positives)

    def grades(self, impressions: pa.Table, job: Job) -> np.ndarray:
        """For each impression, the grade of its query and item."""
        pair = np.unique(_pairs(impressions), return_inverse=True)[1]
        means = self.per_position.reindex(_positions(impressions, job), fill_value=self.overall)
        gain, expected = np.bincount(pair, impressions[GRADE].to_numpy()), np.bincount(pair, means)
        rate = (gain + self.prior) / (expected + self.prior)
        return np.where(gain > 0, np.digitize(rate, job.labels.edges or RATE_EDGES), 0)[pair]


def _pairs(impressions: pa.Table) -> np.ndarray:
    return combine(impressions[QUERY].to_numpy(), impressions[ITEM].to_numpy())


def _positions(impressions: pa.Table, job: Job) -> np.ndarray:
    if not (column := job.inputs.columns.position):
        return np.zeros(len(impressions))
    return np.nan_to_num(to_floats(to_arrow(impressions[column])), nan=-1).round()


def regroup_by_query(job: Job, bucket: int) -> tuple[RowAudit, tuple[pd.DataFrame, int]]:
    """Rekeys rows by query for pooling. Searches collapse first, as clicks may lack the query."""
    audit, names = RowAudit(), job.columns.query
    rows = _impressions(job, bucket, audit)
    keys = row_keys({name: to_arrow(rows[name]) for name in names}, names)
    rows = with_column(rows, QUERY, pa.array(keys))
    scatter(rows, job.by_query / f"{bucket:06}.arrow", job.n_buckets)
    return audit, tally_impressions(rows, job)


def write_rows(
    job: Job, catalogs: dict[str, Catalog], rates: Rates | None, bucket: int
) -> RowAudit:
    audit = RowAudit()
    if job.pooled:
        rows = gather(job.by_query, bucket)
        keep_unpooled(job, bucket, rows)
        if rates:
            rows = with_column(rows, GRADE, pa.array(rates.grades(rows, job), pa.float64()))
        rows = collapse(rows, job.inputs, True, audit)
    else:
        rows = _impressions(job, bucket, audit)
    rows = _short_queries(rows, job, audit)
    grades = rows[GRADE].to_numpy()
    if job.labels.edges and not rates:
        grades = np.digitize(grades, job.labels.edges)
    if not job.labels.transform:
        rows = with_column(rows, GRADE, pa.array(grades.astype(np.uint8)))
    audit.used += int(rows[EVENTS].to_numpy().sum())
    dropped = [EVENTS, ITEM, LINE, REPORTED, OFFERED, *([] if job.columns.time else [OUTCOME_TIME])]
    batch = Batch({n: to_arrow(rows[n]) for n in rows.column_names if n not in dropped}, len(rows))
    if job.columns.time:
        batch.times = to_seconds(batch.columns[job.columns.time])
    for subject, catalog in catalogs.items():
        missing = int((catalog.fill(batch) < 0).sum())
        audit.counts[UNLISTED.format(catalog.key, subject)] += missing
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
        is_respelt = typed.type == pa.float64() or name in job.inputs.schema.texts
        values = to_text(typed).drop_null().to_pylist() if is_respelt else []
        wanted = is_wanted(to_arrow(rows[name]), [*kept, *values]).to_numpy(zero_copy_only=False)
        rows = audit.leave_out(rows, ~wanted, f"{FILTERED} {name!r}")
    return job.window.apply(rows, audit) if job.window else rows


def _short_queries(rows: pa.Table, job: Job, audit: RowAudit) -> pa.Table:
    """A caller of the service may send one search id again and again. In a file, it is an error."""
    starts = run_starts(rows[QUERY].to_numpy())
    sizes = np.diff(starts, append=len(rows))
    is_long = np.repeat(sizes > job.limits.rows_per_query, sizes)
    sources = np.unique(rows[SOURCE].to_numpy()[is_long]).tolist()
    if not all(job.inputs.ingested[source].is_traffic for source in sources):
        names = job.columns.search or job.columns.query
        query = rows.select(names).slice(starts[sizes.argmax()], 1).to_pylist()[0]
        raise ClickrankError(
            f"The query {query} has {sizes.max():,} items, over limits.rows_per_query "
            f"({job.limits.rows_per_query:,}). Check that these columns name one query, "
            "or raise the limit."
        )
    return audit.leave_out(rows, is_long, "rows of a search that is over limits.rows_per_query")


def grade_outcomes(job: Job, workers: Workers) -> None:
    """Rewrites the parts, which hold raw outcomes so far."""
    assert job.split is not None and job.labels.transform is not None
    rows = Artifact(path=job.out)
    sample = []
    per_part = query_subsets(rows, job.columns, job.split, workers)[0]
    for part, subsets in enumerate(per_part[:_SAMPLE_PARTS]):
        table = rows.read(part, [QUERY, GRADE])
        sample.append(table[GRADE].to_numpy()[subsets[run_numbers(table[QUERY].to_numpy())] == 0])
    transform = TargetTransform(job.labels.transform, job.labels.grades)
    transform.fit(pd.Series(np.concatenate([*sample, [np.nan]])))
    job.rewrite_parts(partial(_graded, transform), workers)


def _graded(transform: TargetTransform, part: int, rows: pa.Table) -> pa.Table:
    grades = transform.transform(pd.Series(rows[GRADE].to_numpy())).ravel()
    return with_column(rows, GRADE, pa.array(grades.astype(np.uint8)))
