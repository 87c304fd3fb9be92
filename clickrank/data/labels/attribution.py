"""A cart or a purchase without a search id goes to the search that led to it.

That is the visitor's latest search in which they clicked the item, within a window.
"""

import shutil
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Columns
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.job import Job
from clickrank.data.labels.reported import has_search, is_reported
from clickrank.io.fields import GRADE, ITEM, QUERY
from clickrank.io.shuffle import gather, scatter
from clickrank.util.groups import row_keys
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.hashing import combine

ATTRIBUTED = "events without a search id given to the search of an earlier click"
UNATTRIBUTED = "events without a search id that follow no click on their item"
_VISITORS = ("user", "session")


def set_aside(job: Job, events: pa.Table, name: str) -> pa.Table:
    """Writes the events that lack a search to a file of that name. Returns the others."""
    is_aside = is_reported(events) & ~has_search(events, job.inputs.columns)
    if not is_aside.any():
        return events
    scatter(events.filter(is_aside), job.unattributed / name, 1)
    return events.filter(~is_aside)


def attribute(job: Job, workers: Workers, audit: RowAudit) -> None:
    """Adds the events that were set aside to the buckets of their searches."""
    if not job.unattributed.exists():
        return
    events = gather(job.unattributed, 0)
    shutil.rmtree(job.unattributed)
    wanted = _as_frame(events, job.inputs.columns)
    find = partial(_clicks, job, wanted["item"].unique())
    clicks = pd.concat(workers.map(find, range(job.n_buckets)), ignore_index=True)
    window = job.labels.attribution_seconds(job.inputs.has_traffic)
    found = latest_clicked_search(wanted, clicks, window)
    events = audit.leave_out(events, found < 0, UNATTRIBUTED)
    audit.counts[ATTRIBUTED] += len(events)
    searches = pa.array(clicks["search"].to_numpy()[found[found >= 0]])
    events = events.set_column(events.column_names.index(QUERY), QUERY, searches)
    scatter(events, job.by_search / "attributed.arrow", job.n_buckets)


def latest_clicked_search(events: pd.DataFrame, clicks: pd.DataFrame, window: float) -> np.ndarray:
    """For each event, a row of `clicks`, or -1.

    Both have `item`, `user`, `session` and `time`; a missing id is 0. Clicks have `search_time`.
    """
    if not len(clicks):
        return np.full(len(events), -1)
    by_search = np.lexsort([clicks["time"], clicks["search_time"]])
    recency = np.argsort(by_search)
    best = np.full(len(events), -1)
    for role in _VISITORS:
        found = _most_recent(events, clicks.assign(recency=recency), role, window)
        theirs = clicks["user"].to_numpy()[by_search[found]]
        ours = events["user"].to_numpy()
        is_another_user = (theirs != ours) & (theirs != 0) & (ours != 0)
        best = np.maximum(best, np.where(is_another_user, -1, found))
    return np.where(best < 0, -1, by_search[best])


def _most_recent(
    events: pd.DataFrame, clicks: pd.DataFrame, role: str, window: float
) -> np.ndarray:
    """Of the clicks on its item by its user or session up to each event, the highest `recency`."""

    def keyed(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[(rows[role] != 0) & rows["time"].notna()].sort_values("time", kind="stable")
        return rows.assign(key=combine(rows[role].to_numpy(), rows["item"].to_numpy()))

    events = events.assign(row=np.arange(len(events)))
    clicks = keyed(clicks)
    clicks["recency"] = clicks.groupby("key")["recency"].cummax()
    columns = ["time", "key", "recency"]
    joined = pd.merge_asof(keyed(events), clicks[columns], on="time", by="key", tolerance=window)
    found = np.full(len(events), -1)
    found[joined["row"]] = joined["recency"].fillna(-1)
    return found


def _clicks(job: Job, items: np.ndarray, bucket: int) -> pd.DataFrame:
    """The bucket's graded events on these items, with their searches' visitors."""
    events = gather(job.by_search, bucket)
    events = events.filter(np.isin(events[ITEM].to_numpy(), items))
    rows = _as_frame(events, job.inputs.columns)
    rows["search"] = events[QUERY].to_numpy()
    rows["is_click"] = events[GRADE].to_numpy() > 0
    rows["is_reported"] = is_reported(events)
    clicks = rows[rows["is_click"] & rows["time"].notna()]
    # An impression comes before a click on it, even if their times disagree.
    order = ["is_reported", "is_click", "time"]
    firsts = rows.sort_values(order).drop_duplicates(["search", "item"])
    firsts = firsts[~firsts["is_reported"]]
    clicks = clicks.merge(firsts, on=["search", "item"], suffixes=("", " of search"))
    for role in _VISITORS:
        clicks[role] = clicks[role].where(clicks[role] != 0, clicks[f"{role} of search"])
    clicks["search_time"] = clicks["time of search"]
    return clicks[["search", "search_time", "item", "time", *_VISITORS]]


def _as_frame(events: pa.Table, columns: Columns) -> pd.DataFrame:
    found = {"item": events[ITEM].to_numpy(), "time": np.full(len(events), np.nan)}
    if columns.time:
        found["time"] = to_seconds(to_arrow(events[columns.time]))
    for role in _VISITORS:
        found[role] = np.zeros(len(events), np.uint64)
        if (name := getattr(columns, role)) in events.column_names:
            keys = row_keys({name: to_arrow(events[name])}, [name])
            found[role] = np.where(events[name].is_valid().to_numpy(), keys, np.uint64(0))
    return pd.DataFrame(found)
