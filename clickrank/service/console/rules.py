"""The stored rules: listing, writing, previewing and undoing them."""

import json
import math
from collections import Counter
from contextlib import suppress
from typing import Any

from clickrank.monitoring.searches import WEEK, find_searches
from clickrank.rules.rule import ID, named, parse_rules
from clickrank.rules.terms import Term, terms_of, values_of
from clickrank.service.console.models import author_of
from clickrank.service.console.visit import Page, Redirect, Visit
from clickrank.util.errors import ClickrankError

_NUMBERS = {"pin": ["position"], "boost": ["factor"], "cap": ["most", "within"]}


def rules(visit: Visit, error: str | None = None) -> Page:
    days = visit.days()
    week = [days.contents.days[name].summary for name in days.names[:WEEK]]
    of_items, of_queries = visit.model.vocabulary() or ([], [])
    revision = visit.model.rule_history.current()
    values = {
        "revision": revision,
        "rules": [(rule.name, in_words(rule.as_json())) for rule in named(revision.rules)],
        "fired": sum((Counter(day.rules) for day in week), Counter[str]()),
        "searches": sum(day.searches for day in week),
        "of_items": list(dict.fromkeys([ID, *of_items])),
        "of_queries": list(dict.fromkeys(of_queries)),
        "error": error,
    }
    return Page("rules", values, 422 if error else 200)


def change(visit: Visit) -> Page | Redirect:
    """A form that names its `revision` is refused if somebody else has saved since."""
    history = visit.model.rule_history
    current = history.current()
    stored = [rule.as_json() for rule in current.rules]
    try:
        base = (
            int(_number(visit, "revision") or current.number) if visit.get("revision") != "0" else 0
        )
        match visit.get("do"):
            case "preview":
                return _preview(visit, _from_form(visit))
            case "save":
                changed = [*stored, _from_form(visit)]
            case "delete":
                changed = [r for n, r in enumerate(stored) if n != _number(visit, "index")]
            case "undo":
                changed = [rule.as_json() for rule in history.before(base).rules]
            case _:
                raise ClickrankError("The form does not say what to do.")
        visit.model.save_rules(changed, base, author_of(visit))
    except ClickrankError as error:
        return rules(visit, str(error))
    back = visit.get("back")
    is_ours = back.startswith("/console/")
    return Redirect(back if is_ours else visit.url("rules", saved=1))


def in_words(rule: dict[str, Any]) -> str:
    items = _conditions(rule.get("items", {}))
    subject = f"items with {items}" if items else "all items"
    sentence = {
        "hide": f"Hide {subject}",
        "bury": f"Put {subject} last",
        "pin": f"Pin {subject} at position {rule.get('position')}",
        "boost": f"Boost {subject} by a factor of {rule.get('factor')}",
        "cap": f"Of {subject}, show at most {rule.get('most')} for each {rule.get('by')}",
    }.get(str(rule.get("action")), "Do nothing")
    sentence += f" among the first {rule['within']}" if rule.get("within") else ""
    sentence += f", in searches with {_conditions(rule['when'])}" if rule.get("when") else ""
    sentence += "".join(f", {key} {rule[key]}" for key in ("from", "until") if rule.get(key))
    return f"{sentence}."


def _conditions(wanted: dict[str, Any]) -> str:
    return " and ".join(map(_term, terms_of(wanted)))


def _term(term: Term) -> str:
    if term.test == "range":
        ends = zip(("at least", "at most"), term.wanted, strict=True)
        text = " and ".join(f"{words} {end}" for words, end in ends if math.isfinite(end))
    elif term.test == "same":
        text = "as that of the item asked about"
    else:
        own = list(map(str, term.wanted))
        text = "containing " * (term.test == "contains") + " or ".join(own[:8])
        text += f" or {len(own) - 8:,} more" if own[8:] else ""
    return f"{term.column} {'not ' * term.is_negated}{text}"


def _from_form(visit: Visit) -> dict[str, Any]:
    """A button beside a result, and a preview, hold their whole `rule` as JSON."""
    if text := visit.get("rule"):
        try:
            rule = json.loads(text)
        except (ValueError, RecursionError):
            raise ClickrankError("The rule in this form is damaged.") from None
    else:
        action = visit.get("action")
        rule = {"action": action} | {key: _number(visit, key) for key in _NUMBERS.get(action, ())}
        rule |= {
            key: visit.get(key) for key in ("name", "from", "until", *["by"] * (action == "cap"))
        }
        rule |= {key: _condition(visit, key) for key in ("items", "when")}
        rule = {key: value for key, value in rule.items() if value not in (None, "", {})}
    (parsed,) = parse_rules([rule])
    # The log counts a rule by its name, and one without would be known only by its place.
    return {"name": in_words(parsed.as_json())[:200].rstrip(".")} | parsed.as_json()


def _condition(visit: Visit, key: str) -> dict[str, Any]:
    bounds = {
        end: own for end in ("min", "max") if (own := _number(visit, f"{key}.{end}")) is not None
    }
    values = [own.strip() for own in visit.get(f"{key}.values").split(",") if own.strip()]
    if bounds and values:
        raise ClickrankError("Give values or a range, not both.")
    if (bounds or values) and not visit.get(key):
        raise ClickrankError("Choose the column that the values are of.")
    return {visit.get(key): bounds or values} if bounds or values else {}


def _number(visit: Visit, name: str) -> int | float | None:
    if not (text := visit.get(name)):
        return None
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    raise ClickrankError(f"{text[:40]!r} is not a number.")


def _preview(visit: Visit, rule: dict[str, Any]) -> Redirect:
    """On the latest search that the rule is for, as far as its words tell."""
    wanted = next(iter(rule.get("when", {}).values()), "")
    words = "" if isinstance(wanted, dict) else str(values_of(wanted)[0])
    days = visit.days()
    found = find_searches(days, words, 1) or find_searches(days, "", 1)
    id = found[0].pages[0].search_id if found else None
    return Redirect(visit.url("try", search=id, rule=json.dumps(rule)))
