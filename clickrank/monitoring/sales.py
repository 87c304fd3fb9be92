"""The search that led to a sale, found as training finds it."""

import math

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config.durations import DAY
from clickrank.data.labels.attribution import latest_clicked_search
from clickrank.events.visitors import users_after_login
from clickrank.monitoring.days import SCHEMAS, Days, Kind, days_later, keys_of

OWNERS = ["search", "user", "session", "time"]
MAX_DAYS = 31
"""From a search to its sale."""


def with_searches(events: pd.DataFrame, searches: pd.DataFrame, window: float) -> pd.DataFrame:
    """The chosen items that have a search: their own, or for a sale that of an earlier click.

    `searches` has the `OWNERS`, each search once.
    """
    searches = searches.set_index("search")
    origins = searches.reindex(events["search"], fill_value=0).set_index(events.index)
    events = events.assign(search_time=origins["time"])
    for role in ("user", "session"):
        events[role] = events[role].where(events[role] != 0, origins[role])
    events["user"] = users_after_login(events, pd.concat([events[OWNERS[1:]], searches]))
    events = events.dropna(subset="item")
    keyed = events.assign(item=keys_of(events["item"].tolist()))
    is_click = events["is_click"] & (events["search"] != 0)
    is_stray = events["is_sale"] & (events["search"] == 0)
    matches = latest_clicked_search(keyed[is_stray], keyed[is_click], window)
    origin = events["search"][is_click].to_numpy()[matches[matches >= 0]]
    return pd.concat([events[is_click], events[is_stray][matches >= 0].assign(search=origin)])


def sales_of(days: Days, day: str, sales: pd.DataFrame, window: float) -> pa.Table:
    """Of a day's sales, those that have a search."""
    found = sales[sales["search"] != 0]
    if len(strays := sales[sales["search"] == 0]):
        ages = range(min(math.ceil(window / DAY), MAX_DAYS) + 1)
        earlier = [days_later(day, -age) for age in ages]
        clicks = _rows(days, earlier, "events", "item", pa.array(strays["item"], pa.string()))
        clicks = clicks[clicks["search"] != 0].assign(is_sale=False)
        searches = _rows(days, earlier, "searches", "search", pa.array(clicks["search"]), OWNERS)
        events = pd.concat([clicks, strays], ignore_index=True)
        events = with_searches(events, searches.drop_duplicates("search"), window)
        found = pd.concat([found, events[events["is_sale"]]])
    return pa.Table.from_pandas(found, SCHEMAS["sales"], preserve_index=False)


def _rows(
    days: Days,
    names: list[str],
    kind: Kind,
    key: str,
    among: pa.Array,
    columns: list[str] | None = None,
) -> pd.DataFrame:
    tables = (days.read(day, kind, columns) for day in names)
    return pa.concat_tables(own.filter(pc.is_in(own[key], among)) for own in tables).to_pandas()
