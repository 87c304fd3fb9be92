"""The columns' roles, guessed from their names and values."""

import re

import pandas as pd

from clickrank.config.inputs import MAX_GRADE, Columns
from clickrank.data.labels.depth import come_one_by_one
from clickrank.events.orders import OrderColumns
from clickrank.io.formats.delimited import UNNAMED
from clickrank.io.values.conversion import Kind
from clickrank.io.values.numbers import NAMED_GRADES
from clickrank.io.values.schema import named_like_id
from clickrank.onboarding.guesses.draft import Draft
from clickrank.onboarding.guesses.leaks import (
    Impressions,
    ignore_log_leaks,
    impressions_of,
    positive_rows,
)
from clickrank.onboarding.guesses.lists import guess_parallel_lists, separators, shown_ids
from clickrank.onboarding.guesses.sample import Sample
from clickrank.onboarding.guesses.vocabulary import (
    OUTCOME,
    QUERY_TEXT,
    event_grade,
    named_like,
    snake,
)
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names, suggestion

_GIVEN_ROLES = ("search", "item", "event", "label", "user", "session", "time", "position", "order")
_KINDS: dict[str, tuple[Kind, ...]] = {
    "time": ("time", "number", "category"),
    "position": ("number",),
    "engine_rank": ("number",),
}
_NAMES_OF_LINES = ("lineitem_name", "item_name")
OF_OUTCOME = "outcome"
"""The code of a doubt that holds only for a log of searches."""
_NUMBERED_ITEM = r"(?:line_)?item_#?\d+(?:_(?:sku|name|id))?"
_IMPRESSION = r"impression|show|display|serve|(?:list|result)s?_?view|view_item_list"


def guess_roles(sample: Sample, draft: Draft) -> Impressions | None:
    """None for a log without any."""
    marks = separators(sample)
    if not draft.columns and _guess_ratings(sample, draft):
        return None
    per_search = guess_parallel_lists(sample, marks, draft)
    for role in ("search", "item", "user", "session", "time", "engine_rank", "position"):
        if role not in draft.columns:
            _by_name(role, sample, draft)
    if "position" not in draft.columns:  # the shown order may be the engine's own
        for name in named_like("position", [draft.columns.get("engine_rank", "")]):
            draft.columns["position"] = name
    sample = sample.rows(in_searches(sample, draft))
    if "item" not in draft.columns:
        _most_likely_item(sample, draft)
    order = _order_column(sample, draft)
    if not {"event", "flags", "chosen", "label"} & set(draft.columns):
        _guess_outcome(sample, draft)
    elif draft.columns.get("event") in sample.frame and "events" not in draft.labels:
        guess_grades(sample.frame[draft.columns["event"]].astype("str"), draft)
    is_of_views = is_log_of_views(sample, draft, order) and not _query_texts(sample, draft)
    if draft.recommends or is_of_views:
        draft.columns |= {"order": order} if order else {}
        draft_recommend(sample, draft)
        return None
    if not per_search and "search" not in draft.columns:
        _guess_search(sample, draft)
    if not per_search and "search" not in draft.columns:
        draft.columns.pop("engine_rank", None)
    impressions = impressions_of(sample, draft)
    ignore_log_leaks(sample, impressions, draft)
    if not per_search and "query" not in draft.columns:
        _guess_queries(sample, draft)
    taken = {*draft.taken, *draft.columns.get("parallel", ())}
    draft.columns["lists"] = {name: mark for name, mark in marks.items() if name not in taken}
    return impressions


def require_given_columns(sample: Sample, draft: Draft) -> None:
    """The guesses read those that the user has named, so they get the log's spelling."""
    names = list(sample.frame)
    for role in _GIVEN_ROLES:
        if isinstance(given := draft.columns.get(role), str) and draft.format.is_table:
            (name,) = match_names([given], names)
            if name not in names:
                raise ClickrankError(
                    f"The log has no column {given!r} (columns.{role}). {suggestion(given, names)}"
                )
            draft.columns[role] = name


def in_searches(sample: Sample, draft: Draft) -> pd.Series:
    """Per row, whether it has a list of shown items or a search id. The others are activity."""
    frame, roles = sample.frame, draft.columns
    inside = pd.Series(True, frame.index)
    if "parallel" in roles:
        inside &= frame.index.isin(shown_ids(sample, roles).index)
    elif "time" in roles and isinstance(roles.get("search"), str):
        inside &= frame[roles["search"]].notna()
    return inside if inside.any() else ~inside


def guess_grades(events: pd.Series, draft: Draft, has_showings: bool = True) -> None:
    counts = events.str.strip().str.lower().value_counts()
    grades = {name: event_grade(name) for name in counts.index}
    commonest = next(iter(grades), None)
    if has_showings and grades and 0 not in grades.values() and grades[commonest] is None:
        grades[commonest] = 0
        draft.doubt(f"{commonest!r} is the commonest event, so I gave it grade 0.", OF_OUTCOME)
    known = {name: grade for name, grade in grades.items() if grade is not None}
    draft.labels["events"] = dict(sorted(known.items(), key=lambda entry: entry[1]))
    if unknown := [name for name in grades if name not in known]:
        draft.labels["skip"] = unknown
        draft.doubt(f"I don't know what {unknown} are worth. Grade them, or keep skipping.")


def _by_name(role: str, sample: Sample, draft: Draft) -> None:
    names = named_like(role, draft.unused(sample, *_KINDS.get(role, ("category", "number"))))
    if role == "time" and not names:
        names = [name for name in draft.unused(sample, "time") if sample.frame[name].notna().all()]
        if names:
            draft.doubt(f"I took {names[0]!r} for the time of the event.")
    if role == "item" and all(sample.frame[name].isna().mean() > 0.5 for name in names):
        # A shop need not give its products SKUs.
        names = [n for n in draft.unused(sample) if snake(n) in _NAMES_OF_LINES][:1] or names
    if role == "user":
        names = [name for name in names if not _has_guests_as_zero(sample, name, draft)]
    if names:
        draft.columns[role] = names[0]
    if names[1:]:
        draft.doubt(f"columns.{role} is {names[0]!r}, but it could be {names[1]!r}.")


def _has_guests_as_zero(sample: Sample, name: str, draft: Draft) -> bool:
    """WooCommerce gives every guest the id 0, which would make one customer of them all."""
    ids = sample.frame[name].dropna().astype(str).str.removesuffix(".0").value_counts()
    has_guests = len(ids) > 10 and ids.index[0] == "0" and ids.iloc[0] > 5 * ids.iloc[1]
    if has_guests:
        draft.doubt(f"I left out {name!r}, in which 0 seems to stand for any guest.")
    return has_guests


def _guess_ratings(sample: Sample, draft: Draft) -> bool:
    """Whether it is a table without a header. Those of ratings have the same four columns."""
    names = list(sample.frame)
    if names != [UNNAMED.format(number) for number in range(1, len(names) + 1)]:
        return False
    if len(names) != 4:
        raise ClickrankError(
            f"The log has no header, and {len(names)} columns. Add a first line that names them, "
            "as in user_id,item_id,rating,timestamp. Recommending needs each row's time."
        )
    user, item, stars, time = names
    draft.columns = {"user": user, "item": item, "time": time}
    draft.recommends = True
    draft.doubt("There is no header. I took the columns for the user, item, stars and time.")
    given = sample.frame[stars].dropna()
    if sample.kinds[stars] == "number" and 1 < given.nunique() <= 20:
        liked = given[given >= (given.min() + given.max()) / 2]
        draft.data["filter"] = {stars: [f"{number:g}" for number in sorted(liked.unique())]}
        draft.columns["ignore"] = [stars]
        draft.doubt(f"Ratings under {liked.min():g} are left out, since they recommend nothing.")
    return True


def _most_likely_item(sample: Sample, draft: Draft) -> None:
    unused = draft.unused(sample, "category", "number")
    repeating = [name for name in unused if sample.distinct(name) < len(sample.frame)] or unused
    likely = max(repeating, key=lambda n: (named_like_id(n), sample.distinct(n)), default="ITEM")
    draft.columns["item"] = likely
    draft.doubt(f"No column is named like an item's id. I took {likely!r}.")


def _guess_outcome(sample: Sample, draft: Draft) -> None:
    frame, numbers = sample.frame, draft.unused(sample, "number")
    few = [name for name in draft.unused(sample, "category") if 0 < sample.distinct(name) <= 30]
    eventful = [n for n in few if {0, 1} <= set(map(event_grade, frame[n].dropna().unique()))]
    binary = [n for n in [*numbers, *few] if _is_flag(frame[n])]
    flags = {name: grade for name in binary if (grade := event_grade(name))}
    labels = named_like("label", numbers)
    outcomes = [name for name in numbers if re.search(OUTCOME, snake(name))]
    if events := [*named_like("event", eventful), *eventful]:
        draft.columns["event"] = events[0]
    elif flags:
        draft.columns["flags"] = flags
    elif named := [name for name in few if _has_named_grades(frame[name]) and name not in binary]:
        draft.columns["label"] = named[0]
    elif events := named_like("event", few):
        draft.columns["event"] = events[0]
    elif answers := [name for name in named_like("label", binary) if name not in numbers]:
        draft.columns["flags"] = {answers[0]: 1}
    elif labels or outcomes:
        draft.columns["label"] = name = (labels or outcomes)[0]
        if not frame[name].dropna().isin(range(MAX_GRADE + 1)).all() or not labels:
            draft.labels["transform"] = "quantile"
            draft.doubt(f"I took {name!r} for the outcome, to be cut into grades.", OF_OUTCOME)
    else:
        draft.columns["event"] = "EVENT"
        remedy = "Set columns.event, flags or label."
        draft.doubt(f"I found no event, flag or grade. {remedy}", OF_OUTCOME)
    if events:
        guess_grades(frame[events[0]], draft)


def _has_named_grades(column: pd.Series) -> bool:
    names = set(column.dropna().str.lower().unique())
    return len(names) > 1 and names <= set(NAMED_GRADES)


def _is_flag(column: pd.Series) -> bool:
    values = {str(value).lower() for value in column.dropna().unique()}
    return bool(values) and values <= {"0.0", "1.0", "y", "n", "t", "f"}


def _query_texts(sample: Sample, draft: Draft) -> list[str]:
    unused = draft.unused(sample, "category", "number")
    return [name for name in unused if re.fullmatch(QUERY_TEXT, snake(name))]


def _guess_search(sample: Sample, draft: Draft) -> None:
    roles = draft.columns
    if visit := [roles[role] for role in ("session", "user") if role in roles][:1]:
        roles["search"] = [*visit, *_query_texts(sample, draft)]
        draft.doubt(f"I found no search id, and took {roles['search']} for one list.")


def _guess_queries(sample: Sample, draft: Draft) -> None:
    """Query columns are filled before any click, and constant within almost every search."""
    frame, roles = sample.frame, draft.columns
    unclicked = ~positive_rows(sample, draft)
    filled = (frame[unclicked] if unclicked.any() else frame).notna().mean() > 0.5
    unused = [name for name in draft.unused(sample, "category", "number") if filled[name]]
    if "search" not in roles:
        roles["query"] = _query_texts(sample, draft) or unused[:1] or ["QUERY"]
        draft.doubt(f"I found no search id, so rows are pooled by {roles['query']}.")
        return
    constant = (frame.groupby(roles["search"])[unused].nunique() <= 1).mean() > 0.99
    texts = roles["search"][1:] if isinstance(roles["search"], list) else []
    roles["query"] = texts + [n for n in unused if constant[n] and sample.distinct(n) > 1]


def _order_column(sample: Sample, draft: Draft) -> str | None:
    """Shopify's export calls it `Name`, beside columns that start with `Lineitem`."""
    if "order" in draft.columns:
        return draft.columns["order"]
    unused = draft.unused(sample, "category", "number")
    names = named_like("order", unused)
    if snake(draft.columns["item"]).startswith("lineitem"):
        names += [name for name in unused if snake(name) == "name"]
    return next(iter(names), None)


def is_log_of_views(sample: Sample, draft: Draft, order: str | None) -> bool:
    """Or of orders."""
    roles, frame = draft.columns, sample.frame
    visitor = roles.get("session") or roles.get("user") or order
    of_lists = {"search", "parallel", "position", "engine_rank", "flags", "chosen"}
    is_graded = "label" in roles and "transform" not in draft.labels
    if not visitor or "time" not in roles or of_lists & set(roles) or is_graded:
        return False
    if roles.get("event") not in frame:
        return True
    names = frame[roles["event"]].str.strip().str.lower()
    if any(re.search(_IMPRESSION, name) for name in names.dropna().unique()):
        return False
    views = frame[names.map(draft.labels.get("events", {})) == 0]
    return views.empty or come_one_by_one(
        views[visitor].to_numpy(), views[roles["time"]].to_numpy()
    )


def draft_recommend(sample: Sample, draft: Draft) -> None:
    """Takes back what was guessed for a log of searches."""
    roles = draft.columns
    if sum(bool(re.fullmatch(_NUMBERED_ITEM, snake(name))) for name in sample.frame) > 1:
        raise ClickrankError(
            "Each order is one line, with columns for its first item, its second, and so on. "
            "Export it again with a line for each item."
        )
    draft.recommends = True
    draft.doubts = [doubt for doubt in draft.doubts if doubt.code != OF_OUTCOME]
    roles.pop("label", None)
    draft.labels.pop("transform", None)
    if roles.get("event") not in sample.frame:
        roles.pop("event", None)
    if events := draft.labels.get("events"):
        draft.labels["events"] = {name: event_grade(name) or 1 for name in events}
    of_orders = OrderColumns.among(
        draft.unused(sample), Columns.model_construct(item=roles["item"])
    )
    if unused := [name for name in draft.unused(sample) if name not in of_orders.names]:
        draft.doubt(f"{unused} are not used. Give what describes an item as data.items.")
