"""The tables beside a log, and how they join it: items, users and activity."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from clickrank.onboarding.guesses.draft import Draft
from clickrank.onboarding.guesses.leaks import Impressions, ignore_leaks
from clickrank.onboarding.guesses.lists import separators, shown_ids
from clickrank.onboarding.guesses.sample import Sample
from clickrank.onboarding.guesses.vocabulary import named_like
from clickrank.util.names import canonical

_ROLES = ("time", "user", "session", "event", "item")
_NEEDED = ("time", "event", "item")


def guess_catalog(
    role: str,
    name: str,
    catalog: Sample,
    impressions: Impressions | None,
    log: Sample,
    draft: Draft,
) -> None:
    """`role` is "item" or "user", and `name` is the log's column for it."""
    shown = impressions.sample if impressions and name in impressions.sample.kinds else None
    source = shown if shown and name in draft.columns.get("parallel", ()) else log
    key = id_column(catalog, name, source.frame[name]) if name in source.kinds else None
    if (given := draft.columns.get(f"{role}_key")) in catalog.kinds:
        key = given
    if key is None:
        draft.doubt(f"I found no ids that the log shares with data.{role}s.")
    elif canonical(key) != canonical(name):
        draft.columns[f"{role}_key"] = key
    draft.columns["lists"] = draft.columns.get("lists", {}) | separators(catalog)
    changed = named_like("changed", catalog.kinds)
    if changed and catalog.frame.duplicated(key or next(iter(catalog.kinds))).any():
        draft.columns["changed"] = changed[0]
    elif key and impressions and shown:
        rows = catalog.frame.set_index(as_ids(catalog.frame[key])).drop(columns=key)
        rows = rows[~rows.index.duplicated(keep="last")].reindex(as_ids(shown.frame[name]))
        kinds = {column: catalog.kinds[column] for column in rows.columns}
        ignore_leaks(impressions._replace(sample=Sample(rows, kinds)), draft)


def guess_catalog_by_names(role: str, catalog: Sample, draft: Draft) -> None:
    """For a log whose sample has no ids."""
    name = draft.roles[role]
    keys = [column for column in catalog.kinds if canonical(column) == name]
    keys += named_like(role, catalog.kinds)
    if not keys:
        draft.doubt(f"I took the first column of data.{role}s for the {role}'s id.")
    if canonical(key := next(iter(keys or catalog.kinds))) != name:
        draft.columns[f"{role}_key"] = key
    draft.columns["lists"] = draft.columns.get("lists", {}) | separators(catalog)


def id_column(catalog: Sample, name: str, ids: pd.Series) -> str | None:
    """The column of the same name, or else the one that holds most of the log's ids."""
    if same := [column for column in catalog.kinds if canonical(column) == canonical(name)]:
        return same[0]
    known = set(as_ids(ids.dropna()))
    shared = {
        column: len(known.intersection(as_ids(catalog.frame[column].dropna())))
        for column in catalog.of_kind("category", "number")
    }
    return max(filter(shared.get, shared), key=shared.__getitem__, default=None)


def as_ids(column: pd.Series) -> pd.Series:
    return column.astype("str").str.removesuffix(".0")


def guess_activity(
    log: Sample, outside: Sample, files: Mapping[str, Sample], roles: dict[str, Any], draft: Draft
) -> None:
    """`log` has the rows of searches and `outside` the log's other rows. `files` are by path."""
    if "time" not in roles or not {"search", "parallel"} & set(roles):
        for path in files:
            draft.doubt(f"I left out {path}: activity needs a log with a time and single searches.")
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
            draft.doubt(
                f"I left out {path}: it has no searches, and no {missing[0]} for activity."
                if path
                else f"Rows outside searches are activity, but I found no {missing[0]} for them."
            )
        elif (
            path and not {"user", "session"} & set(names) and sample.frame[names["item"]].is_unique
        ):
            draft.doubt(f"I left out {path}, which seems to be a catalog. Try --items.")
        elif clashes := [role for role, name in renamed.items() if section.get(role, name) != name]:
            role = clashes[0]
            draft.doubt(f"I left out {path}: rename {renamed[role]!r} to {section[role]!r}.")
        else:
            section |= renamed
            section["events"] += [path] if path else []
            section["skip"] += _without_items(sample.frame, names, ids)
    section["skip"] = sorted(set(section["skip"]))
    if len(section["events"]) == 1:
        section["events"] = section["events"][0]
    if section["skip"]:
        draft.doubt(f"The events {section['skip']} seem to be about no item.")


def _columns(sample: Sample, usual: dict[str, list[str]], ids: pd.Series) -> dict[str, str]:
    """The column for each role: one with the log's name for it, or else the likeliest."""
    free = [n for n in sample.of_kind("category", "number", "time") if sample.distinct(n)]
    columns: dict[str, str] = {}
    for role in (role for role in _ROLES if role in usual):
        names = [n for name in usual[role] for n in free if canonical(n) == canonical(name)]
        names += named_like(role, free)
        if role == "time":
            names += [name for name in free if sample.kinds[name] == "time"]
        if role == "item" and not names:
            rest = Sample(sample.frame, {name: sample.kinds[name] for name in free})
            names += filter(None, [id_column(rest, usual[role][-1], ids)])
        if names:
            columns[role] = names[0]
            free.remove(names[0])
    return columns


def _without_items(frame: pd.DataFrame, names: dict[str, str], ids: pd.Series) -> list[str]:
    """The events whose items, as a rule, do not look like ids. The sample lacks many real ids."""

    def shape(texts: pd.Series) -> pd.Series:
        return texts.str.contains(r"\d") + 2 * texts.str.contains(" ")

    items = frame[names["item"]]
    is_item = items.notna() & shape(as_ids(items).fillna("")).isin(shape(ids).unique())
    shares = is_item.groupby(as_ids(frame[names["event"]].dropna()).str.strip().str.lower()).mean()
    return list(shares.index[shares < 0.5]) if len(ids) else []
