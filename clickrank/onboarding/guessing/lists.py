"""Detecting delimited lists in text columns, and logs with one row per search."""

import pandas as pd

from clickrank.onboarding.guessing.draft import Draft
from clickrank.onboarding.guessing.sample import Sample
from clickrank.onboarding.guessing.vocabulary import event_grade, named_like

_ROWS = 5_000


def separators(sample: Sample) -> dict[str, str]:
    """The separator of each list column. A space after a comma or semicolon means prose."""
    found: dict[str, str] = {}
    for name in sample.of_kind("category"):
        texts = sample.frame[name].dropna().head(_ROWS)
        for mark in "|;,":
            joined = texts.str.contains(mark, regex=False)
            spaced = mark != "|" and texts.str.contains(mark + " ", regex=False).any()
            if len(texts) and joined.mean() >= 0.2 and not spaced:
                found.setdefault(name, mark)
    return found


def guess_parallel_lists(sample: Sample, marks: dict[str, str], draft: Draft) -> bool:
    """Whether the log has one row per search. If so, the draft gets its item and outcome."""
    names = named_like("item", [*marks, *sample.of_kind("list")])
    if not names:
        return False
    frame, item = sample.frame, names[0]
    lists = {
        n: _members(frame[n], marks.get(n)) for n in [*marks, *sample.of_kind("list", "vector")]
    }
    shown = lists[item].head(_ROWS)
    parallel = [
        name
        for name, members in lists.items()
        if (members.reindex(shown.index).dropna().map(len) - shown.map(len)).eq(0).mean() > 0.9
    ]
    draft.columns |= {"item": item, "parallel": {name: marks.get(name, "|") for name in parallel}}
    for name in (n for n in sample.of_kind("category", "number", "list") if n not in parallel):
        chosen = (
            lists[name].str[0]
            if name in lists
            else frame[name].astype("str").str.removesuffix(".0")
        )
        chosen = chosen.reindex(shown.index).dropna()
        hits = sum(value in shown[row] for row, value in chosen.items())
        if hits > 0.8 * len(chosen) and chosen.nunique() > 1:
            draft.columns.setdefault("chosen", {})[name] = event_grade(name) or 1
    if flags := {name: grade for name in parallel if name != item and (grade := event_grade(name))}:
        draft.columns["flags"] = flags
    has_list = frame.index.isin(lists[item].index)
    for name in named_like("event", sample.of_kind("category"))[:1]:
        if not has_list.all():
            draft.data["filter"] = {name: sorted(frame.loc[has_list, name].dropna().unique())}
    return True


def _members(column: pd.Series, mark: str | None) -> pd.Series:
    column = column.dropna()
    return column.str.split(mark, regex=False) if mark else column.map(list)
