"""The ingested files, seen as one log with one schema."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Columns, Dialect
from clickrank.config.sections import FORMAT_COLUMNS
from clickrank.data.catalog import Catalog
from clickrank.data.labels.audit import RowAudit
from clickrank.io.artifact import Artifact
from clickrank.io.context import Rejection, Subject
from clickrank.io.fields import CHANGED, SOURCE
from clickrank.io.schema import merge_schemas
from clickrank.io.values import convert, unreadable
from clickrank.io.ingest import REJECTIONS, subject_folder
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing, match_names, suggestion
from encoders.core.arrays import to_arrow

SUBJECTS: tuple[Subject, ...] = ("events", "items", "users", "searches")


class FilePart(NamedTuple):
    """One part of one file."""

    source: int
    subject: Subject
    part: int


class Inputs:
    def __init__(
        self, artifacts: Sequence[Artifact], columns: Columns, dialect: Dialect, format: str
    ):
        self.artifacts = artifacts
        self.summaries = [artifact.summary for artifact in artifacts]
        self.files = [summary["file"] for summary in self.summaries]
        self.format = format
        if not self.count("events"):
            rejected = self.audit().rejections
            cause = f" Line {rejected[0].line}: {rejected[0].reason}." if rejected else ""
            cause += "".join(f" {n:,} {what}." for what, n in self.audit().counts.items())
            raise ClickrankError(
                f"The log is empty: there are no events in {listing(self.files)}.{cause} "
                "Check data.interactions and data.format."
            )
        file_schemas = [
            file_schema for subject in SUBJECTS for file_schema in self._file_schemas(subject)
        ]
        self.schema = merge_schemas(file_schemas, columns, dialect)
        self.columns = columns if format == "table" else self._roles_in_use(columns)
        self._require_named_columns()

    def count(self, subject: Subject) -> int:
        return sum(sum(summary["rows"].get(subject, [])) for summary in self.summaries)

    def size(self, file_part: FilePart) -> int:
        return self.summaries[file_part.source]["rows"][file_part.subject][file_part.part]

    def names(self, subject: Subject) -> list[str]:
        """The columns that any file has for the subject."""
        kinds = self.schema.kinds
        present = {
            n
            for file_schema in self._file_schemas(subject)
            for n in match_names(list(file_schema), kinds)
        }
        return [name for name in kinds if name in present]

    def file_parts(self, subject: Subject) -> list[FilePart]:
        return [
            FilePart(source, subject, part)
            for source, summary in enumerate(self.summaries)
            for part, rows in enumerate(summary["rows"].get(subject, []))
            if rows
        ]

    def read(self, file_part: FilePart) -> pa.Table:
        main = self.summaries[file_part.source]["subject"]
        folder = subject_folder(self.artifacts[file_part.source].path, file_part.subject, main)
        table = self.schema.with_known_names(Artifact(path=folder).read(file_part.part))
        return table.append_column(
            SOURCE, pa.array(np.full(len(table), file_part.source, np.int32))
        )

    def conform(
        self, raw: pa.Table, file_part: FilePart, names: Sequence[str], audit: RowAudit
    ) -> dict[str, pa.Array]:
        """The columns in their kinds, counting the values that have no place there."""
        typed = self.schema.conform(raw, names, self.files[file_part.source])
        if self.format == "letor" and file_part.subject == "events":  # it leaves out zeros
            absent = [n for n in names if n not in raw.column_names]
            typed |= {name: pa.array(np.zeros(len(raw))) for name in absent}
        for name in set(names).intersection(raw.column_names):
            kind, values = self.schema.kinds[name], typed[name]
            if kind in ("number", "time") and values.null_count > raw[name].null_count:
                lost = unreadable(to_arrow(raw[name]), values).sum()
                audit.counts[f"unreadable values in {name!r} taken as missing"] += int(lost)
            if kind == "number" and (infinite := pc.is_inf(values)).true_count:
                note = f"infinite numbers in {name!r} taken as missing"
                audit.counts[note] += infinite.true_count
                typed[name] = pc.if_else(infinite, None, values)
        return typed

    def catalog(self, subject: Subject, key: str | None, audit: RowAudit) -> Catalog | None:
        if not key or not self.count(subject):
            return None
        roles = {key, *self.columns.never_features, self.columns.item, self.columns.user}
        names = [key, *(name for name in self.names(subject) if name not in roles)]
        tables = []
        for file_part in self.file_parts(subject):
            raw = self.read(file_part)
            typed = self.conform(raw, file_part, names, audit)
            unfit = typed[key].is_null().to_numpy(zero_copy_only=False)
            audit.reject(raw, unfit, f"no value in {key!r}", self.files)
            if CHANGED in raw.column_names:
                typed[CHANGED] = convert(to_arrow(raw[CHANGED]), "time", self.schema.dialect, None)
                undated = unreadable(to_arrow(raw[CHANGED]), typed[CHANGED]) & ~unfit
                audit.reject(raw, undated, "no readable change time", self.files)
                unfit |= undated
            tables.append(pa.table(typed).filter(~unfit))
        catalog = Catalog(pa.concat_tables(tables, promote_options="default"))
        note = f"duplicate keys among the {subject}; the last row holds"
        audit.counts[note] += catalog.duplicates
        return catalog.carried_forward() if self.format == "metarank" and catalog.dated else catalog

    def audit(self) -> RowAudit:
        """What the readers counted and rejected."""
        audit = RowAudit()
        for artifact, summary in zip(self.artifacts, self.summaries, strict=True):
            rejections = json.loads((artifact.path / REJECTIONS).read_text())
            audit.add(RowAudit(Counter(summary["counts"]), [Rejection(*row) for row in rejections]))
        return audit

    def _file_schemas(self, subject: Subject) -> Iterator[dict[str, dict[str, int]]]:
        return (s["kind_counts"][subject] for s in self.summaries if subject in s["kind_counts"])

    def _roles_in_use(self, columns: Columns) -> Columns:
        """A format offers users, times and positions, but a log need not fill them."""
        filled = {
            n
            for b in self._file_schemas("events")
            for n, kind_counts in b.items()
            if any(kind_counts.values())
        }
        offered = FORMAT_COLUMNS[self.format]
        unused = {
            role: None
            for role in ("user", "time", "position")
            if getattr(columns, role) == offered.get(role) and offered.get(role) not in filled
        }
        return columns.model_copy(update=unused)

    def _require_named_columns(self) -> None:
        in_log = [*self.names("events"), *self.names("searches")]
        for name, key in self.columns.named.items():
            available = self.schema.kinds if key in ("categorical", "lists") else in_log
            if name not in available:
                logs = [s["file"] for s in self.summaries if "events" in s["rows"]]
                raise ClickrankError(
                    f"There is no column {name!r} (columns.{key}) in {listing(logs, 2)}. "
                    + suggestion(name, available)
                )
