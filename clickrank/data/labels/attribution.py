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
from clickrank.data.labels.grades import has_search, is_reported, with_column
from clickrank.data.labels.job import Job
from clickrank.events.event import is_later_copy
from clickrank.events.visitors import users_after_login
from clickrank.io.fields import GRADE, ITEM, QUERY, RETRY
from clickrank.io.shuffle import gather, scatter
from clickrank.util.groups import row_keys
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.hashing import combine

ATTRIBUTED = "events without a search id given to the search of an earlier click"
UNATTRIBUTED = "events without a search id that follow no click on their item"
COPIES = "events that were sent again, such as an order from a reloaded page"
_VISITORS = ("user", "session")


def set_aside(job: Job, events: pa.Table, name: str) -> pa.Table:
    """Writes the events that lack a search, or may be a copy, to a file. Returns the others."""
    if RETRY not in events.column_names:
        return events
    is_aside = is_reported(events) & ~has_search(events, job.inputs.columns)
    is_aside |= events[RETRY].to_numpy() != 0
    if is_aside.any():
        scatter(events.filter(is_aside), job.unattributed / name, 1)
        events = events.filter(~is_aside)
    return events.drop_columns(RETRY)


def attribute(job: Job, workers: Workers, audit: RowAudit) -> None:
    """Adds the events that were set aside to the buckets of their searches."""
    if not job.unattributed.exists():
        return
    columns = job.inputs.columns
    events = gather(job.unattributed, 0)
    shutil.rmtree(job.unattributed)
    times = _as_frame(events, columns)["time"].to_numpy()
    is_copy = is_later_copy(events[RETRY].to_numpy(), times)
    events = audit.leave_out(events, is_copy, COPIES).drop_columns(RETRY)
    is_lost = ~has_search(events, columns)
    scatter(events.filter(~is_lost), job.by_search / "sales.arrow", job.n_buckets)
    if not is_lost.any():
        return

    all_aside = _as_frame(events, columns)
    wanted = all_aside[is_lost].reset_index(drop=True)
    per_bucket = workers.map(partial(_clicks, job, wanted), range(job.n_buckets))
    click_parts, login_parts = zip(*per_bucket, strict=True)
    clicks = pd.concat(click_parts, ignore_index=True)
    logins = pd.concat([*login_parts, all_aside])
    for rows in (wanted, clicks):
        rows["user"] = users_after_login(rows, logins)
    window = job.labels.attribution_seconds(job.inputs.has_traffic)
    matches = latest_clicked_search(wanted, clicks, window)
    events = audit.leave_out(events.filter(is_lost), matches < 0, UNATTRIBUTED)
    audit.counts[ATTRIBUTED] += len(events)
    searches = pa.array(clicks["search"].to_numpy()[matches[matches >= 0]])
    scatter(with_column(events, QUERY, searches), job.by_search / "attributed.arrow", job.n_buckets)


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
        latest = _most_recent(events, clicks.assign(recency=recency), role, window)
        theirs = clicks["user"].to_numpy()[by_search[latest]]
        ours = events["user"].to_numpy()
        is_another_user = (theirs != ours) & (theirs != 0) & (ours != 0)
        best = np.maximum(best, np.where(is_another_user, -1, latest))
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
    recency = np.full(len(events), -1)
    recency[joined["row"]] = joined["recency"].fillna(-1)
    return recency


def _clicks(job: Job, wanted: pd.DataFrame, bucket: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The bucket's graded events on the wanted items, and the wanted visitors' logins."""
    events = gather(job.by_search, bucket)
    rows = _as_frame(events, job.inputs.columns)
    logins = rows[rows["user"].isin(wanted["user"]) | rows["session"].isin(wanted["session"])]
    logins = logins.sort_values("time").drop_duplicates(list(_VISITORS))
    rows["search"] = events[QUERY].to_numpy()
    rows["is_click"] = events[GRADE].to_numpy() > 0
    rows["is_reported"] = is_reported(events)
    rows = rows[rows["item"].isin(wanted["item"])]
    clicks = rows[rows["is_click"] & rows["time"].notna()]
    # An impression comes before a click on it, even if their times disagree.
    order = ["is_reported", "is_click", "time"]
    firsts = rows.sort_values(order).drop_duplicates(["search", "item"])
    firsts = firsts[~firsts["is_reported"]]
    clicks = clicks.merge(firsts, on=["search", "item"], suffixes=("", " of search"))
    for role in _VISITORS:
        clicks[role] = clicks[role].where(clicks[role] != 0, clicks[f"{role} of search"])
    clicks["search_time"] = clicks["time of search"]
    return clicks[["search", "search_time", "item", "time", *_VISITORS]], logins


def _as_frame(events: pa.Table, columns: Columns) -> pd.DataFrame:
    frame = {"item": events[ITEM].to_numpy(), "time": np.full(len(events), np.nan)}
    if columns.time:
        frame["time"] = to_seconds(to_arrow(events[columns.time]))
    for role in _VISITORS:
        frame[role] = np.zeros(len(events), np.uint64)
        if (name := getattr(columns, role)) in events.column_names:
            keys = row_keys({name: to_arrow(events[name])}, [name])
            frame[role] = np.where(events[name].is_valid().to_numpy(), keys, np.uint64(0))
    return pd.DataFrame(frame)
