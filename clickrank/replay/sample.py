"""A sample of the logged searches that no version in a comparison has learned from."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.config import Labels
from clickrank.config.formats import is_traffic
from clickrank.events.event import is_later_copy, main_currency
from clickrank.gate.changes import SeenQueries
from clickrank.gate.checks import HELD_OUT
from clickrank.model.registry import Version
from clickrank.monitoring.days import Days, read_part
from clickrank.monitoring.sales import OWNERS, with_searches
from clickrank.monitoring.searches import find_searches
from clickrank.traffic.records import Answer

ENOUGH_UNSEEN = 1_000
"""With fewer searches since a refit, the held-out models are used if they have twice as many."""
_PROBED = 20


class Search(NamedTuple):
    pages: list[Answer]
    visitor: int
    words: str
    revenue: dict[str, float]
    """For each item that was chosen. It is 0 unless that was bought."""


def first_pages(days: Days, most: int, since: float, left_out: Counter[str]) -> pd.DataFrame:
    """The keys and the time of the latest searches."""
    tables = [days.read("", "searches", OWNERS)]
    for day in days.names:
        if sum(map(len, tables)) < most:
            pages = days.read(day, "searches", [*OWNERS, "is_first_page"])
            tables.append(pages.filter(pages["is_first_page"]).select(OWNERS))
    searches = pa.concat_tables(tables).to_pandas()
    searches = searches[searches["time"] >= since].nlargest(most, "time")
    total = sum(day.summary.searches for day in days.contents.days.values() if day.parts)
    left_out["too_old"] += total - len(searches)
    is_ambiguous = searches["search"].duplicated(keep=False)
    left_out["id_reused"] += int(is_ambiguous.sum())
    return searches[~is_ambiguous]


def unseen(searches: pd.DataFrame, versions: Sequence[Version]) -> tuple[pd.DataFrame, bool]:
    """Those that no version trained on, and whether that holds only for the held-out models."""
    by_published = np.zeros(len(searches), bool)
    by_held_out = by_published.copy()
    for version in versions:
        lineage = version.lineage
        is_learned = searches["search"].isin(SeenQueries.load(version.path).learned).to_numpy()
        if not is_learned.any() and not any(map(is_traffic, lineage["data"])):
            continue  # it was trained on another log
        created = datetime.fromisoformat(lineage["created"]).timestamp() + 1  # it is rounded down
        is_earlier = searches["time"].to_numpy() < created
        # Pooled queries and a recommender's moments are not known by a search's id.
        is_learned = is_learned if is_learned.any() else is_earlier
        by_held_out |= is_learned
        # A version does not keep its test queries' ids, so a refit may have seen any earlier one.
        by_published |= is_learned | (is_earlier & (version.path / HELD_OUT).exists())
    is_held_out = bool((~by_published).sum() < min(ENOUGH_UNSEEN, (~by_held_out).sum() / 2))
    return searches[~(by_held_out if is_held_out else by_published)], is_held_out


def usual_length(days: Days) -> int:
    """Of the latest searches' whole lists."""
    pages = [found.pages[0] for found in find_searches(days, "", _PROBED)]
    return max(sum(len(page.requested().ids) for page in pages) // max(len(pages), 1), 1)


def read_searches(
    days: Days, chosen: pd.DataFrame, searches: pd.DataFrame, labels: Labels
) -> list[Search]:
    """The chosen ones, oldest first. A sale may have come from any of the `searches`."""
    if chosen.empty:
        return []
    first_day = f"{datetime.fromtimestamp(chosen['time'].min(), UTC):%Y-%m-%d}"
    names = [day for day in days.names if day >= first_day]
    pages = _pages(days, names, pa.array(chosen["search"].to_numpy()))
    revenue = _revenue(days, names, chosen, searches, labels.attribution_seconds(is_traffic=True))
    sample = []
    for key, user, session, _ in chosen.sort_values("time").itertuples(index=False):
        answers, words = zip(*(pages[key][offset] for offset in sorted(pages[key])), strict=True)
        sample.append(Search(list(answers), user or session or key, words[0], revenue[key]))
    return sample


def _pages(
    days: Days, names: list[str], keys: pa.Array
) -> dict[int, dict[int, tuple[Answer, str]]]:
    """By search and offset, with the words that were searched for."""
    pages = defaultdict[int, dict[int, tuple[Answer, str]]](dict)
    for file in (file for day in names for file in days.files(day, "searches")):
        for group in range(file.num_row_groups):
            is_wanted = pc.is_in(read_part(file, ["search"], group)["search"], keys)
            if not pc.any(is_wanted).as_py():
                continue
            for row in (
                read_part(file, ["search", "words", "record"], group).filter(is_wanted).to_pylist()
            ):
                answer = Answer.model_validate_json(row["record"])
                pages[row["search"]][answer.offset] = answer, row["words"]
    return pages


def _revenue(
    days: Days, names: list[str], chosen: pd.DataFrame, searches: pd.DataFrame, window: float
) -> dict[int, dict[str, float]]:
    """By search and chosen item. A sale without a search goes where training would put it."""
    is_related = searches["search"].isin(chosen["search"])
    for role in ("user", "session"):
        is_related |= searches[role].isin(chosen[role]) & (searches[role] != 0)
    related = searches[is_related]
    keys = pa.array(np.append(related["search"].to_numpy(), np.uint64(0)))
    tables = (days.read(day, "events").drop_columns("name") for day in names)
    events = pa.concat_tables(t.filter(pc.is_in(t["search"], keys)) for t in tables).to_pandas()
    events = events[~is_later_copy(events["identity"].to_numpy(), events["time"].to_numpy())]
    currency = main_currency(events["currency"][events["is_sale"]].value_counts().to_dict())
    events["revenue"] *= events["currency"].isin(["", currency])
    events = with_searches(events, related, window)
    events = events[events["search"].isin(chosen["search"])]
    revenue = defaultdict[int, dict[str, float]](dict)
    for (search, id), amount in events.groupby(["search", "item"])["revenue"].sum().items():
        revenue[search][id] = amount
    return revenue
