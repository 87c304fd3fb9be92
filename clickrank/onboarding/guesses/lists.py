"""Lists in a sample: delimited text, and searches that hold their items in one row."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Columns, Dialect
from clickrank.ingest.shapes import exploded, one_row_per_item, split_labels
from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE
from clickrank.io.sources import Source
from clickrank.io.values.conversion import as_lists
from clickrank.onboarding.guesses.draft import Draft
from clickrank.onboarding.guesses.sample import Sample, sample_of
from clickrank.onboarding.guesses.vocabulary import event_grade, named_like
from clickrank.util.names import canonical
from encoders.columns.arrays import is_list, list_lengths, to_arrow

_ROWS = 5_000
_SPACED_IDS = r"[A-Za-z_-]*\d[\w:-]*(?: [A-Za-z_-]*\d[\w:-]*)*"
_ALWAYS_LISTS = r"(?:product_)?(?:tags|categories|collections)"
SHOWN = "impression"


def separators(sample: Sample) -> dict[str, str]:
    """The separator of each list column. A space after a comma or semicolon means prose,
    except in the columns that shops' exports fill so.
    """
    marks: dict[str, str] = {}
    for name in sample.of_kind("category"):
        texts = sample.frame[name].dropna().head(_ROWS)
        if re.fullmatch(_ALWAYS_LISTS, canonical(name)) and texts.str.contains(",").any():
            marks[name] = ","
        for mark in "|;,":
            joined = texts.str.contains(mark, regex=False)
            spaced = mark != "|" and texts.str.contains(mark + " ", regex=False).any()
            if len(texts) and joined.mean() >= 0.2 and not spaced:
                marks.setdefault(name, mark)
        if texts.str.contains(" ").mean() >= 0.2 and texts.str.fullmatch(_SPACED_IDS).all():
            marks.setdefault(name, " ")
    return marks


def guess_parallel_lists(sample: Sample, marks: dict[str, str], draft: Draft) -> bool:
    """Whether the log has one row per search. If so, the draft gets its item and outcome."""
    frame, candidates = sample.frame, [*marks, *sample.of_kind("list")]
    lists = {
        n: _members(frame[n], marks.get(n)) for n in [*marks, *sample.of_kind("list", "vector")]
    }
    names = named_like("item", candidates)
    # Beside an item's id, one list within another is just two of its attributes.
    if not named_like("item", sample.of_kind("category", "number")) or names:
        holders = [
            name
            for name in dict.fromkeys([*names, *candidates])
            if any(event_grade(n) and _is_within(lists[n], lists[name]) for n in candidates)
        ]
        names = holders or names
    if given := draft.columns.get("item"):
        names = [given] if given in lists else []
    if not names:
        return False
    item = names[0]
    shown = lists[item].head(_ROWS)
    parallel = [
        name
        for name, members in lists.items()
        if (members.reindex(shown.index).dropna().map(len) - shown.map(len)).eq(0).mean() > 0.9
    ]
    draft.columns |= {"item": item, "parallel": {name: marks.get(name, "|") for name in parallel}}
    for name in (n for n in sample.of_kind("category", "number", "list") if n not in parallel):
        if _is_within(_members(frame[name], marks.get(name)), shown):
            draft.columns.setdefault("chosen", {})[name] = event_grade(name) or 1
    if flags := {name: grade for name in parallel if name != item and (grade := event_grade(name))}:
        draft.columns["flags"] = flags
    elif "chosen" not in draft.columns and (labels := named_like("label", parallel)):
        draft.columns["label"] = labels[0]
    if not {"chosen", "flags", "label"} & set(draft.columns):
        _guess_label_suffix(shown, sample, draft)
    has_list = frame.index.isin(shown_ids(sample, draft.columns).index)
    for name in named_like("event", sample.of_kind("category"))[:1]:
        if not has_list.all():
            draft.data["filter"] = {name: sorted(frame.loc[has_list, name].dropna().unique())}
    return True


def _guess_label_suffix(shown: pd.Series, sample: Sample, draft: Draft) -> None:
    """Ids like `a1-0 a2-1`, unless they are variants and the outcome has a column of its own."""
    items = to_arrow(shown.explode().dropna().tolist())
    if named_like("label", sample.kinds) or not len(items):
        return
    for mark in "-:":
        labels = split_labels(items, mark)[1].to_pandas()
        if labels.notna().mean() > 0.99 and labels.nunique() > 1 and labels.mode()[0] == "0":
            draft.columns |= {"label_suffix": mark, "label": "label"}
            return


def shown_ids(sample: Sample, roles: dict[str, Any]) -> pd.Series:
    """The items of the log, indexed by their rows."""
    item = roles["item"]
    ids = sample.frame.get(item, pd.Series())
    if "parallel" in roles:
        ids = _members(ids, roles["parallel"][item]).explode()
    return ids.dropna()


def shown_items(sample: Sample, draft: Draft) -> Sample:
    """The first searches as one row per item, with the parallel lists and the outcome."""
    keys = ("item", "parallel", "chosen", "label", "label_suffix")
    roles = Columns.model_construct(**{k: draft.columns[k] for k in keys if k in draft.columns})
    frame = sample.frame.head(_ROWS)
    lists = {name: to_arrow(frame[name]) for name in [*roles.parallel, *roles.chosen]}
    context = ReadContext(Source(url="The log"), Dialect(), _ROWS)
    rows = one_row_per_item(pa.table(lists | {LINE: frame.index}), roles, context)
    exploded = sample_of([rows], Dialect())
    exploded.frame.index = rows[LINE].to_numpy()
    exploded.frame[roles.item] = rows[roles.item].to_pylist()
    return exploded


def _is_within(chosen: pd.Series, shown: pd.Series) -> bool:
    """Whether the chosen lists are, as a rule, a part of the shown ones."""
    both = pd.concat([chosen[chosen.map(len) > 0], shown], axis=1, join="inner").head(_ROWS)
    hits = sum(set(few) <= set(many) for few, many in both.to_numpy())
    fewer = any(len(few) < len(many) for few, many in both.to_numpy())
    return fewer and hits > 0.8 * len(both) and both.iloc[:, 0].str[0].nunique() > 1


def _members(column: pd.Series, mark: str | None) -> pd.Series:
    """Each cell as a list. A single value is a list of one."""

    def split(cell: object) -> list[object]:
        if isinstance(cell, np.ndarray):
            return list(cell)
        text = str(cell).removesuffix(".0")
        return [member.strip() for member in text.split(mark)] if mark else [text]

    return column.dropna().astype(object).map(split)


def with_shown_as_rows(heads: dict[str, list[pa.Table]], draft: Draft) -> None:
    """For files of searches with their lists of ids, beside files of events on single items."""
    tables = [table for head in heads.values() for table in head]
    of_events = [
        t for t in tables if named_like("event", t.column_names) and _items(t, lists=False)
    ]
    if not of_events:
        return
    events = of_events[0]
    item, event = _items(events, lists=False)[0], named_like("event", events.column_names)[0]
    shared = set(map(canonical, named_like("search", events.column_names)))
    for head in heads.values():
        for place, table in enumerate(head):
            is_of_searches = _items(table, lists=True) and not _items(table, lists=False)
            if is_of_searches and not shared.isdisjoint(map(canonical, table.column_names)):
                draft.columns["shown"] = shown = _items(table, lists=True)[0]
                ids = as_lists(to_arrow(table[shown]), "|")
                position = next(iter(named_like("position", events.column_names)), "position")
                rows = exploded(table, shown, (list_lengths(ids), {item: ids.flatten()}), position)
                head[place] = rows.append_column(event, pa.repeat(SHOWN, len(rows)))
    if "shown" in draft.columns:
        return
    # Lists of objects beside events name no event themselves.
    for head in heads.values():
        for place, table in enumerate(head):
            names = table.column_names
            if "position" in names and item in names and not any(map(event_grade, names)):
                given = to_arrow(table[event]) if event in names else pa.nulls(len(table), "string")
                if pa.types.is_string(given.type) and 2 * given.null_count > len(table):
                    table = table.select([name for name in names if name != event])
                    head[place] = table.append_column(event, given.fill_null(SHOWN))


def _items(table: pa.Table, lists: bool) -> list[str]:
    def holds_lists(name: str) -> bool:
        first = next(filter(None, table[name][:100].to_pylist()), "")
        return is_list(table[name].type) or str(first).startswith("[") or "|" in str(first)

    return [name for name in named_like("item", table.column_names) if holds_lists(name) == lists]
