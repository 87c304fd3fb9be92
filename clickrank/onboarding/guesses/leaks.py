"""Finding the columns of a sample that are known only after the click."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from clickrank.data.leaks import find_leaks
from clickrank.onboarding.guesses.draft import Draft
from clickrank.onboarding.guesses.lists import shown_items
from clickrank.onboarding.guesses.sample import Sample
from clickrank.onboarding.guesses.vocabulary import AFTER_THE_CLICK, QUERY_TEXT, snake
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch


class Impressions(NamedTuple):
    """Like the rows that training checks: one per search and item, in searches of mixed grades."""

    sample: Sample
    positive: np.ndarray
    queries: np.ndarray
    """Equal for rows whose searches have the same words, or else the same id."""


def positive_rows(sample: Sample, draft: Draft) -> pd.Series:
    frame, roles = sample.frame, draft.columns
    positive = pd.Series(False, frame.index)
    if roles.get("event") in frame:
        grades = frame[roles["event"]].str.strip().str.lower().map(draft.labels.get("events", {}))
        positive = grades > grades.min()
    for name in [*roles.get("flags", ()), *roles.get("chosen", ()), roles.get("label", "")]:
        if sample.kinds.get(name) == "number":
            positive |= frame[name] > frame[name].fillna(0).min()
        elif sample.kinds.get(name) == "category":
            positive |= frame[name].str.lower().isin(["y", "t", "1"])
    return positive


def impressions_of(sample: Sample, draft: Draft) -> Impressions:
    roles = draft.columns
    texts = [name for name in sample.of_kind("category") if re.fullmatch(QUERY_TEXT, snake(name))]
    asked = sample.frame[texts[0]] if texts else None
    if "parallel" in roles:
        sample = shown_items(sample, draft)
    frame, positive = sample.frame, positive_rows(sample, draft).to_numpy()
    has_lists = "parallel" in roles or ("search" in roles and roles["item"] in frame)
    searches = frame.index.to_numpy()
    if has_lists and "parallel" not in roles:
        searches = frame.groupby(roles["search"], dropna=False).ngroup().to_numpy()
    queries = searches if asked is None else pd.factorize(asked[frame.index])[0]
    if not has_lists:
        return Impressions(sample, positive, queries)
    items = frame[roles["item"]].to_numpy()
    rows = pd.DataFrame({"search": searches, "item": items, "positive": positive})
    rows = rows.sort_values("positive", kind="stable")  # the impression before its click
    rows["positive"] = rows.groupby(["search", "item"], dropna=False)["positive"].transform("max")
    rows = rows.drop_duplicates(["search", "item"])
    rows = rows[rows.groupby("search")["positive"].transform("nunique") > 1]
    kept = Sample(frame.iloc[rows.index], sample.kinds)
    return Impressions(kept, rows["positive"].to_numpy(), queries[rows.index])


def ignore_log_leaks(sample: Sample, impressions: Impressions, draft: Draft) -> None:
    unused = draft.unused(sample)
    leaks = {n: "its name says so" for n in unused if re.search(AFTER_THE_CLICK, snake(n))}
    positive = positive_rows(sample, draft) if "parallel" not in draft.columns else None
    if positive is not None and not positive.all():
        filled = sample.frame[unused].notna()
        only_then = filled[positive].any() & ~filled[~positive].any()
        leaks |= {n: "only positive rows have a value" for n in unused if only_then[n]}
    ignore_leaks(impressions, draft)
    draft.ignore(leaks)


def ignore_leaks(impressions: Impressions, draft: Draft) -> None:
    """Ignores the columns whose values give the label away."""
    sample, positive, queries = impressions
    kinds = {name: sample.kinds[name] for name in sample.filled() if name not in draft.taken}
    if positive.any():
        batch = Batch({name: to_arrow(sample.frame[name]) for name in kinds}, len(positive))
        draft.ignore(find_leaks(batch, kinds, positive, queries))
