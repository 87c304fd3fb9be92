"""For `[recommend]`: the log's touches, with each visit's together and in order of time."""

import shutil
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.activity.columns import OF_ORDERS
from clickrank.activity.events import CLICKED, NO_KEY, VISITED, Events
from clickrank.activity.features import ActivityFeatures
from clickrank.activity.sources import OutsidePart, Survey, event_parts, read_part
from clickrank.activity.spec import Grades, Spec
from clickrank.catalog.catalog import Catalog
from clickrank.config import Columns, Dialect, Limits
from clickrank.config.durations import DAY
from clickrank.data.labels.account import Account
from clickrank.data.labels.inputs import FilePart, Inputs
from clickrank.data.labels.job import BEFORE
from clickrank.events.event import ORDER_ID
from clickrank.events.orders import OrderColumns
from clickrank.io.artifact import write_part
from clickrank.io.shuffle import gather, scatter
from clickrank.results.rows import ITEMS, REJECTED, Ingested, SessionLog, ids_folder
from clickrank.retrieval.orders import as_whole_orders, without_undone
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from clickrank.util.names import canonical, listing
from clickrank.util.notices import Notice
from clickrank.util.workers import Workers
from encoders.columns.arrays import decoded, to_arrow

LEAST_SHARE, MOST_SHARE = 0.05, 0.3
"""Of the touches, those that come after the cut."""
_TOUCHES_PER_MOMENT = 1.5  # the first touch of a visit is no moment
_SAMPLED_TIMES = 100_000
_ORDERS, _VISITS = "orders", "visits"
_STRANGERS = "events of no session, user or order"
_LATE = "events left out for an implausibly late time"


@dataclass(frozen=True)
class _Buckets:
    folder: Path
    features: ActivityFeatures
    size: int
    source: int = 0

    def add_events(self, events: Events, name: str) -> None:
        touches = events.take(np.isin(events["kind"], (CLICKED, VISITED)))
        touches["source"] = np.full(touches.size, self.source, np.int32)
        is_line = (touches["order"] != NO_KEY) & Grades(self.features.spec).is_sale(touches["name"])
        lines = touches.take(is_line).to_table()
        scatter(lines, self.folder / _ORDERS / f"{name}.arrow", self.size, "order")
        self._add_touches(touches.take(~is_line), name)

    def settle_orders(self, bucket: int) -> None:
        """An order's lines may lie anywhere in the files."""
        lines = Events.from_table(gather(self.folder / _ORDERS, bucket))
        self._add_touches(as_whole_orders(lines), f"orders-{bucket:06}")

    def _add_touches(self, touches: Events, name: str) -> None:
        visits = touches["session"]
        for role in ("user", "order"):
            visits = np.where(visits == NO_KEY, touches[role], visits)
        table = Events(touches, visit=visits).to_table()
        scatter(table, self.folder / _VISITS / f"{name}.arrow", self.size, "visit")


def sessions(
    out: Path,
    workers: Workers,
    logs: Ingested,
    spec: Spec,
    dialect: Dialect,
    window_days: float | None,
    columns: Columns,
    n_moments: int,
    limits: Limits,
) -> SessionLog:
    files = logs.files
    inputs = Inputs(files, columns, dialect, spec.format, logs.erased)
    audit = Account(inputs)
    roles = inputs.columns.model_copy(update={"query": [], "position": None, "engine_rank": None})
    if not roles.time or not (roles.session or roles.user or roles.order):
        raise ClickrankError("[recommend] needs each event's time, and its session, user or order.")
    catalogs = audit.saved_catalogs(out, roles.user, limits)

    n_events = sum(sum(f.rows.get(kind, [])) for f in files for kind in ("events", "activity"))
    features = ActivityFeatures(spec, roles, None)
    buckets = _Buckets(out / "_buckets", features, -(-n_events // limits.part_rows))
    buckets.folder.mkdir()
    survey = Survey()
    parts = enumerate(event_parts(files, inputs))
    for of_part in workers.map(partial(_read, buckets, inputs), parts):
        survey.add(of_part)
    buckets.add_events(survey.late_events(), "late")
    list(workers.map(buckets.settle_orders, range(buckets.size)))
    audit.add(survey.log_audit)
    audit.write_rejections(out / REJECTED)

    end = survey.span(0)[1] if survey.minutes else 0.0
    start = end - window_days * DAY if window_days else -np.inf
    write = partial(_write, out, buckets, start, end, n_events // _SAMPLED_TIMES + 1)
    sizes, samples, left_out = zip(*workers.map(write, range(buckets.size)), strict=True)
    shutil.rmtree(buckets.folder)
    audit.filtered += sum(left_out, Counter())
    _write_items(out, roles.item, catalogs.get("items"))

    n_touches = sum(sizes)
    share = np.clip(_TOUCHES_PER_MOMENT * n_moments / max(n_touches, 1), LEAST_SHARE, MOST_SHARE)
    joined = {name for catalog in catalogs.values() for name in catalog.attributes}
    names = [name for name in inputs.names("events") if canonical(name) != ORDER_ID]
    unused = set(names) - {*inputs.columns.named, *columns.ignore, *joined}
    unused -= set(OrderColumns.among(names, roles).names)
    about_unused = [_about_unused(unused)] if unused and inputs.log_format.is_table else []
    return SessionLog(
        out,
        **audit.summary(catalogs),
        columns=roles,
        logged=[],
        candidates=[name for name in inputs.schema.kinds if name in joined - {*columns.ignore}],
        pooled=False,
        grading="next",
        queries=0,
        grades=Counter({1: n_touches}),
        counts=audit.filtered + audit.counts,
        warnings=[*logs.warnings, *about_unused],
        spec=spec,
        cut=float(np.quantile(np.concatenate(samples), 1 - share)) if n_touches else end,
        end=end,
    )


def _read(buckets: _Buckets, inputs: Inputs, job: tuple[int, FilePart | OutsidePart]) -> Survey:
    number, part = job
    if isinstance(part, FilePart):
        buckets = replace(buckets, source=part.source)
    elif part.file.url in inputs.files:
        buckets = replace(buckets, source=inputs.files.index(part.file.url))
    ids: dict[str, pa.Array] = {}
    survey = read_part(buckets, inputs, job, ids)
    for role, texts in ids.items():
        write_part(ids_folder(buckets.folder.parent, role), number, _keyed(texts))
    survey.ids.clear()  # nothing here reads them, and they grow with the log
    return survey


def _write(
    out: Path, buckets: _Buckets, start: float, end: float, step: int, bucket: int
) -> tuple[int, np.ndarray, Counter[str]]:
    """Returns the number of touches, a sample of their times, and what was left out."""
    touches = Events.from_table(gather(buckets.folder / _VISITS, bucket))
    is_sale = Grades(buckets.features.spec).is_sale(touches["name"])
    touches, left_out = without_undone(touches, is_sale)
    touches = touches.without(OF_ORDERS).distinct()
    is_kept = np.ones(touches.size, bool)
    for reason, is_out in {
        _STRANGERS: touches["visit"] == NO_KEY,
        BEFORE: touches["time"] <= start,
        _LATE: touches["time"] > end,
    }.items():
        left_out[reason] = int((is_out & is_kept).sum())
        is_kept &= ~is_out
    touches = touches.take(is_kept)
    touches = touches.take(np.lexsort((touches.ids(), touches["time"], touches["visit"])))
    write_part(out, bucket, touches.to_table())
    return touches.size, touches["time"][::step].copy(), left_out


def _write_items(out: Path, column: str, catalog: Catalog | None) -> None:
    """Those of the log and of the catalog, by key."""
    items = _keyed(decoded(to_arrow(catalog.table[column])) if catalog else pa.array([], "string"))
    for path in sorted(ids_folder(out, "item").iterdir()):
        items = pa.concat_tables([items, pq.read_table(path)])
        items = items.take(np.unique(items["key"].to_numpy(), return_index=True)[1])
    shutil.rmtree(ids_folder(out, "item"))
    pq.write_table(items, out / ITEMS)


def _keyed(ids: pa.Array) -> pa.Table:
    ids = ids.drop_null().cast(pa.string())
    return pa.table({"key": row_keys({"id": ids}, ["id"]), "id": ids})


def _about_unused(names: set[str]) -> Notice:
    return Notice(
        "unused_columns",
        f"The log's columns {listing(map(repr, sorted(names)))} are not used, since candidates "
        "have no row in it. Give what describes an item as data.items, or list them in "
        "columns.ignore.",
    )
