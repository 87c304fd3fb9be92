"""One day's figures, from its rolled-up searches and events."""

import math
from heapq import nlargest
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.events.event import is_later_copy, main_currency
from clickrank.events.visitors import users_after_login
from clickrank.monitoring.days import SCHEMAS, Days, Summary, days_later
from clickrank.monitoring.sales import OWNERS, sales_of

COPY_DAYS = 31
"""For how long a sale that is sent again is known for a copy."""
_KEPT_QUERIES, _KEPT_MISSES = 5_000, 200
_KEPT_RULES = 4_000
_KEPT_CURRENCIES = 50


def summarise(days: Days, day: str, attribution: float) -> None:
    """`attribution` is for how many seconds after a click a sale goes to its search."""
    answers = days.read(day, "searches", [n for n in SCHEMAS["searches"].names if n != "record"])
    searches = answers.filter(answers["is_first_page"])
    # A reload whose scores have moved is ranked and logged again, and is still one search.
    searches = searches.take(np.sort(np.unique(searches["search"].to_numpy(), True)[1]))
    clicks = _clicks(days, day, answers)
    is_clicked = pc.is_in(searches["search"], clicks["search"].combine_chunks())
    searches = searches.append_column("clicked", is_clicked.cast(pa.int64()))
    queries = _by_query(searches, _KEPT_QUERIES)
    days.replace(day, "queries", queries.select(SCHEMAS["queries"].names))
    days.replace(day, "misses", _misses(searches.filter(searches["is_miss"]), answers, clicks))

    events = days.read(day, "events").to_pandas()
    sales = _first_copies(days, day, events[events["is_sale"]])
    visitors, buyers = _people(answers.select(OWNERS).to_pandas(), events, sales)
    times = answers["milliseconds"].drop_null().to_numpy()
    p50, p99 = np.quantile(times, [0.5, 0.99]).tolist() if len(times) else (None, None)
    models = answers.group_by("model").aggregate([("time", "min")]).sort_by("time_min")
    days.replace(day, "sales", sales_of(days, day, sales, attribution))
    currency = main_currency(sales["currency"].value_counts().to_dict())
    amounts = sales.groupby(sales["currency"].replace("", currency))["revenue"]
    currencies = {str(name): (len(own), math.fsum(own.dropna())) for name, own in amounts}
    days.contents.days[day].summary = Summary(
        searches=len(searches),
        clicked=pc.sum(is_clicked).as_py() or 0,
        visitors=len(visitors),
        buyers=len(np.intersect1d(visitors, buyers)),
        revenue=currencies.get(currency, (0, 0))[1],
        currencies=dict(nlargest(_KEPT_CURRENCIES, currencies.items(), itemgetter(1)))
        if currency
        else {},
        p50=p50,
        p99=p99,
        models=models["model"].drop_null().to_pylist(),
        fired=_fired(answers),
    )


def _fired(answers: pa.Table) -> dict[int, dict[str, int]]:
    names = answers["rules"].combine_chunks()
    revisions = answers["revision"].take(pc.list_parent_indices(names))
    pairs = pa.table({"revision": revisions, "name": names.flatten()})
    counts = pairs.group_by(["revision", "name"]).aggregate([([], "count_all")])
    fired: dict[int, dict[str, int]] = {}
    for row in counts.sort_by([("count_all", "descending")])[:_KEPT_RULES].to_pylist():
        fired.setdefault(row["revision"], {})[row["name"]] = row["count_all"]
    return fired


def _clicks(days: Days, day: str, answers: pa.Table) -> pa.Table:
    """Each `search` with each `item` that it showed, and that was chosen that day or the next."""
    names = ["search", "item", "is_click"]
    events = pa.concat_tables(days.read(days_later(day, n), "events", names) for n in (0, 1))
    clicks = events.filter(events["is_click"]).select(["search", "item"])
    pages = answers.filter(pc.is_in(answers["search"], clicks["search"].combine_chunks()))
    return _each_item(pages, "items").join(clicks, ["search", "item"], join_type="left semi")


def _each_item(pages: pa.Table, column: str) -> pa.Table:
    items = pages[column].combine_chunks()
    owners = pages.select(["search", "query"]).take(pc.list_parent_indices(items))
    return owners.append_column("item", items.flatten())


def _by_query(searches: pa.Table, most: int) -> pa.Table:
    """The busiest, each in its commonest spelling."""
    spellings = _counted(searches, ["query", "words"]).sort_by([("searches", "descending")])
    sums = [("words", "first"), ("searches", "sum"), ("clicked", "sum")]
    counts = spellings.group_by("query", use_threads=False).aggregate(sums)
    counts = counts.rename_columns({f"{name}_{how}": name for name, how in sums})
    return counts.sort_by([("searches", "descending")])[:most]


def _counted(rows: pa.Table, keys: list[str]) -> pa.Table:
    counts = rows.group_by(keys).aggregate([("clicked", "count"), ("clicked", "sum")])
    return counts.rename_columns({"clicked_count": "searches", "clicked_sum": "clicked"})


def _misses(missed: pa.Table, answers: pa.Table, clicks: pa.Table) -> pa.Table:
    queries = _by_query(missed, _KEPT_MISSES)
    pages = answers.filter(pc.is_in(answers["search"], missed["search"].combine_chunks()))
    chosen = clicks.group_by(["search", "item"]).aggregate([([], "count_all")])
    added = _each_item(pages, "added").group_by(["search", "query", "item"]).aggregate([])
    added = added.join(chosen, ["search", "item"])
    added = added.append_column("clicked", added["count_all"].is_valid().cast(pa.int64()))
    items = _counted(added, ["query", "item"])
    items = items.join(queries.select(["query", "words"]), "query", join_type="inner")
    queries = queries.append_column("item", pa.array([""] * len(queries), pa.string()))
    return pa.concat_tables(own.select(SCHEMAS["misses"].names) for own in (queries, items))


def _first_copies(days: Days, day: str, sales: pd.DataFrame) -> pd.DataFrame:
    sales = sales[~is_later_copy(sales["identity"].to_numpy(), sales["time"].to_numpy())]
    for age in range(1, COPY_DAYS if len(sales) else 0):
        earlier = days.read(days_later(day, -age), "events", ["identity", "is_sale"])
        sales = sales[~sales["identity"].isin(earlier.filter(earlier["is_sale"])[0].to_numpy())]
    return sales


def _people(
    answers: pd.DataFrame, events: pd.DataFrame, sales: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys of those who searched, and of those who bought."""
    searches = answers.drop_duplicates("search").set_index("search")
    origins = searches.reindex(events["search"], fill_value=0).set_index(events.index)
    sessions = events["session"].where(events["session"] != 0, origins["session"])
    seen = pd.concat([answers, events[OWNERS].assign(session=sessions)])

    def people(rows: pd.DataFrame) -> np.ndarray:
        users = users_after_login(rows, seen)
        others = np.where(rows["session"] != 0, rows["session"], rows["search"])
        return np.unique(np.where(users != 0, users, others))

    has_origin = sales["search"].isin(searches.index)
    buying = [answers[answers["search"].isin(sales["search"])], sales[~has_origin][OWNERS]]
    return people(answers), people(pd.concat(buying))
