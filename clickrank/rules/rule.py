"""What a rule is, and reading a list of them."""

import difflib
import json
import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from clickrank.rules.terms import terms_of
from clickrank.traffic.limits import MAX_FIELDS
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing, suggestion
from clickrank.util.notices import Notice

MAX_RULES = 1_000
MAX_VALUES = 100_000
"""In all conditions together."""
MAX_FILTER_COLUMNS = 20
FILTER = "(filter)"
"""The name of the rules that a request's filter becomes."""
UNCHECKED = Notice("no_model", "There is no model yet, so the rules' columns were not checked.")
ID = "id"
"""Stands for the item's id, whatever the log calls it."""
Action = Literal["hide", "pin", "boost", "bury", "cap"]
_OWN_KEYS = {"pin": ["position"], "boost": ["factor"], "cap": ["by", "most", "within"]}


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = Field(None, min_length=1, max_length=200)
    action: Action
    items: dict[str, Any] = {}
    """By column: a value, a list of values, `min` and `max`, `contains`, `same` or `not`."""
    when: dict[str, Any] = {}
    """The same, of the query."""
    start: str | None = Field(None, alias="from")
    until: str | None = None
    position: StrictInt | None = Field(None, ge=1)
    factor: float | None = Field(None, gt=0, allow_inf_nan=False, strict=True)
    by: str | None = None
    most: StrictInt | None = Field(None, ge=1)
    within: StrictInt | None = Field(None, ge=1)

    @property
    def period(self) -> tuple[float, float]:
        """In seconds, without its end. A date as `until` is the rule's last day."""
        start = _moment(self.start).timestamp() if self.start else -math.inf
        if not self.until:
            return start, math.inf
        is_day = len(self.until) <= len("2027-01-31")
        return start, (_moment(self.until) + timedelta(days=is_day)).timestamp()

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_defaults=True)

    @field_validator("start", "until", mode="before")
    @classmethod
    def _is_moment(cls, value: Any) -> Any:
        value = value.isoformat() if isinstance(value, date) else value
        try:
            if value is not None:
                (_moment(value) + timedelta(days=1)).timestamp()
        except (TypeError, ValueError, OverflowError):
            raise ValueError('is not like "2027-01-31" or "2027-01-31T18:00+01:00"') from None
        return value

    @field_validator("items", "when")
    @classmethod
    def _are_conditions(cls, conditions: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        tests = {term.test for term in terms_of(conditions)}
        if "same" in tests and info.field_name == "when":
            raise ValueError("has same, which only items can be")
        return conditions

    @model_validator(mode="after")
    def _suits_its_action(self) -> Self:
        for action, keys in _OWN_KEYS.items():
            for key in keys:
                is_set = getattr(self, key) is not None
                if action == self.action and not is_set and key != "within":
                    raise ValueError(f"needs {key!r}, since it is a {action}")
                if action != self.action and is_set:
                    raise ValueError(f"has {key!r}, which only a {action} takes")
        if self.action != "cap" and not self.items:
            raise ValueError("needs 'items', to say which it is for")
        if self.period[0] >= self.period[1]:
            raise ValueError("ends before it starts")
        return self


def parse_rules(raw: Any) -> list[Rule]:
    """Raises ClickrankError, which names the first mistake."""
    if not isinstance(raw, list | tuple):
        raise ClickrankError('Rules are a list, such as [{"action": "hide", "items": {…}}].')
    if len(raw) > MAX_RULES:
        raise ClickrankError(f"There are {len(raw):,} rules, and at most {MAX_RULES:,} may be.")
    rules = []
    for number, given in enumerate(raw, 1):
        try:
            rules.append(Rule.model_validate(given))
        except ValidationError as error:
            raise ClickrankError(f"Rule {number} {_mistake(error)}") from None
    terms = [term for rule in rules for own in (rule.items, rule.when) for term in terms_of(own)]
    if sum(len(term.wanted) for term in terms) > MAX_VALUES:
        raise ClickrankError(f"The rules list over {MAX_VALUES:,} values. Use a catalog column.")
    if sum(len(term.wanted) for term in terms if term.test == "contains") > MAX_RULES:
        raise ClickrankError(f"The rules list over {MAX_RULES:,} texts for contains.")
    if len({column for _, column, _ in _columns(rules)}) > MAX_FIELDS:
        raise ClickrankError(f"The rules name over {MAX_FIELDS:,} columns.")
    return rules


def filter_rules(conditions: Any) -> list[dict[str, Any]]:
    """A request's filter as rules, each of which hides the items that fail one of its terms."""
    if not isinstance(conditions, dict) or len(conditions) > MAX_FILTER_COLUMNS:
        raise ClickrankError(
            f"A filter is an object of at most {MAX_FILTER_COLUMNS} columns, such as "
            '{"price": {"max": 30}}.'
        )
    try:
        terms = terms_of(conditions)
    except ValueError as error:
        raise ClickrankError(f"The filter {error}.") from None
    return [{"name": FILTER, "action": "hide", "items": term.opposite()} for term in terms]


def read_rules(path: Path) -> tuple[list[Rule], int | None]:
    """A file's list, or its object's `rules`; and the `revision` that they started from."""
    try:
        raw = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ClickrankError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(raw, dict):
        return parse_rules(raw.get("rules")), raw.get("revision")
    return parse_rules(raw), None


def check_columns(
    rules: Sequence[Rule],
    of_items: Collection[str],
    of_queries: Collection[str],
    are_stored: bool = False,
) -> list[Notice]:
    """Raises ClickrankError for a column that is not known.

    A field that is unlike any known one may be about to be sent, and only gets a warning. For an
    item's field that takes a stored rule, which must match nothing until then.
    """
    notices = []
    seen = {(False, canonical(name)) for name in (ID, *of_items)}
    seen |= {(True, canonical(name)) for name in of_queries}
    negated = {term.column for rule in rules for term in terms_of(rule.items) if term.is_negated}
    for number, column, is_of_query in _columns(rules):
        if (is_of_query, canonical(column)) in seen:
            continue
        seen.add((is_of_query, canonical(column)))
        known = list(dict.fromkeys(of_queries if is_of_query else [ID, *of_items]))
        subject = "The filter" if rules[number - 1].name == FILTER else f"Rule {number}"
        problem = f"{subject}: there is no column {listing([repr(column)])}."
        may_come = is_of_query or (are_stored and column not in negated)
        likeness = 0.6 if is_of_query else 0.8  # `in_stock` is no misspelling of `stock`
        if not may_come or difflib.get_close_matches(column[:120], known, cutoff=likeness):
            raise ClickrankError(f"{problem} {suggestion(column[:120], known)}")
        holders = "queries" if is_of_query else "items"
        sentence = f"{problem} The rule applies only to {holders} that have such a field."
        notices.append(Notice("unknown_rule_field", sentence, column))
    return notices


def named(rules: Sequence[Rule], first: int = 1) -> list[Rule]:
    """One without a name is called by its action and its place, such as `hide 2`."""
    return [
        rule if rule.name else rule.model_copy(update={"name": f"{rule.action} {number}"})
        for number, rule in enumerate(rules, first)
    ]


def _columns(rules: Sequence[Rule]) -> Iterator[tuple[int, str, bool]]:
    for number, rule in enumerate(rules, 1):
        yield from ((number, name, False) for name in [*rule.items, *filter(None, [rule.by])])
        yield from ((number, name, True) for name in rule.when)


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _mistake(error: ValidationError) -> str:
    # A misspelt key also makes the right one missing, and is the more useful of the two.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = "".join(map(str, problem["loc"][:1]))[:120]
    if problem["type"] == "extra_forbidden":
        keys = [field.alias or name for name, field in Rule.model_fields.items()]
        return f"has the unknown key {key!r}. {suggestion(key, keys)}"
    if problem["type"] == "literal_error":
        action = str(problem["input"])[:120]
        return f"has the unknown action {action!r}. {suggestion(action, get_args(Action))}"
    if problem["type"] == "value_error":
        return f"{f'({key}) ' if key else ''}{problem['ctx']['error']}."
    if problem["type"] == "missing":
        return f"needs {key!r}."
    return f"({key}): {problem['msg']}." if key else "is not an object."
