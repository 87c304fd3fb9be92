"""The stored rules: listing, writing, editing and previewing them, and going back."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from clickrank.monitoring.days import Summary
from clickrank.monitoring.searches import WEEK, find_searches
from clickrank.rules.reach import reach
from clickrank.rules.revisions import Revision, RuleHistory
from clickrank.rules.rule import ID, Rule, named, parse_rules
from clickrank.rules.terms import values_of
from clickrank.service.console.models import author_of
from clickrank.service.console.rule_form import as_form, from_form, in_words, number_in
from clickrank.service.console.trial import words_column
from clickrank.service.console.visit import Page, Redirect, Visit
from clickrank.util.errors import ClickrankError

_LISTED_REVISIONS = 10


class Row(NamedTuple):
    name: str
    words: str
    fired: int | None
    """None if the log cannot tell it from another rule of its name."""
    reach: int | None


class Change(NamedTuple):
    revision: Revision
    added: list[str]
    removed: list[str]


def rules(visit: Visit, error: str | None = None) -> Page:
    history, days = visit.model.rule_history, visit.days()
    week = [days.contents.days[name].summary for name in days.names[:WEEK]]
    of_items, of_queries = visit.model.vocabulary() or ([], [])
    revision = history.current()
    if visit.get("edit") and not error:
        edited = history.revision(_base(visit))
        visit.given = {**visit.given, **as_form(edited.rules[_index(visit, "edit", edited)])}
    figures = _fired(history, revision.rules, week), reach(revision.rules, visit.model.catalog)
    numbers = history.numbers()[::-1][(visit.page - 1) * _LISTED_REVISIONS :]
    values = {
        "revision": revision,
        "rules": [
            Row(rule.name or "", in_words(rule.as_json()), *own)
            for rule, *own in zip(named(revision.rules), *figures, strict=True)
        ],
        "searches": sum(day.searches for day in week),
        "changes": [_change(history, number) for number in numbers[:_LISTED_REVISIONS]],
        "has_more": len(numbers) > _LISTED_REVISIONS,
        "of_items": list(dict.fromkeys([ID, *of_items])),
        "of_queries": list(dict.fromkeys(of_queries)),
        "words_column": words_column(visit),
        "error": error,
    }
    return Page("rules", values, 422 if error else 200)


def change(visit: Visit) -> Page | Redirect:
    """It goes by the `revision` that the form showed, so a second click saves nothing more."""
    try:
        base = _base(visit)
        match visit.get("do"):
            case "preview":
                return _preview(visit, from_form(visit.given))
            case "save" | "delete":
                _save(visit, visit.model.rule_history.revision(base))
            case "undo" | "restore":
                to = None if visit.get("do") == "undo" else int(number_in(visit.given, "to") or 0)
                visit.model.rule_history.restore(to, author_of(visit), base)
                visit.model.follow_rules()
            case _:
                raise ClickrankError("The form does not say what to do.")
    except ClickrankError as error:
        return rules(visit, str(error))
    back = visit.get("back")
    return Redirect(back if back.startswith("/console/") else visit.url("rules", saved=1))


def _save(visit: Visit, base: Revision) -> None:
    changed = list(base.rules)
    if visit.get("do") == "delete":
        del changed[_index(visit, "index", base)]
    elif visit.get("edit"):
        changed[_index(visit, "edit", base)] = parse_rules([from_form(visit.given)])[0]
    elif (new := parse_rules([from_form(visit.given)])[0]) not in changed:
        changed.append(new)
    if changed != list(base.rules):
        visit.model.save_rules([rule.as_json() for rule in changed], base.number, author_of(visit))


def _base(visit: Visit) -> int:
    """A button beside a result adds to whichever rules are in force."""
    given = visit.get("revision")
    return int(given) if given.isdecimal() else visit.model.rule_history.current().number


def _index(visit: Visit, name: str, revision: Revision) -> int:
    if not (given := visit.get(name)).isdecimal() or int(given) >= len(revision.rules):
        raise ClickrankError("There is no such rule.")
    return int(given)


def _fired(history: RuleHistory, rules: Sequence[Rule], week: list[Summary]) -> list[int | None]:
    """A name may have meant another rule in an earlier revision, so each is looked up there."""
    counts = Counter[str]()
    ambiguous = set()
    for number in {number for day in week for number in day.fired}:
        with suppress(ClickrankError):  # it has been pruned
            then = named(history.revision(number).rules)
            names = Counter(rule.name for rule in then)
            for rule in then:
                fired = sum(day.fired.get(number, {}).get(rule.name or "", 0) for day in week)
                counts[_meaning(rule)] += fired
                if fired and names[rule.name] > 1:
                    ambiguous.add(_meaning(rule))
    return [None if own in ambiguous else counts[own] for own in map(_meaning, rules)]


def _meaning(rule: Rule) -> str:
    return rule.model_dump_json(exclude={"name"})


def _change(history: RuleHistory, number: int) -> Change:
    revision = history.revision(number)
    now, before = (
        {_meaning(rule): in_words(rule.as_json()) for rule in own.rules}
        for own in (revision, history.before(number))
    )
    added = [words for meaning, words in now.items() if meaning not in before]
    return Change(revision, added, [words for own, words in before.items() if own not in now])


def _preview(visit: Visit, rule: dict[str, Any]) -> Redirect:
    """On the latest search that the rule is for, as far as its words tell."""
    wanted = next(iter(rule.get("when", {}).values()), "")
    words = "" if isinstance(wanted, dict) else str(values_of(wanted)[0])
    days = visit.days()
    found = find_searches(days, words, 1) or find_searches(days, "", 1)
    id = found[0].pages[0].search_id if found else None
    return Redirect(visit.url("try", search=id, rule=json.dumps(rule)))
