"""Events to one graded row per query and item, joined with the catalog."""

import shutil
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from clickrank.catalog.catalog import Catalog
from clickrank.config import Columns, Dialect, Labels, Limits, Split
from clickrank.data.labels.account import Account
from clickrank.data.labels.asked import keep_misses
from clickrank.data.labels.attribution import attribute, set_aside
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.depth import about_impressions, cut_lists
from clickrank.data.labels.events import read_events
from clickrank.data.labels.grades import about_reported
from clickrank.data.labels.inputs import FilePart, Inputs, idle_names
from clickrank.data.labels.job import BEFORE, Job, Window
from clickrank.data.labels.rows import Rates, grade_outcomes, regroup_by_query, write_rows
from clickrank.data.labels.unshown import keep_unshown
from clickrank.ingest.shapes import FILTERED, UNSHOWN_CHOICE
from clickrank.ingest.traffic import OF_OTHER_MODELS
from clickrank.io.artifact import Artifact
from clickrank.io.fields import GRADE, QUERY
from clickrank.io.shuffle import scatter
from clickrank.results.rows import REJECTED, ActivityColumns, Ingested, Labelled
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_starts
from clickrank.util.names import listing
from clickrank.util.notices import Notice
from clickrank.util.workers import Workers

FEW_LINKED = (
    "Only {:.0%} of the clicks found their list. Check that lists are reported whole, and that "
    "lists and clicks spell the item's id alike."
)
OFTEN_ABSENT = 0.05
"""A column is optional at scoring if this share of the searches lacks it."""


def label(
    out: Path,
    workers: Workers,
    logs: Ingested,
    format: str,
    dialect: Dialect,
    window_days: float | None,
    columns: Columns,
    labels: Labels,
    depth: int | None,
    limits: Limits,
    split: Split | None,
) -> Labelled:
    files = logs.files
    inputs = Inputs(files, columns, dialect, format, logs.erased)
    if inputs.has_traffic and columns.label and (labels.transform or labels.edges):
        raise ClickrankError(
            "The service's log is graded by the names of its events, which labels.transform and "
            "labels.edges cannot cut. Remove them, and grade the events in labels.events."
        )
    audit = Account(inputs)
    window = Window.of(inputs, window_days) if window_days and inputs.columns.time else None
    file_parts = [p for p in inputs.file_parts("events") if not window or p not in window.expired]
    events = sum(map(inputs.size, file_parts))
    audit.filtered[BEFORE] += inputs.count("events") - events
    file_parts += inputs.file_parts("reported")
    events += inputs.count("reported")
    searches = inputs.catalog("searches", next(iter(columns.search), None), audit)
    # Later stages hold a part's whole lists in memory.
    n_buckets = -(-max(events, inputs.count("lists")) // limits.part_rows)
    job = Job(out, inputs, labels, limits, split, window, searches, n_buckets)
    catalogs = audit.saved_catalogs(out, job.columns.user, limits)
    buckets = range(job.n_buckets)
    rates = None

    audit.add(*workers.map(partial(_scatter, job), file_parts))
    attribute(job, workers, audit)
    if job.pooled:
        audits, tallies = zip(*workers.map(partial(regroup_by_query, job), buckets), strict=True)
        audit.add(*audits)
        rates = Rates.of(list(tallies), labels)
        shutil.rmtree(job.by_search)
    audit.add(*workers.map(partial(write_rows, job, catalogs, rates), buckets))
    shutil.rmtree(job.by_query if job.pooled else job.by_search)
    _require_matching_ids(job, audit)
    if labels.transform:
        grade_outcomes(job, workers)
    last_position, about_depth = cut_lists(job, depth, workers, audit)
    n_unshown = keep_unshown(job, catalogs, workers)
    keep_misses(job)

    audit.write_rejections(out / REJECTED)
    grades, queries = _count(Artifact(path=out))
    if audit.records != audit.used + len(audit.rejections) + audit.filtered.total():
        raise RuntimeError(f"{audit.records:,} records were read, but they are {_account(audit)}.")
    _require_chosen_items(job, audit, grades)
    narrowed = bool(window) or any(FILTERED in reason for reason in +audit.filtered)
    narrowed |= bool(audit.filtered[OF_OTHER_MODELS])
    subject = "records, with those of the catalogs" if catalogs else "records"
    counts = Counter[str]()
    if audit.used < audit.records:
        counts[f"{subject}: {_account(audit)}"] = audit.records
    about_clicks = []
    if logs.clicks and logs.clicks[1]:
        n_linked, n_clicks = logs.clicks
        counts[f"of {n_clicks:,} clicks found their list ({n_linked / n_clicks:.1%})"] = n_linked
        if 2 * n_linked < n_clicks:
            about_clicks.append(Notice("few_linked", FEW_LINKED.format(n_linked / n_clicks)))
    return Labelled(
        out,
        **audit.summary(catalogs),
        columns=job.columns,
        logged=inputs.names("events"),
        candidates=_candidates(job, catalogs),
        pooled=job.pooled,
        grading="rate" if rates else labels.transform or "strongest",
        queries=queries,
        grades=Counter(dict(sorted(grades.items()))),
        counts=counts + audit.filtered + audit.counts + _by_reason(audit.left_out),
        warnings=[
            *logs.warnings,
            *about_impressions(Artifact(out), job.columns),
            *(Notice("idle_name", str(text)) for text in idle_names(inputs, labels, audit.events)),
            *about_reported(audit, inputs.count("reported"), narrowed),
            *about_depth,
            *_about_set_aside(audit, limits),
            *about_clicks,
        ],
        optional=_often_absent(job),
        depth=last_position,
        unshown=n_unshown,
    )


def require_few_rejections(result: Labelled | ActivityColumns, limits: Limits) -> None:
    """Apart from the stage, so that the file of rejected rows outlives the failure."""
    rejected = result.rejected
    if rejected.total() - result.set_aside > limits.rejected_share * result.lines:
        reasons = "; ".join(f"{reason} ({n:,})" for reason, n in rejected.most_common(3))
        raise ClickrankError(
            f"{rejected.total():,} of {result.lines:,} rows were rejected: {reasons}.\n"
            f"They are listed in {result.path / REJECTED}.\n"
            f"Mend the log, or raise limits.rejected_share (now {limits.rejected_share:g})."
        )
    if isinstance(result, Labelled) and not result.rows:
        raise ClickrankError(
            f"The log is empty once these are left out: {listing([*result.filtered, *rejected])}. "
            "Check labels.skip and data.filter."
        )


def _about_set_aside(audit: Account, limits: Limits) -> Iterator[Notice]:
    if audit.set_aside > limits.rejected_share * audit.lines:
        reasons = Counter(rejection.reason for rejection in audit.rejections).most_common(3)
        yield Notice(
            "set_aside",
            f"{audit.set_aside:,} of {audit.lines:,} rows are set aside, and listed in {REJECTED}: "
            f"{'; '.join(reason for reason, _ in reasons)}. Check what the service is sent.",
        )


def _account(audit: RowAudit) -> str:
    rejected, filtered = len(audit.rejections), audit.filtered.total()
    return f"{audit.used:,} used, {rejected:,} rejected, {filtered:,} filtered"


def _by_reason(left_out: dict[str, str]) -> Counter[str]:
    counts = Counter[str]()
    for reason in sorted(set(left_out.values())):
        names = [Path(name).name for name, why in left_out.items() if why == reason]
        counts[f"files left out ({reason}): {listing(names, 10)}"] = len(names)
    return counts


def _require_matching_ids(job: Job, audit: RowAudit) -> None:
    if audit.clicked[False] > 100 * audit.clicked[True]:
        raise ClickrankError(
            f"{audit.clicked[False]:,} of {audit.clicked.total():,} clicked items were never "
            "shown in any search, so a model would only learn to tell the two kinds of id apart. "
            f"Check that impressions and clicks spell {job.inputs.columns.item!r} alike."
        )


def _require_chosen_items(job: Job, audit: RowAudit, grades: Counter[int]) -> None:
    columns = job.inputs.columns
    for name in columns.chosen:
        if audit.counts[UNSHOWN_CHOICE.format(name)] and set(grades) == {0}:
            raise ClickrankError(
                f"No id in {name!r} is among those shown in {columns.item!r}. "
                "Check that both spell ids alike, and the separator in columns.parallel."
            )


def _candidates(job: Job, catalogs: dict[str, Catalog]) -> list[str]:
    """The columns that features may be made of."""
    given = job.inputs.columns
    barred = {*given.never_features, *(set(given.ignore) - set(given.named))}
    if job.pooled:
        barred |= {*given.search, given.user or ""} - {*given.query}
    if not job.inputs.log_format.is_table:
        barred.add("session_id")
    joined = {name for catalog in catalogs.values() for name in catalog.attributes}
    usable = {*job.inputs.names("events"), *job.inputs.names("searches"), *joined} - barred
    return [name for name in job.inputs.schema.kinds if name in usable]


def _often_absent(job: Job) -> list[str]:
    """In the service's log, even one search without a column shows that callers leave it out."""
    rows = Artifact(path=job.out)
    stored = set(rows.column_names()) - {job.columns.item}
    names = [name for name in job.inputs.names("events") if name in stored]
    absent = Counter[str]()
    n_queries = 0
    for table in (rows.read(part, [QUERY, *names]) for part in rows.parts):
        starts = run_starts(table[QUERY].to_numpy())
        n_queries += len(starts)
        for name in (name for name in names if table[name].null_count):
            is_null = table[name].is_null().to_numpy()
            absent[name] += int(np.logical_and.reduceat(is_null, starts).sum())
    fewest = 1 if job.inputs.has_traffic else max(OFTEN_ABSENT * n_queries, 1)
    optional = {name for name in names if absent[name] >= fewest}
    if job.inputs.log_format.needs_linking:  # a caller need not know what analytics call a list
        optional.add("list")
    return [name for name in names if name in optional]


def _scatter(job: Job, part: FilePart) -> RowAudit:
    audit = RowAudit()
    events = read_events(job, part, audit)
    name = f"{part.source:06}-{part.subject}-{part.number:06}.arrow"
    scatter(set_aside(job, events, name), job.by_search / name, job.n_buckets)
    return audit


def _count(labelled: Artifact) -> tuple[Counter[int], int]:
    grades, queries = Counter[int](), 0
    for rows in (labelled.read(part, [QUERY, GRADE]) for part in labelled.parts):
        grades.update({g: int(n) for g, n in enumerate(np.bincount(rows[GRADE].to_numpy())) if n})
        queries += len(run_starts(rows[QUERY].to_numpy()))
    return grades, queries
