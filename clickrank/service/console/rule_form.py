"""A rule as a sentence, and as the fields of a form."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from clickrank.rules.rule import Rule, parse_rules
from clickrank.rules.terms import Term, terms_of, values_of
from clickrank.util.errors import ClickrankError

_NUMBERS = {"pin": ["position"], "boost": ["factor"], "cap": ["most", "within"]}
Form = Mapping[str, str]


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


def as_form(rule: Rule) -> dict[str, str]:
    """One that the fields cannot express is given whole, as JSON."""
    given = rule.as_json()
    if given.get("name") == _usual_name(given):  # it follows the rule when that is changed
        del given["name"]
    form = {key: str(value) for key, value in given.items() if key not in ("items", "when")}
    for key in ("items", "when"):
        form[key] = next(iter(given.get(key, {})), "")
        if isinstance(wanted := given.get(key, {}).get(form[key], []), dict):
            form |= {f"{key}.{end}": str(value) for end, value in wanted.items()}
        else:
            form[f"{key}.values"] = ", ".join(map(str, values_of(wanted)))
    with suppress(ClickrankError):
        if in_words(from_form(form)) == in_words(given) and _fits(given):
            return form
    return {"rule": json.dumps(given, indent=2, ensure_ascii=False)}


def _fits(rule: dict[str, Any]) -> bool:
    """A sentence shortens long lists, and a date field holds no hour."""
    terms = [term for key in ("items", "when") for term in terms_of(rule.get(key, {}))]
    has_comma = any("," in str(value) for term in terms for value in term.wanted)
    return not has_comma and all(len(rule.get(key, "")) <= 10 for key in ("from", "until"))


def _usual_name(rule: dict[str, Any]) -> str:
    return in_words(rule)[:200].rstrip(".")


def from_form(form: Form) -> dict[str, Any]:
    """A button beside a result, and a preview, hold their whole `rule` as JSON."""
    if text := _text(form, "rule"):
        try:
            rule = json.loads(text)
        except (ValueError, RecursionError):
            raise ClickrankError("The rule in this form is not valid JSON.") from None
    else:
        action = _text(form, "action")
        rule = {"action": action} | {key: number_in(form, key) for key in _NUMBERS.get(action, ())}
        rule |= {
            key: _text(form, key) for key in ("name", "from", "until", *["by"] * (action == "cap"))
        }
        rule |= {key: _condition(form, key) for key in ("items", "when")}
        rule = {key: value for key, value in rule.items() if value not in (None, "", {})}
    (parsed,) = parse_rules([rule])
    # Answers and the log call a rule by its name, and one without would have only its place.
    return {"name": _usual_name(parsed.as_json())} | parsed.as_json()


def _condition(form: Form, key: str) -> dict[str, Any]:
    bounds = {
        end: own for end in ("min", "max") if (own := number_in(form, f"{key}.{end}")) is not None
    }
    values = [own.strip() for own in _text(form, f"{key}.values").split(",") if own.strip()]
    if bounds and values:
        raise ClickrankError("Give values or a range, not both.")
    if (bounds or values) and not _text(form, key):
        raise ClickrankError("Choose the column that the values are of.")
    return {_text(form, key): bounds or values} if bounds or values else {}


def number_in(form: Form, name: str) -> int | float | None:
    if not (text := _text(form, name)):
        return None
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    raise ClickrankError(f"{text[:40]!r} is not a number.")


def _text(form: Form, name: str) -> str:
    return form.get(name, "").strip()
