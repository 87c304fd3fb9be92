from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickrank.ranking.query import Candidates
from clickrank.ranking.ranking import Scored, arrange
from clickrank.rules.effects import Occasion, RuleSet
from clickrank.rules.rule import parse_rules

NOW = datetime(2027, 1, 31, 12, tzinfo=UTC).timestamp()


def ruled(rules, query=(), scores=None, own=(), **columns):
    """The ids in their order. Without rules, that is the order in which they are given."""
    size = len(next(iter(columns.values())))
    columns = {"id": list(range(size))} | columns
    rule_set = RuleSet(parse_rules(own), after=RuleSet(parse_rules(rules)))
    effects = rule_set.effects(
        Occasion(dict(query), NOW), lambda n: columns.get(n, [None] * size), size
    )
    scores = (-np.arange(size, dtype=float) if scores is None else scores)[effects.visible]
    candidates = Candidates.of(list(range(size)))._replace(effects=effects).take(effects.visible)
    found = arrange(candidates, [Scored(scores)]).row_scores()
    return [columns["id"][effects.visible[row]] for row in (-found).argsort(kind="stable")]


def hidden(condition, values):
    return sorted(
        set(range(len(values)))
        - set(ruled([{"action": "hide", "items": {"x": condition}}], x=values))
    )


@pytest.mark.parametrize(
    ("condition", "values", "expected"),
    [
        (0, [0, 0.0, "0", False, "false", 1, None, "none left"], [0, 1, 2, 3, 4]),
        ("Acme", ["acme", " ACME", "acme2", None], [0, 1]),
        ("007", ["007", "7", 7], [0]),
        (["a", 2], ["a", "b", 2, ["b", "a"], []], [0, 2, 3]),
        (None, [None, "", [], 0, "a"], [0, 1, 2]),
        ({"not": ["a", 2]}, ["a", "b", 2, ["b", "a"], ["b"], None], [1, 4, 5]),
        ({"not": {"max": 3}}, [3, 4, None], [1, 2]),
        ({"min": 2, "not": 3}, [1, 2, 3, 4], [1, 3]),
        ({"contains": "gift card"}, ["A Gift-Card", "gift cards", "card gift", None], [0]),
        (
            {"contains": ["STRASSE", "5"]},
            ["Straße 1", "size 5", "size 55", ["x", "a 5"]],
            [0, 1, 3],
        ),
        ({"not": {"contains": "red"}}, ["red hat", "tired", None], [1, 2]),
        ({"same": True}, ["a", None], []),
        ({"not": {"same": True}}, ["a", None], []),
        ({"min": 2, "max": 3}, [1.9, 2, "2.5", 3, 3.1, None, "x", [1, 2]], [1, 2, 3, 7]),
        ({"max": 0}, [-1, 0, 1, float("nan")], [0, 1]),
    ],
)
def test_what_a_condition_matches(condition, values, expected):
    assert hidden(condition, values) == expected


def test_when_from_and_until():
    hide = {"action": "hide", "items": {"id": 0}}
    applying = [
        {"until": "2027-01-31"},
        {"from": "2027-01-31"},
        {"when": {"q": ["red shoes", "a"]}},
    ]
    idle = [{"until": "2027-01-30"}, {"from": "2027-01-31T14:00+01:00"}, {"when": {"other": "a"}}]
    for more in applying + idle:
        found = ruled([hide | more], {"q": "Red  Shoes"}, x=[1, 2])
        assert found == ([1] if more in applying else [0, 1]), more


def test_a_factor_divides_the_position_whatever_the_scale_of_the_scores():
    boost = [{"action": "boost", "items": {"id": 29}, "factor": 3}]
    for scores in (-np.arange(40.0), np.exp(-np.arange(40.0)), np.zeros(40)):
        assert ruled(boost, scores=scores, x=[0] * 40).index(29) + 1 == 10
    assert ruled([boost[0] | {"items": {"id": 1}, "factor": 0.2}], x=[0] * 40).index(1) + 1 == 10


def test_the_order_of_conflicts():
    def rule(action, *ids, **more):
        return {"action": action, "items": {"id": list(ids)}} | more

    x = [0] * 6
    assert ruled([rule("pin", 3, position=1), rule("hide", 3)], x=x) == [0, 1, 2, 4, 5]
    assert ruled([rule("bury", 0, 3), rule("pin", 3, position=2)], x=x) == [1, 3, 2, 4, 5, 0]
    assert ruled([rule("boost", 2, factor=9), rule("bury", 2)], x=x) == [0, 1, 3, 4, 5, 2]
    assert ruled([rule("pin", 5, position=1)], own=[rule("pin", 4, position=1)], x=x)[:2] == [5, 4]
    assert ruled([rule("pin", 1, 0, position=99)], x=x) == [2, 3, 4, 5, 1, 0]
    cap = {"action": "cap", "by": "x", "most": 2, "within": 4}
    assert ruled([cap], x=list("aaaabbc")) == [0, 1, 4, 5, 2, 3, 6]
    assert ruled([cap, rule("pin", 3, position=4)], x=list("aaaabbc")) == [0, 4, 5, 3, 1, 2, 6]
    assert ruled([cap], x=["a", "a", "a", None, None, None]) == [0, 1, 3, 4, 2, 5]


SOME = st.fixed_dictionaries({"tag": st.lists(st.integers(0, 7), min_size=1, max_size=2)})
RULES = st.lists(
    st.one_of(
        st.fixed_dictionaries({"action": st.sampled_from(["hide", "bury"]), "items": SOME}),
        st.fixed_dictionaries(
            {"action": st.just("pin"), "items": SOME, "position": st.integers(1, 30)}
        ),
        st.fixed_dictionaries(
            {"action": st.just("boost"), "items": SOME, "factor": st.floats(0.1, 9)}
        ),
        st.fixed_dictionaries(
            {"action": st.just("cap"), "by": st.just("family"), "most": st.integers(1, 3)},
            optional={"within": st.integers(1, 12)},
        ),
    ),
    max_size=6,
)


@settings(max_examples=300)
@given(
    rules=RULES,
    rows=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5)), min_size=1, max_size=25),
)
def test_properties(rules, rows):
    tags, families = map(list, zip(*rows, strict=True))
    order = ruled(rules, tag=tags, family=families)

    def matching(action):
        wanted = {tag for rule in rules if rule["action"] == action for tag in rule["items"]["tag"]}
        return {row for row, tag in enumerate(tags) if tag in wanted}

    assert sorted(order) == sorted(set(range(len(rows))) - matching("hide"))
    assert ruled(rules[:2], own=rules[2:], tag=tags, family=families) == order
    unpinned = [row for row in order if row not in matching("pin")]
    is_buried = [row in matching("bury") for row in unpinned]
    assert is_buried == sorted(is_buried)
    pins = [rule for rule in rules if rule["action"] == "pin"]
    if pins and (own := [row for row in order if tags[row] in pins[0]["items"]["tag"]]):
        assert order[min(pins[0]["position"], len(order)) - 1] in own
    caps = [rule for rule in rules if rule["action"] == "cap"]
    if len(caps) == 1 and not pins:
        free = [row for row in order if row not in matching("bury")]
        room = sum(min(n, caps[0]["most"]) for n in Counter(families[row] for row in free).values())
        top = free[: min(caps[0].get("within", 99), room)]
        assert max(Counter(families[row] for row in top).values(), default=0) <= caps[0]["most"]
