"""Questions to the rolled-up log."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.io.values.conversion import as_id
from clickrank.monitoring.days import GROUP_ROWS, Days, Kind, days_later, read_part
from clickrank.monitoring.rollup import keys_of, plain_words
from clickrank.traffic.records import Answer

WEEK = 7
_LISTED, _ADDED = 15, 3
_MAX_PAGES = 50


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


def find_searches(days: Days, text: str, limit: int) -> list[Found]:
    """The latest first pages with these words, this visitor or this id. Without a text, any."""
    words, id = keys_of([plain_words(text), as_id(text)])
    keys = {"query": words, "user": id, "session": id, "search": id} if text.strip() else {}
    firsts = (pair for pair in _answers(days, keys) if not pair[1].offset)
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


def _answers(days: Days, keys: dict[str, np.uint64]) -> Iterator[tuple[str, Answer]]:
    """The latest first, of those that have any of the keys."""
    for day in days.names:
        for file in days.files(day, "searches"):
            is_wanted = np.full(file.metadata.num_rows, not keys)
            if keys:
                own = file.read(list(keys), use_threads=False)
                for name, key in keys.items():
                    is_wanted |= (own[name].to_numpy() == key) & bool(key)
            yield from ((day, answer) for answer in _records(file, np.flatnonzero(is_wanted)))


def _records(file: pq.ParquetFile, rows: np.ndarray) -> Iterator[Answer]:
    for group in np.unique(rows // GROUP_ROWS)[::-1].tolist():
        records = file.read_row_group(group, ["record"], use_threads=False)["record"]
        for row in rows[rows // GROUP_ROWS == group][::-1].tolist():
            yield Answer.model_validate_json(records[row % GROUP_ROWS].as_py())


def _events(
    days: Days, of_days: Sequence[str], answers: Sequence[Answer]
) -> list[dict[str, list[str]]]:
    """On the items that each search showed, from the searches' days and the next."""
    keys = keys_of([as_id(answer.search_id) for answer in answers]).tolist()
    shown = defaultdict[int, set[str]](set)
    events: dict[int, dict[str, list[str]]] = {key: {} for key in keys}
    both_days = sorted({*of_days, *(days_later(day, 1) for day in of_days)})
    for page in _of_searches(days, both_days, "searches", keys, ["items"]):
        shown[page["search"]].update(page["items"])
    columns = ["item", "name", "is_click", "is_sale"]
    for event in _of_searches(days, both_days, "events", keys, columns):
        if (event["is_click"] or event["is_sale"]) and event["item"] in shown[event["search"]]:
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
