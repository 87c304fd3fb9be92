"""Guessing the `[activity]` section from events outside searches."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from clickrank.onboarding.guessing.catalogs import as_ids, id_column
from clickrank.onboarding.guessing.draft import Draft
from clickrank.onboarding.guessing.lists import shown_ids
from clickrank.onboarding.guessing.sample import Sample
from clickrank.onboarding.guessing.vocabulary import named_like
from clickrank.util.names import canonical

_ROLES = ("time", "user", "session", "event", "item")
_NEEDED = ("time", "event", "item")


def guess_activity(
    log: Sample, outside: Sample, files: Mapping[str, Sample], roles: dict[str, Any], draft: Draft
) -> None:
    """`log` has the rows of searches and `outside` the log's other rows. `files` are by path."""
    if "time" not in roles or not {"search", "parallel"} & set(roles):
        draft.doubts += [
            f"I left out {path}: activity needs a log with a time and single searches."
            for path in files
        ]
        return
    section: dict[str, Any] = {"events": [], "skip": []}
    draft.activity = section
    usual = {role: [roles[role]] for role in _ROLES if role in roles}
    usual["item"] = [*roles.get("chosen", ()), *usual["item"]]
    usual["event"] = [*usual.get("event", ()), "event", *draft.data.get("filter", ())]
    ids = as_ids(shown_ids(log, roles))
    for path, sample in {"": outside, **files}.items():
        if sample.frame.empty:
            continue
        names = _columns(sample, usual, ids)
        renamed = {r: n for r, n in names.items() if canonical(n) not in map(canonical, usual[r])}
        if missing := [role for role in _NEEDED if role not in names]:
            draft.doubts.append(
                f"I left out {path}: it has no searches, and no {missing[0]} for activity."
                if path
                else f"Rows outside searches are activity, but I found no {missing[0]} for them."
            )
        elif (
            path and not {"user", "session"} & set(names) and sample.frame[names["item"]].is_unique
        ):
            draft.doubts.append(f"I left out {path}, which seems to be a catalog. Try --items.")
        elif clashes := [role for role, name in renamed.items() if section.get(role, name) != name]:
            role = clashes[0]
            draft.doubts.append(
                f"I left out {path}: rename {renamed[role]!r} to {section[role]!r}."
            )
        else:
            section |= renamed
            section["events"] += [path] if path else []
            section["skip"] += _without_items(sample.frame, names, ids)
    section["skip"] = sorted(set(section["skip"]))
    if len(section["events"]) == 1:
        section["events"] = section["events"][0]
    if section["skip"]:
        draft.doubts.append(f"The events {section['skip']} seem to be about no item.")


def _columns(sample: Sample, usual: dict[str, list[str]], ids: pd.Series) -> dict[str, str]:
    """The column for each role: one with the log's name for it, or else the likeliest."""
    free = [n for n in sample.of_kind("category", "number", "time") if sample.distinct(n)]
    found: dict[str, str] = {}
    for role in (role for role in _ROLES if role in usual):
        names = [n for name in usual[role] for n in free if canonical(n) == canonical(name)]
        names += named_like(role, free)
        if role == "time":
            names += [name for name in free if sample.kinds[name] == "time"]
        if role == "item" and not names:
            rest = Sample(sample.frame, {name: sample.kinds[name] for name in free}, [])
            names += filter(None, [id_column(rest, usual[role][-1], ids)])
        if names:
            found[role] = names[0]
            free.remove(names[0])
    return found


def _without_items(frame: pd.DataFrame, names: dict[str, str], ids: pd.Series) -> list[str]:
    """The events whose items, as a rule, do not look like ids. The sample lacks many real ids."""

    def shape(texts: pd.Series) -> pd.Series:
        return texts.str.contains(r"\d") + 2 * texts.str.contains(" ")

    items = frame[names["item"]]
    is_item = items.notna() & shape(as_ids(items).fillna("")).isin(shape(ids).unique())
    shares = is_item.groupby(as_ids(frame[names["event"]].dropna()).str.strip().str.lower()).mean()
    return list(shares.index[shares < 0.5]) if len(ids) else []
