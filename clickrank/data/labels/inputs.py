"""The ingested files, seen as one log with one schema."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.history import concatenated, with_changes
from clickrank.config import FORMATS, Columns, Dialect, Labels
from clickrank.data.erased import ERASED, ErasedRows
from clickrank.data.labels.audit import RowAudit
from clickrank.ingest.files import IngestedFile, subject_folder
from clickrank.ingest.metarank import scoped_names
from clickrank.ingest.traffic import fitted
from clickrank.io.artifact import Artifact
from clickrank.io.context import Subject
from clickrank.io.fields import ARRIVAL, CHANGED, EMPTIED, IGNORED, SOURCE
from clickrank.io.values.conversion import unreadable
from clickrank.io.values.schema import KindCounts, Schema, merge_schemas
from clickrank.traffic.erasures import ErasedUser
from clickrank.traffic.limits import rarest
from clickrank.traffic.tables import RARE
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing, match_names, suggestion
from encoders.columns.arrays import is_list, list_lengths, to_arrow

SUBJECTS: tuple[Subject, ...] = ("events", "items", "users", "searches", "reported", "changes")
UNLISTED = "rows whose {} is not among the {}"
_STRAY_SHARE = 0.001
_OF_VISITORS: tuple[Subject, ...] = ("events", "reported", "activity")


class FilePart(NamedTuple):
    """One part of one file."""

    source: int
    subject: Subject
    number: int


class Inputs:
    def __init__(
        self,
        files: Sequence[IngestedFile],
        columns: Columns,
        dialect: Dialect,
        format: str,
        erased: Sequence[ErasedUser] = (),
    ):
        files = [file for file in files if file.subject != "activity"]
        self.ingested = files
        self.log_format = FORMATS[format]
        self.files = [file.url for file in files]
        self.has_traffic = any(file.is_traffic for file in files)
        if not self.count("events"):
            audit = RowAudit.of(files)
            rejected = audit.rejections
            cause = f" Line {rejected[0].line}: {rejected[0].reason}." if rejected else ""
            cause += "".join(
                f" {n:,} {what}." for what, n in (audit.filtered + audit.counts).items()
            )
            raise ClickrankError(
                f"The log is empty: there are no events in {listing(self.files)}.{cause} "
                "Check data.interactions and data.format."
            )
        self.renamed = self._scoped_names(columns) if self.log_format.has_scopes else {}
        self._ignored = set(columns.ignore)
        self._rare = {subject: self._rare_names(subject, columns) for subject in SUBJECTS}
        sent = self._sent(*SUBJECTS).items()
        self._hardly_ids = {name for name, n in sent if 0 < n["id"] <= _STRAY_SHARE * n.total()}
        file_schemas = chain.from_iterable(map(self._file_schemas, SUBJECTS))
        self.schema = _with_dialects(merge_schemas(file_schemas, columns, dialect), files)
        self.vector_lengths = self._vector_lengths() if self.has_traffic else {}
        self.filter = {n: kept for file in files for n, kept in file.late_filter.items()}
        self.columns = columns if self.log_format.is_table else self._roles_in_use(columns)
        self._require_named_columns()
        self.erased = ErasedRows(erased, self.columns, self.schema)
        parts = [p for subject in _OF_VISITORS for p in self.file_parts(subject)]
        self.erased.find_searches(map(self.read, parts))

    def count(self, subject: Subject) -> int:
        return sum(sum(file.rows.get(subject, [])) for file in self.ingested)

    def size(self, part: FilePart) -> int:
        return self.ingested[part.source].rows[part.subject][part.number]

    def names(self, subject: Subject) -> list[str]:
        """The columns that any file has for the subject."""
        kinds = self.schema.kinds
        schemas = self._file_schemas(subject)
        present = {name for schema in schemas for name in match_names(list(schema), kinds)}
        return [name for name in kinds if name in present]

    def file_parts(self, subject: Subject) -> list[FilePart]:
        return [
            FilePart(source, subject, part)
            for source, file in enumerate(self.ingested)
            for part, rows in enumerate(file.rows.get(subject, []))
            if rows
        ]

    def read(self, part: FilePart) -> pa.Table:
        file = self.ingested[part.source]
        folder = subject_folder(file.path, part.subject, file.subject)
        table = Artifact(path=folder).read(part.number)
        subject = "events" if part.subject in ("lists", "misses") else part.subject
        names = self._names_in_use(subject, table.column_names)
        table = self.schema.with_known_names(table.select(list(names)).rename_columns(names))
        return table.append_column(SOURCE, pa.array(np.full(len(table), part.source, np.int32)))

    def read_kept(self, part: FilePart, audit: RowAudit) -> pa.Table:
        """Without the rows of erased users, and the service's values that do not fit."""
        table = self.read(part)
        file = self.ingested[part.source]
        if file.is_traffic:
            table = fitted(table, self.schema, self.vector_lengths, audit.counts)
            if part.number == 0:
                counts = file.kind_counts[part.subject]
                rare = self._rare[part.subject].intersection(counts)
                audit.counts[RARE] += sum(counts[name].total() for name in rare)
        if not (is_erased := self.erased.mask(table)).any():
            return table
        audit.filtered[ERASED] += int(is_erased.sum())
        return table.filter(~is_erased)

    def conform(
        self, raw: pa.Table, part: FilePart, names: Sequence[str], audit: RowAudit
    ) -> dict[str, pa.Array]:
        """The columns in their kinds, counting the values that cannot be converted."""
        typed = self.schema.conform(raw, names, self.files[part.source])
        if self.log_format.omits_zeros and part.subject == "events":
            absent = [n for n in names if n not in raw.column_names]
            typed |= {name: pa.array(np.zeros(len(raw))) for name in absent}
        # An event is rejected for a bad time or label, and so is not counted here as well.
        vital = {self.columns.time, self.columns.label} if part.subject == "events" else set()
        for name in set(names).intersection(raw.column_names) - vital:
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
            audit.filtered[f"rows about {subject}, which nothing joins"] += self.count(subject)
            return None
        catalog = Catalog(self._catalog_rows(subject, key, audit))
        note = f"duplicate keys among the {subject}; the last row holds"
        audit.counts[note] += catalog.duplicates
        if self.log_format.has_scopes and catalog.dated:
            return catalog.carried_forward()
        return catalog

    def item_catalog(self, audit: RowAudit) -> tuple[Catalog | None, float | None]:
        """With the service's changes. And when its files were made, if their rows have no times."""
        catalog = self.catalog("items", self.columns.item, audit)
        made = max(filter(None, (file.modified for file in self.ingested)), default=0.0)
        time = None if catalog and catalog.dated else made
        if not self.count("changes"):
            return catalog, time
        changes = self._catalog_rows("changes", self.columns.item, audit)
        return (with_changes(catalog, time, changes) if len(changes) else catalog), time

    def _catalog_rows(self, subject: Subject, key: str, audit: RowAudit) -> pa.Table:
        roles = {key, *self.columns.never_features, self.columns.item, self.columns.user}
        if subject == "searches":  # a query's record says whose it is, which its events need not
            roles -= {self.columns.user, self.columns.session} - {key}
        names = [key, *(name for name in self.names(subject) if name not in roles)]
        tables = []
        clues = [(file.url, {CHANGED: file.clues.get(CHANGED, {})}) for file in self.ingested]
        dates = Schema(kinds={CHANGED: "time"}, separators={}, dialect=self.schema.dialect)
        dates = dates.with_dialects(clues)
        for part in self.file_parts(subject):
            raw = self.read_kept(part, audit)
            typed = self.conform(raw, part, names, audit)
            unfit = typed[key].is_null().to_numpy(zero_copy_only=False)
            audit.reject(raw, unfit, f"no value in {key!r}", self.files)
            if CHANGED in raw.column_names:
                typed |= dates.conform(raw, [CHANGED], self.files[part.source])
                undated = unreadable(to_arrow(raw[CHANGED]), typed[CHANGED]) & ~unfit
                audit.reject(raw, undated, "no readable change time", self.files)
                unfit |= undated
            for name in raw.column_names:
                if name.startswith(IGNORED) or name in (ARRIVAL, EMPTIED):
                    typed.setdefault(name.removeprefix(IGNORED), to_arrow(raw[name]))
            tables.append(pa.table(typed).filter(~unfit))
        audit.used += sum(map(len, tables))
        return concatenated(tables)

    def _file_schemas(self, subject: Subject) -> Iterator[dict[str, KindCounts]]:
        for file in self.ingested:
            if counts := file.kind_counts.get(subject):
                if file.is_traffic:
                    counts = {n: self._without_stray_ids(n, kinds) for n, kinds in counts.items()}
                yield {new: counts[n] for n, new in self._names_in_use(subject, counts).items()}

    def _without_stray_ids(self, name: str, counts: KindCounts) -> KindCounts:
        """One caller's `007` must not turn a column of prices into a category."""
        return counts - KindCounts(id=counts["id"]) if name in self._hardly_ids else counts

    def _scoped_names(self, columns: Columns) -> dict[Subject, dict[str, str]]:
        events, items, users = (
            {name for file in self.ingested for name in file.kind_counts.get(subject, ())}
            - {columns.item, columns.user}
            for subject in SUBJECTS[:3]
        )
        ranking = [name for file in self.ingested for name in file.ranking_fields]
        return scoped_names(ranking, events, items, users)

    def _names_in_use(self, subject: Subject, names: Iterable[str]) -> dict[str, str]:
        """Each stored column's name in the log, unless it was renamed to an ignored one."""
        renamed = self.renamed.get(subject, {})
        kept = (name for name in names if name not in self._rare.get(subject, ()))
        return {n: renamed.get(n, n) for n in kept if renamed.get(n) not in self._ignored}

    def _vector_lengths(self) -> dict[str, int]:
        """Each column's commonest. Other files come before the service's, whose callers may err."""
        kinds = self.schema.kinds
        counts = {name: Counter[tuple[bool, int]]() for name in kinds if kinds[name] == "vector"}
        parts = (part for subject in SUBJECTS for part in self.file_parts(subject))
        for part in (part for part in parts if counts and part.number == 0):
            table, is_file = self.read(part), not self.ingested[part.source].is_traffic
            for name in counts.keys() & table.column_names:
                if is_list(table[name].type):
                    lengths = list_lengths(to_arrow(table[name]))
                    counts[name].update((is_file, n) for n in lengths[lengths > 0].tolist())
        return {
            name: max(seen, key=lambda key: (key[0], seen[key]))[1]
            for name, seen in counts.items()
            if seen
        }

    def _sent(self, *subjects: Subject) -> dict[str, KindCounts]:
        """The values of each field that the service's callers have sent."""
        totals = defaultdict[str, KindCounts](KindCounts)
        for file, subject in product((f for f in self.ingested if f.is_traffic), subjects):
            for name, counts in file.kind_counts.get(subject, {}).items():
                totals[name].update(counts)
        return totals

    def _rare_names(self, subject: Subject, columns: Columns) -> set[str]:
        """Of the fields that only the service has, those that there is no room for."""
        of_files = [name for file in self.ingested if not file.is_traffic for name in file.columns]
        counts = {name: kinds.total() for name, kinds in self._sent(subject).items()}
        return rarest(counts, self.count(subject), [*columns.named, *of_files])

    def _roles_in_use(self, columns: Columns) -> Columns:
        """A format offers users, times and positions, but a log need not fill them."""
        schemas = [*self._file_schemas("events"), *self._file_schemas("searches")]
        filled = {name for schema in schemas for name, kinds in schema.items() if kinds.total()}
        offered = self.log_format.columns
        unused = {
            role: None
            for role in ("user", "session", "time", "position")
            if getattr(columns, role) == offered.get(role) and offered.get(role) not in filled
        }
        return columns.model_copy(update=unused)

    def _require_named_columns(self) -> None:
        in_log = [*self.names("events"), *self.names("searches")]
        keys = {name: f"columns.{key}" for name, key in self.columns.named.items()}
        if all(file.is_traffic for file in self.ingested if file.subject == "events"):
            keys = {name: key for name, key in keys.items() if name not in self.columns.outcomes}
        for name, key in (dict.fromkeys(self.filter, "data.filter") | keys).items():
            anywhere = key in ("columns.categorical", "columns.lists")
            available = self.schema.kinds if anywhere else in_log
            if name not in available:
                logs = [file.url for file in self.ingested if "events" in file.rows]
                raise ClickrankError(
                    f"There is no column {name!r} ({key}) in {listing(logs, 2)}. "
                    + suggestion(name, available)
                )


def _with_dialects(schema: Schema, files: Sequence[IngestedFile]) -> Schema:
    """Where the service's callers leave a spelling in doubt, only the other files decide."""
    try:
        return schema.with_dialects([(file.url, file.clues) for file in files])
    except ClickrankError:
        return schema.with_dialects([(f.url, f.clues) for f in files if not f.is_traffic])


def idle_names(inputs: Inputs, labels: Labels, events: Collection[str]) -> Iterator[str]:
    """`events` are those that occur in the log."""
    columns = inputs.columns
    present = sorted({*inputs.schema.kinds, *(n for f in inputs.ingested for n in f.columns)})
    present += [name for names in inputs.renamed.values() for name in names.values()]
    optional = {"ignore": columns.ignore, "allow": columns.allow}
    for key in ("changed", "item_key", "user_key"):
        optional[key] = list(filter(None, [getattr(columns, key)]))
    for key, names in optional.items():
        for name in names:
            if name not in present:
                yield (
                    f"columns.{key} names {name!r}, but there is no such column, so it has no "
                    f"effect. {suggestion(name, present)}"
                )
    for name in columns.allow:
        if name in (*columns.never_features, *columns.ignore) and name in present:
            yield (
                f"columns.allow has no effect on {name!r}: as columns."
                f"{columns.named.get(name, 'ignore')}, it is never a feature."
            )
    if inputs.has_traffic and columns.position and columns.engine_rank == columns.position:
        yield (
            "columns.engine_rank names the position, so the engine's ranks in the service's log "
            "are not read, and the model learns from its own order instead. Give the older "
            "files a copy of that column, and name the copy as columns.engine_rank."
        )
    for name in labels.skip:
        if canonical(name) not in map(canonical, events):
            nearest = suggestion(name, sorted(events)) if events else "It needs columns.event."
            yield f"labels.skip names {name!r}, but the log has no such event. {nearest}"
