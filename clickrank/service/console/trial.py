"""Two rankers' lists for one request, side by side. Nothing is recorded."""

import json
import re
import time
from typing import Any, NamedTuple, get_args

from clickrank.experiments.design import ENGINE
from clickrank.monitoring.searches import Found, find_search, find_searches
from clickrank.ranking.additions import MAX_ADDED
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.ranking import Rankers
from clickrank.retrieval.columns import Kind
from clickrank.rules.conditions import Matcher
from clickrank.rules.reach import NO_ITEM, reach
from clickrank.rules.revisions import ArmRules
from clickrank.rules.rule import Rule, parse_rules
from clickrank.service.answers import Body, answer
from clickrank.service.console.estimate import of_rule
from clickrank.service.console.visit import Card, Page, Visit
from clickrank.service.deadline import Ticket
from clickrank.service.models.versions import Choice
from clickrank.service.past import as_request
from clickrank.traffic.records import Answer
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, plain_text

SHOWN = 24
_LOOKED_THROUGH = 20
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
    origin: Answer | None = None
    """The logged search whose candidates these are."""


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
        "origin": None,
        "unchanged": None,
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
            values["when"] = visit.naming.words_field(trial.values)
            values["origin"] = trial.origin
            values["sides"], values["warnings"] = _compare(visit, trial, left, right, draft)
            if draft:
                (rule,) = parse_rules([draft])
                values["estimate"] = of_rule(visit, rule)
                if len({tuple(row.card.id for row in side.rows) for side in values["sides"]}) == 1:
                    values["unchanged"] = _why_unchanged(visit, rule, trial)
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
    asked = roles.query if ranker else [words_column(visit)]
    return list(dict.fromkeys(filter(None, [*asked, *needed, roles.user, roles.session, *anchor])))


def words_column(visit: Visit) -> str:
    """Without a model, only the searches tell what the shop calls it."""
    latest = [] if visit.model.ranker else find_searches(visit.days(), "", _LOOKED_THROUGH)
    sent = (name for own in latest for name in visit.naming.words_field(own.pages[0].query))
    return next(sent, visit.naming.word_columns[0])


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
    return rule and parse_rules([rule])[0].as_json()


def _trial(visit: Visit, typed: dict[str, str]) -> Trial | None:
    """The service knows no engine, so candidates are typed in, or are those of a logged search."""
    ranker, roles = visit.model.ranker, visit.naming.roles
    if id := visit.get("search"):
        if not (found := find_search(visit.days(), id)):
            raise ClickrankError(f"There is no search {id[:120]!r} in the log.")
        query, candidates = as_request(found, with_hidden=True)
        past = _names("search_id", *roles.search, roles.time) - _names(roles.user, *roles.query)
        kept = {name: value for name, value in query.values.items() if canonical(name) not in past}
        n_added = len(candidates.added)
        return Trial(
            kept,
            _sent(candidates),
            query.is_recommendation,
            kind=query.kind,
            add=n_added,
            origin=found.pages[0],
        )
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
    if not (latest := _searches_for(visit, words)) and add:
        visit.notices.append(f"The log has no search for {words!r}, so all items here are added.")
        return Trial(typed, Candidates.of([]), add=add)
    if not latest and not words:
        raise ClickrankError("Type the words of a query, or the ids of some items under Items.")
    if not latest:
        raise ClickrankError(
            f"The log has no search for {words!r}, so what your engine finds for it is unknown. "
            "Paste the ids of its results under Items."
        )
    query, candidates = as_request(latest[0], with_hidden=True)
    theirs = _names("search_id", *roles.search, roles.user, roles.session, roles.time, *typed)
    context = {name: value for name, value in query.fields.items() if name not in theirs}
    return Trial(context | typed, _sent(candidates), add=add, origin=latest[0].pages[0])


def _searches_for(visit: Visit, words: str) -> list[Found]:
    """The latest, if there is one. A visitor's id may be spelt like the words."""
    found = find_searches(visit.days(), words, _LOOKED_THROUGH)
    asked = ((own, visit.naming.words(own.pages[0].query)) for own in found)
    return [own for own, theirs in asked if plain_text(theirs) == plain_text(words)][:1]


def _why_unchanged(visit: Visit, rule: Rule, trial: Trial) -> str:
    fields = Query(trial.values).fields
    start, end = rule.period
    if not start <= time.time() < end:
        return "Today is not among its days."
    if not Matcher([rule.when]).matches(lambda name: [fields.get(name)], 1, 1)[0]:
        return "It is not for this query. Try one that it is for."
    if (count := reach([rule], visit.model.catalog)[0]) == 0:
        return f"It {NO_ITEM}"
    about = f"It is for {count:,} of the catalog's items, but here" if count else "Here"
    return f"{about} they are absent, further down, or already where it would put them."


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
    stored = None if has_rules else ArmRules()
    choice = Choice((loaded,), rankers, rules=stored, may_explore=False, is_preview=True)
    body = answer(query, trial.candidates, visit.service.live(query, choice), Ticket())
    assert body  # only a deadline gives none
    return body
