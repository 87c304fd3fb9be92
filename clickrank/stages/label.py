"""Events to one graded row per query and item, joined with the catalog."""

import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickrank.artifact import Artifact, Summary, write_part
from clickrank.catalog import Catalog
from clickrank.config import Columns, Dialect, Labels, Limits
from clickrank.errors import ClickrankError
from clickrank.fields import GRADE, QUERY
from clickrank.labels.collapse import collapse
from clickrank.labels.events import read_events, require_short_lists
from clickrank.labels.findings import Findings
from clickrank.labels.inputs import Inputs, Piece
from clickrank.labels.shuffle import gather, scatter
from clickrank.queries import run_starts
from clickrank.workers import Workers
from encoders.core.arrays import to_arrow, to_seconds
from encoders.core.batch import Batch

REJECTED = "_rejected.csv"


class Job(NamedTuple):
    out: Path
    inputs: Inputs
    labels: Labels
    limits: Limits
    n_buckets: int

    @property
    def scratch(self) -> Path:
        return self.out / "_shuffle"

    @property
    def pooled(self) -> bool:
        return self.labels.pool or not self.inputs.columns.search

    @property
    def columns(self) -> Columns:
        """The roles that rows have. A pooled query has no single search, user, time or position."""
        lost = {"search": [], "user": None, "session": None, "time": None, "position": None}
        if self.inputs.columns.user in self.inputs.columns.query:
            del lost["user"]
        return self.inputs.columns.model_copy(update=lost if self.pooled else {})


def label(
    out: Path,
    workers: Workers,
    logs: Artifact,
    format: str,
    dialect: Dialect,
    columns: Columns,
    labels: Labels,
    limits: Limits,
) -> Summary:
    inputs = Inputs(logs.members, columns, dialect, format)
    findings = inputs.findings()
    lines = len(findings.rejections) + sum(map(inputs.count, ("events", "items", "users")))
    job = Job(out, inputs, labels, limits, -(-inputs.count("events") // limits.part_rows))
    catalogs = _catalogs(job, findings)

    job.scratch.mkdir()
    for found in workers.map(partial(_scatter, job), inputs.pieces("events")):
        findings.add(found)
    grades: Counter[int] = Counter()
    queries = 0
    for found, counted, n in workers.map(partial(_part, job, catalogs), range(job.n_buckets)):
        findings.add(found)
        grades.update(counted)
        queries += n
    shutil.rmtree(job.scratch)

    findings.write_rejections(out / REJECTED)
    return {
        "files": inputs.files,
        "schema": inputs.schema.model_dump(),
        "columns": job.columns.model_dump(),
        "candidates": _candidates(job, catalogs),
        "catalogs": {subject: catalog.attributes for subject, catalog in catalogs.items()},
        "pooled": job.pooled,
        "lines": lines,
        "events": inputs.count("events"),
        "rows": grades.total(),
        "queries": queries,
        "grades": dict(sorted(grades.items())),
        "counts": +findings.counts,
        "rejected": Counter(rejection.reason for rejection in findings.rejections),
    }


def require_few_rejections(labelled: Artifact, limits: Limits) -> None:
    """Apart from the stage, so that the file of rejected rows outlives the failure."""
    summary = labelled.summary
    rejected = Counter(summary["rejected"])
    if rejected.total() > limits.rejected_share * summary["lines"] or not summary["rows"]:
        reasons = "; ".join(f"{reason} ({n:,})" for reason, n in rejected.most_common(3))
        raise ClickrankError(
            f"{rejected.total():,} of {summary['lines']:,} rows were rejected: {reasons}.\n"
            f"They are listed in {labelled.path / REJECTED}.\n"
            f"Mend the log, or raise limits.rejected_share (now {limits.rejected_share:g})."
            if rejected
            else "The log is empty once the skipped events are left out. Check labels.skip."
        )


def catalog_path(labelled: Path, subject: str) -> Path:
    return labelled / f"_{subject}.parquet"


def _catalogs(job: Job, findings: Findings) -> dict[str, Catalog]:
    found = {
        "items": job.inputs.catalog("items", job.columns.item, findings),
        "users": job.inputs.catalog("users", job.columns.user, findings),
    }
    catalogs = {subject: catalog for subject, catalog in found.items() if catalog}
    for subject, catalog in catalogs.items():
        attributes = {name: to_arrow(catalog.table[name]) for name in catalog.attributes}
        require_short_lists(attributes, job.limits, f"data.{subject}")
        catalog.save(catalog_path(job.out, subject))
    return catalogs


def _candidates(job: Job, catalogs: dict[str, Catalog]) -> list[str]:
    """The columns that features may be made of."""
    given = job.inputs.columns
    barred = set(given.never_features)
    if job.pooled:
        barred |= {*given.search, given.user or ""} - {*given.query}
    if job.inputs.format != "table":
        barred.add("session_id")
    joined = {name for catalog in catalogs.values() for name in catalog.attributes}
    return [
        n for n in job.inputs.schema.kinds if n in {*job.inputs.names("events"), *joined} - barred
    ]


def _scatter(job: Job, piece: Piece) -> Findings:
    findings = Findings()
    events = read_events(job.inputs, piece, job.labels, job.limits, findings)
    scatter(events, job.scratch / f"{piece.source:06}-{piece.part:06}.arrow", job.n_buckets)
    return findings


def _part(
    job: Job, catalogs: dict[str, Catalog], bucket: int
) -> tuple[Findings, dict[int, int], int]:
    findings, events = Findings(), gather(job.scratch, bucket)
    rows = collapse(events, job.inputs.columns, job.pooled, job.inputs.files, findings)
    starts = run_starts(rows[QUERY].to_numpy())
    _require_short_queries(rows, starts, job)
    batch = Batch({name: to_arrow(rows[name]) for name in rows.column_names}, len(rows))
    if job.columns.time:
        batch.times = to_seconds(batch.columns[job.columns.time])
    for subject, catalog in catalogs.items():
        missing = int((catalog.fill(batch) < 0).sum())
        findings.counts[f"rows whose {catalog.key} is not among the {subject}"] += missing
    grades = rows[GRADE].to_numpy().astype(np.uint8)
    write_part(job.out, bucket, pa.table(batch.columns | {GRADE: pa.array(grades)}))
    return findings, {g: int(n) for g, n in enumerate(np.bincount(grades)) if n}, len(starts)


def _require_short_queries(rows: pa.Table, starts: np.ndarray, job: Job) -> None:
    sizes = np.diff(starts, append=len(rows))
    if sizes.max(initial=0) > job.limits.rows_per_query:
        names = job.columns.search or job.columns.query
        query = rows.select(names).slice(starts[sizes.argmax()], 1).to_pylist()[0]
        raise ClickrankError(
            f"The query {query} has {sizes.max():,} items, over limits.rows_per_query "
            f"({job.limits.rows_per_query:,}). Check that these columns name one query, "
            "or raise the limit."
        )
