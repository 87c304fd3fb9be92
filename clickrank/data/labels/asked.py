"""What queries teach that the labelled rows do not hold: searches without items, and who chose."""

from collections import Counter

import numpy as np
import pyarrow as pa

from clickrank.catalog.cells import BatchCells
from clickrank.config import Columns
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.job import Job
from clickrank.events.visitors import USUAL_NAMES
from clickrank.ingest.traffic import fitted
from clickrank.io.artifact import write_part
from clickrank.io.fields import GRADE, QUERY
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch

MISSES, UNPOOLED = "_misses", "_unpooled"
"""Folders of the `label` artifact. In both, the visitor's columns have their usual names."""
_ROLES = ("user", "session")


def visitor_columns(roles: Columns, names: list[str]) -> dict[str, str]:
    """For the user and the session, which of the names is theirs."""
    choices = {role: (getattr(roles, role), USUAL_NAMES[role]) for role in _ROLES}
    found = {role: [name for name in own if name in names] for role, own in choices.items()}
    return {role: own[0] for role, own in found.items() if own}


def visitor_keys(rows: pa.Table, roles: Columns) -> dict[str, np.ndarray]:
    """Each row's `user` and `session`, with 0 for none."""
    names = visitor_columns(roles, rows.column_names)
    cells = BatchCells(Batch({name: to_arrow(rows[name]) for name in names.values()}, len(rows)))
    return {role: cells.ids([names[role]] if role in names else []) for role in _ROLES}


def keep_misses(job: Job) -> None:
    """The service's answers that had no items."""
    inputs, roles = job.inputs, job.columns
    visitors = visitor_columns(roles, inputs.names("events"))
    if job.pooled or not (inputs.schema.texts and roles.time and visitors):
        return
    names = [*inputs.schema.texts, roles.time, *visitors.values()]
    tables = []
    for part in inputs.file_parts("misses"):
        raw = fitted(inputs.read(part), inputs.schema, inputs.vector_lengths, Counter())
        raw = raw.filter(~inputs.erased.mask(raw))
        tables.append(pa.table(inputs.conform(raw, part, names, RowAudit())))
    if tables:
        write_part(job.out / MISSES, 0, _with_usual_names(pa.concat_tables(tables), visitors))


def keep_unpooled(job: Job, part: int, impressions: pa.Table) -> None:
    """A pooled row is that of many visitors."""
    roles, texts = job.inputs.columns, job.inputs.schema.texts
    if texts and (visitors := visitor_columns(roles, impressions.column_names)):
        rows = impressions.select([QUERY, GRADE, roles.item, *texts, *visitors.values()])
        write_part(job.out / UNPOOLED, part, _with_usual_names(rows, visitors))


def _with_usual_names(rows: pa.Table, visitors: dict[str, str]) -> pa.Table:
    return rows.rename_columns({name: USUAL_NAMES[role] for role, name in visitors.items()})
