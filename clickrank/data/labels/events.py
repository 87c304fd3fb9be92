"""One part of a log as checked, graded events with query keys."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Limits
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.grades import (
    SKIPPED,
    checked_grades,
    grade_events,
    grade_reported,
    has_search,
)
from clickrank.data.labels.inputs import FilePart
from clickrank.data.labels.job import Job
from clickrank.events.meanings import Meanings
from clickrank.io.fields import (
    EVENT_NAME,
    EVENTS,
    GRADE,
    ITEM,
    LINE,
    MODEL_RANK,
    OFFERED,
    QUERY,
    REPORTED,
    RETRY,
    SOURCE,
)
from clickrank.io.values.conversion import convert, unreadable
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from encoders.columns.arrays import to_arrow, to_floats
from encoders.columns.batch import Batch


def read_events(job: Job, file_part: FilePart, audit: RowAudit) -> pa.Table:
    """Keyed by search if the log has searches, and else by the query-level features."""
    inputs, labels = job.inputs, job.labels
    columns, file = inputs.columns, inputs.files[file_part.source]
    raw = inputs.read_kept(file_part, audit)
    rows = inputs.conform(raw, file_part, inputs.names("events"), audit)
    if job.searches:
        job.searches.fill(Batch(rows, len(raw)))
    require_short_lists(rows, job.limits, file)
    is_reported = file_part.subject == "reported"
    ungraded = np.zeros(len(raw), bool)
    retries = np.zeros(len(raw), np.uint64)
    if is_reported:
        names = convert(to_arrow(raw[EVENT_NAME]), "category", inputs.schema.dialect, None)
        inside = has_search(rows, columns)
        table = Meanings.of(columns, labels)
        grades, ungraded = grade_reported(names, inside, table, audit)
        if RETRY in raw.column_names:
            # Other events' copies name the same search, and become one row with them.
            meanings, codes = table.of_column(names)
            may_stray = ~inside | np.array([meaning.is_sale for meaning in meanings])[codes]
            retries[may_stray] = raw[RETRY].to_numpy()[may_stray]
    elif inputs.ingested[file_part.source].is_traffic:
        grades = np.zeros(len(raw))
    else:
        grades = grade_events(rows, columns, labels, file)
    if labels.skip and columns.event:
        audit.events.update(rows[columns.event].unique().drop_null().to_pylist())
    if columns.label and (labels.transform or labels.edges) and columns.label in raw.column_names:
        empty = np.isnan(grades) & ~unreadable(to_arrow(raw[columns.label]), rows[columns.label])
        audit.counts[f"empty values of {columns.label!r} taken as 0"] += int(empty.sum())
        grades = np.where(empty, 0, grades)
    if GRADE in raw.column_names:  # Metarank and UBI readers grade impressions themselves
        given = checked_grades(to_floats(to_arrow(raw[GRADE])), "label", file)
        grades = np.where(np.isnan(given), grades, given)

    usable = grades != SKIPPED
    audit.filtered["events left out by labels.skip"] += int((~usable).sum())
    usable &= ~ungraded
    # An event of its own that lacks a search id may be attributed to one.
    required = [columns.item, *([] if is_reported else columns.search)]
    missing = {name: rows[name].is_null().to_numpy(zero_copy_only=False) for name in required}
    missing[" or ".join(columns.outcomes)] = np.isnan(grades)
    if columns.time and columns.time in raw.column_names:
        missing[columns.time] = rows[columns.time].is_null().to_numpy(zero_copy_only=False)
    for name, is_missing in missing.items():
        audit.reject(raw, is_missing & usable, f"no readable value in {name!r}", inputs.files)
        usable &= ~is_missing

    events = {name: values for name, values in rows.items() if name not in columns.outcomes}
    events[QUERY] = pa.array(row_keys(rows, columns.search or columns.query))
    events[ITEM] = pa.array(row_keys(rows, [columns.item]))
    events[GRADE] = pa.array(np.where(usable, grades, 0))
    events[EVENTS] = pa.array(np.ones(len(raw), np.int32))
    if inputs.has_traffic or inputs.count("reported"):
        events[REPORTED] = pa.array(np.full(len(raw), is_reported))
        is_answer = MODEL_RANK in raw.column_names
        events[MODEL_RANK] = raw[MODEL_RANK] if is_answer else pa.nulls(len(raw), pa.float32())
        events[OFFERED] = raw[OFFERED] if is_answer else pa.array(np.zeros(len(raw), bool))
        events[RETRY] = pa.array(retries)
    graded = pa.table(events | {SOURCE: raw[SOURCE], LINE: raw[LINE]})
    return graded if usable.all() else graded.filter(usable)


def require_short_lists(rows: dict[str, pa.Array], limits: Limits, origin: str) -> None:
    for name, values in rows.items():
        if values.type == pa.list_(pa.string()):
            longest = pc.max(values.value_lengths()).as_py() or 0
            if longest > limits.list_length:
                raise ClickrankError(
                    f"{origin}, column {name!r}: a list of {longest:,} values is over "
                    f"limits.list_length ({limits.list_length:,}). Raise it or ignore the column."
                )
