"""Two rankers' lists for one request, side by side. Nothing is recorded."""

import json
import re
from typing import Any, NamedTuple, get_args

from clickrank.experiments.design import ENGINE
from clickrank.monitoring.searches import find_search, find_searches
from clickrank.ranking.additions import MAX_ADDED
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.ranking import Rankers
from clickrank.retrieval.columns import Kind
from clickrank.rules.revisions import ArmRules
from clickrank.rules.rule import parse_rules
from clickrank.service.answers import Body, answer
from clickrank.service.console.estimate import of_rule
from clickrank.service.console.visit import Card, Page, Visit
from clickrank.service.deadline import Ticket
from clickrank.service.models.versions import Choice
from clickrank.service.past import as_request
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical

SHOWN = 24
FIELD = "q."
"""Starts the name of a form's field that is one of the query's columns."""


class Trial(NamedTuple):
    values: dict[str, Any]
    """Of the query."""
    candidates: Candidates
    is_recommendation: bool = False
    limit: int | None = None
    kind: str | None = None
    add: int = 0


class Row(NamedTuple):
    card: Card
    moved: int | None
    """Places up from the other list. None if that lacks the item."""
    reasons: list[dict[str, Any]]
    rules: list[str]


class Side(NamedTuple):
    title: str
    rows: list[Row]


def trying(visit: Visit) -> Page:
    current = visit.model.active.ranking
    labels = [version.label for version in reversed(visit.registry.versions())]
    choices = [ENGINE, *(labels or ([current.path.name] if current else []))]
    usual = current.path.name if current else ENGINE
    draft = _draft_rule(visit)
    left, right = visit.get("left") or (usual if draft else ENGINE), visit.get("right") or usual
    fields = dict.fromkeys(_query_columns(visit), "")
    values: dict[str, Any] = {"choices": choices, "left": left, "right": right, "fields": fields}
    values |= {
        "sides": [],
        "error": None,
        "draft": draft,
        "estimate": None,
        "when": {},
        "add": 0,
        "warnings": [],
        "FIELD": FIELD,
        "kinds": _kinds(visit),
    }
    fields |= {n.removeprefix(FIELD): v for n, v in visit.given.items() if n.startswith(FIELD)}
    try:
        if trial := _trial(visit, {name: value for name, value in fields.items() if value}):
            values["add"] = trial.add
            asked = Query(trial.values).fields
            fields |= {name: str(asked.get(canonical(name), "")) for name in fields}
            first = next(iter(visit.naming.roles.query), None)
            values["when"] = {first: fields[first]} if first and fields.get(first) else {}
            values["sides"], values["warnings"] = _compare(visit, trial, left, right, draft)
            if draft:
                values["estimate"] = of_rule(visit, *parse_rules([draft]))
    except ClickrankError as error:
        values["error"] = str(error)
    values["examples"] = [] if values["sides"] else find_searches(visit.days(), "", 5)
    return Page("try", values, 422 if values["error"] else 200)


def _query_columns(visit: Visit) -> list[str]:
    roles = visit.naming.roles
    ranker = visit.model.ranker
    needed = [
        n for n in (ranker.required_columns if ranker else ()) if n not in (roles.item, roles.time)
    ]
    anchor = [roles.item] if ranker and ranker.recommender else []
    return list(
        dict.fromkeys(filter(None, [*roles.query, *needed, roles.user, roles.session, *anchor]))
    )


def _kinds(visit: Visit) -> list[str]:
    """Those that a request to the model can name."""
    recommender = visit.model.ranker and visit.model.ranker.recommender
    return [kind for kind in get_args(Kind) if recommender and kind in recommender.kinds]


def _draft_rule(visit: Visit) -> dict[str, Any] | None:
    try:
        rule = json.loads(visit.get("rule") or "null")
    except (ValueError, RecursionError):
        rule = ""
    if not isinstance(rule, dict | None):
        raise ClickrankError("The rule in this link is damaged.")
    return rule


def _trial(visit: Visit, typed: dict[str, str]) -> Trial | None:
    """The service knows no engine, so candidates are typed in, or are those of a logged search."""
    ranker, roles = visit.model.ranker, visit.naming.roles
    if id := visit.get("search"):
        if not (found := find_search(visit.days(), id)):
            raise ClickrankError(f"There is no search {id[:120]!r} in the log.")
        query, candidates = as_request(found)
        past = _names("search_id", *roles.search, roles.time) - _names(roles.user, *roles.query)
        kept = {name: value for name, value in query.values.items() if canonical(name) not in past}
        n_added = len(candidates.added)
        return Trial(kept, _sent(candidates), query.is_recommendation, kind=query.kind, add=n_added)
    if not re.fullmatch(r"\d{0,3}", visit.get("add")) or int(visit.get("add") or 0) > MAX_ADDED:
        raise ClickrankError(f"Add a whole number of items, up to {MAX_ADDED}.")
    add = int(visit.get("add") or 0)
    if ids := list(filter(None, re.split(r"[\s,]+", visit.get("items")))):
        if len(ids) > (most := visit.service.settings.max_items):
            raise ClickrankError(f"Name at most {most:,} items.")
        return Trial(typed, Candidates.of(ids), add=add)
    if not any(name.startswith(FIELD) for name in visit.given):
        return None
    if ranker and ranker.recommender:
        cart = {n: ids.split("|") for n, ids in typed.items() if n == roles.item and "|" in ids}
        kind = visit.get("kind") if visit.get("kind") in get_args(Kind) else None
        return Trial(typed | cart, Candidates.of([]), True, SHOWN, kind)
    words = visit.naming.words({canonical(name): value for name, value in typed.items()})
    if not (latest := find_searches(visit.days(), words, 1)) and add:
        visit.notices.append(f"The log has no search for {words!r}, so all items here are added.")
        return Trial(typed, Candidates.of([]), add=add)
    if not latest:
        raise ClickrankError(
            f"The log has no search for {words!r}, so I do not know what your engine finds for it. "
            "Paste the ids of its results under Items."
        )
    query, candidates = as_request(latest[0])
    theirs = _names("search_id", *roles.search, roles.user, roles.session, roles.time, *typed)
    context = {name: value for name, value in query.fields.items() if name not in theirs}
    return Trial(context | typed, _sent(candidates), add=add)


def _sent(candidates: Candidates) -> Candidates:
    return candidates.take(list(range(candidates.n_sent)))


def _names(*names: str | None) -> set[str]:
    return set(map(canonical, filter(None, names)))


def _compare(
    visit: Visit, trial: Trial, left: str, right: str, draft: dict[str, Any] | None
) -> tuple[list[Side], list[str]]:
    """With a draft of a rule, the right list has it. The engine's own order only hides."""
    answers = [
        _ranked(visit, trial, name, rules, has_rules=name != ENGINE or bool(draft))
        for name, rules in ((left, []), (right, [draft] if draft else []))
    ]
    titles = ["The engine's order" if name == ENGINE else name for name in (left, right)]
    if draft:
        titles = [f"{titles[0]}, as it is", f"{titles[1]}, with the new rule"]
    sides = [
        Side(title, _rows(visit, body["items"][:SHOWN], other["items"]))
        for title, body, other in zip(titles, answers, answers[::-1], strict=True)
    ]
    return sides, list(dict.fromkeys(warning for body in answers for warning in body["warnings"]))


def _rows(visit: Visit, items: list[dict[str, Any]], others: list[dict[str, Any]]) -> list[Row]:
    elsewhere = {item["id"]: place for place, item in enumerate(others)}
    cards = visit.cards([item["id"] for item in items])
    rows = []
    for place, (card, item) in enumerate(zip(cards, items, strict=True)):
        moved = elsewhere[item["id"]] - place if item["id"] in elsewhere else None
        rows.append(Row(card, moved, item["reasons"], item["rules"]))
    return rows


def _ranked(visit: Visit, trial: Trial, name: str, rules: list[Any], has_rules: bool) -> Body:
    loaded = None if name == ENGINE else visit.versions.named(name)
    if loaded and loaded.ranker.bundle.activity and not loaded.keeper:
        visit.notices.append(
            f"{name} is not being served, so it knows no activity since its training."
        )
    required = loaded.ranker.required_columns if loaded else []
    present = _names(*Query(trial.values).fields, *trial.candidates.values)
    blanks = {column: None for column in required if canonical(column) not in present}
    query = Query(
        blanks | trial.values,
        visit.model.active.roles,
        limit=trial.limit,
        record=False,
        rules=rules,
        model=visit.model.asked_as,
        is_recommendation=trial.is_recommendation,
        kind=trial.kind,
        explain=True,
        add=trial.add,
    )
    rankers = Rankers(loaded.name if loaded else None)
    choice = Choice((loaded,), rankers, rules=None if has_rules else ArmRules(), may_explore=False)
    body = answer(query, trial.candidates, visit.service.live(query, choice), Ticket())
    assert body  # only a deadline gives none
    return body
