"""Questions to the rolled-up log."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.io.values.conversion import as_id
from clickrank.monitoring.days import GROUP_ROWS, Days, Kind, days_later, keys_of, read_part
from clickrank.monitoring.rollup import plain_words
from clickrank.monitoring.sales import MAX_DAYS
from clickrank.traffic.records import Answer

WEEK = 7
_LISTED, _ADDED = 15, 3
_MAX_PAGES = 50
_READ_AT_ONCE = 500


class Found(NamedTuple):
    """One search."""

    pages: list[Answer]
    events: dict[str, list[str]]
    """By item, the names of its clicks, carts and sales."""


class QueryLists(NamedTuple):
    """Each has `words`, `searches` and `rate`, over the last week."""

    top: pd.DataFrame
    unclicked: pd.DataFrame
    worse: pd.DataFrame
    """With the rate `before`, in the week before."""
    missed: pd.DataFrame
    """Those for which the engine found nothing, with what was `added` and its clicks."""


def find_search(days: Days, id: str) -> Found | None:
    """Of an id that was used again, the latest search."""
    keys = {"search": keys_of([as_id(id)])[0]}
    pages: dict[int, Answer] = {}
    for day, answer in islice(_answers(days, keys), _MAX_PAGES):
        pages.setdefault(answer.offset, answer)
        if not answer.offset:
            return Found([pages[n] for n in sorted(pages)], _events(days, [day], [answer])[0])
    return Found([pages[n] for n in sorted(pages)], {}) if pages else None


def find_searches(days: Days, text: str, limit: int, skip: int = 0, until: str = "") -> list[Found]:
    """The latest first pages with these words, this visitor or this id. Without a text, any.

    `until` is the last day to look at.
    """
    words, id = keys_of([plain_words(text), as_id(text)])
    keys = {"query": words, "user": id, "session": id, "search": id} if text.strip() else {}
    firsts = _answers(days, keys, until, skip, only_first=True)
    if not (found := list(islice(firsts, limit))):
        return []
    own_days, answers = zip(*found, strict=True)
    events = _events(days, own_days, answers)
    return [Found([answer], own) for answer, own in zip(answers, events, strict=True)]


def query_lists(days: Days) -> QueryLists:
    def rows(kind: Kind, first: int) -> pd.DataFrame:
        names = [str(newest - timedelta(age)) for age in range(first, first + WEEK)]
        rows = pa.concat_tables(days.read(name, kind) for name in names).to_pandas()
        rows = rows[rows["words"] != ""].sort_values("searches", ascending=False, kind="stable")
        return rows.assign(query=list(map(plain_words, rows["words"])))

    def week(rows: pd.DataFrame) -> pd.DataFrame:
        sums = rows.groupby("query").agg({"words": "first", "searches": "sum", "clicked": "sum"})
        sums = sums.sort_values("searches", ascending=False, kind="stable")
        return sums.assign(rate=sums["clicked"] / sums["searches"])

    newest = date.fromisoformat(days.names[0]) if days.names else date.today()
    now, before = week(rows("queries", 0)), week(rows("queries", WEEK))
    misses = rows("misses", 0)
    missed = week(misses[misses["item"] == ""]).head(_LISTED)
    missed["added"] = [_added(misses[misses["query"] == query]) for query in missed.index]
    both = now.join(before.add_prefix("old "), how="inner")
    rate = (both["clicked"] + both["old clicked"]) / (both["searches"] + both["old searches"])
    error = np.sqrt(rate * (1 - rate) * (1 / both["searches"] + 1 / both["old searches"]))
    fall = both["old rate"] - both["rate"]
    # Three standard errors, since thousands of queries are compared.
    worse = both.assign(before=both["old rate"], lost=fall * both["searches"])[fall > 3 * error]
    lists = now, now[now["clicked"] == 0], worse.sort_values("lost", ascending=False), missed
    return QueryLists(*(own.head(_LISTED).reset_index() for own in lists))


def _added(misses: pd.DataFrame) -> dict[str, int]:
    """Of one query, the most clicked items and their clicks."""
    sums = misses[misses["item"] != ""].groupby("item")[["clicked", "searches"]].sum()
    return sums.sort_values(["clicked", "searches"], ascending=False)["clicked"][:_ADDED].to_dict()


def _answers(
    days: Days, keys: dict[str, np.uint64], until: str = "", skip: int = 0, only_first: bool = False
) -> Iterator[tuple[str, Answer]]:
    """The latest first, of those that have any of the keys."""
    for day in (day for day in days.names if not until or day <= until):
        # The files of several workers are rolled up one after another, so rows are in no order.
        table = days.read(day, "searches", [*keys, "time", "is_first_page"])
        is_wanted = np.full(len(table), not keys)
        for name, key in keys.items():
            is_wanted |= (table[name].to_numpy() == key) & bool(key)
        if only_first:
            is_wanted &= table["is_first_page"].to_numpy()
        rows = np.flatnonzero(is_wanted)
        rows = rows[np.argsort(table["time"].to_numpy()[rows], kind="stable")[::-1]]
        rows, skip = rows[skip:], max(skip - len(rows), 0)
        for start in range(0, len(rows), _READ_AT_ONCE):
            yield from ((day, own) for own in _records(days, day, rows[start:][:_READ_AT_ONCE]))


def _records(days: Days, day: str, rows: np.ndarray) -> Iterator[Answer]:
    """The rows count through the day's files, from the first."""
    records = {}
    end = sum(file.metadata.num_rows for file in days.files(day, "searches"))
    for file in days.files(day, "searches"):
        start = end - file.metadata.num_rows
        own = rows[(start <= rows) & (rows < end)] - start
        for group in np.unique(own // GROUP_ROWS).tolist():
            column = file.read_row_group(group, ["record"], use_threads=False)["record"]
            for row in own[own // GROUP_ROWS == group].tolist():
                records[start + row] = column[row % GROUP_ROWS].as_py()
        end = start
    return (Answer.model_validate_json(records[row]) for row in rows.tolist())


def _events(
    days: Days, of_days: Sequence[str], answers: Sequence[Answer]
) -> list[dict[str, list[str]]]:
    """On the items that each search showed: those of its day and the next, and later sales."""
    keys = keys_of([as_id(answer.search_id) for answer in answers]).tolist()
    shown = defaultdict[int, set[str]](set)
    events: dict[int, dict[str, list[str]]] = {key: {} for key in keys}
    both_days = sorted({*of_days, *(days_later(day, 1) for day in of_days)})
    for page in _of_searches(days, both_days, "searches", keys, ["items"]):
        shown[page["search"]].update(page["items"])
    columns = ["item", "name", "is_click", "is_sale"]
    near = _of_searches(days, both_days, "events", keys, columns)
    later = sorted({days_later(day, age) for day in set(of_days) for age in range(MAX_DAYS + 1)})
    sales = _of_searches(days, later, "sales", keys, ["item", "name"])
    for event in chain((own for own in near if own["is_click"] or own["is_sale"]), sales):
        if event["item"] in shown[event["search"]]:
            names = events[event["search"]].setdefault(event["item"], [])
            if event["name"] not in names:
                names.append(event["name"])
    return [events[key] for key in keys]


def _of_searches(
    days: Days, of_days: Sequence[str], kind: Kind, keys: list[int], columns: list[str]
) -> Iterator[dict[str, Any]]:
    wanted = np.array(keys, np.uint64)
    for file in (file for day in of_days for file in days.files(day, kind)):
        rows = np.flatnonzero(pd.Index(file.read(["search"])["search"].to_numpy()).isin(wanted))
        for group in np.unique(rows // GROUP_ROWS).tolist():
            table = read_part(file, ["search", *columns], group)
            yield from table.take(rows[rows // GROUP_ROWS == group] % GROUP_ROWS).to_pylist()
