import pytest

from clickrank import ClickrankError
from clickrank.rules.rule import check_columns, parse_rules

HIDE = {"action": "hide", "items": {"id": "a"}}


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (HIDE | {"action": "hdie"}, "unknown action 'hdie'. Did you mean 'hide'?"),
        (HIDE | {"untill": "2027-01-01"}, "unknown key 'untill'. Did you mean 'until'?"),
        ({"items": {"id": "a"}}, "needs 'action'"),
        ({"action": "hide"}, "needs 'items'"),
        (HIDE | {"action": "pin"}, "needs 'position'"),
        (HIDE | {"action": "pin", "position": 0}, "position"),
        (HIDE | {"action": "boost", "factor": 0}, "factor"),
        (HIDE | {"factor": 2}, "which only a boost takes"),
        ({"action": "cap", "by": "family"}, "needs 'most'"),
        (HIDE | {"items": {"price": {"mn": 1}}}, "Did you mean 'min'."),
        (HIDE | {"items": {"price": {"min": "a"}}}, "numbers as min and max"),
        (HIDE | {"items": {"price": {"min": 2, "max": 1}}}, "min above its max"),
        (HIDE | {"items": {"price": []}}, "a value, a list of values"),
        (HIDE | {"items": {"price": {"not": {"not": 1}}}}, "a single condition in not"),
        (HIDE | {"items": {"price": {"not": {"min": 1, "same": True}}}}, "a single condition"),
        (HIDE | {"items": {"title": {"contains": " - "}}}, "some words for contains"),
        (HIDE | {"items": {"price": {"same": "yes"}}}, "true or false"),
        (HIDE | {"when": {"device": {"same": True}}}, "only items can be"),
        (HIDE | {"until": "31/01/2027"}, "is not like"),
        (HIDE | {"from": "2027-02-01", "until": "2027-01-31"}, "ends before it starts"),
        ("hide", "is not an object"),
    ],
)
def test_a_mistake_is_named(rule, words):
    with pytest.raises(ClickrankError, match="Rule 2") as refusal:
        parse_rules([HIDE, rule])
    assert words.rstrip(".") in str(refusal.value)


def test_a_misspelt_column_is_refused_with_the_nearest():
    def check(**rule):
        return check_columns(parse_rules([HIDE | rule]), ["in_stock"], ["keywords"])

    assert check(items={"In Stock": 0}, when={"keywords": "a"}) == []
    assert "only to queries" in str(check(when={"campaign": "a"})[0])
    with pytest.raises(ClickrankError, match="Did you mean 'in_stock'"):
        check(items={"instock": 0})
    with pytest.raises(ClickrankError, match="Did you mean 'keywords'"):
        check(when={"keyword": "a"})


def test_too_many_are_refused():
    with pytest.raises(ClickrankError, match="at most 1,000"):
        parse_rules([HIDE] * 1_001)
