"""Retrieval's quick look at the catalog agrees with the rules themselves."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.changes import PastChanges
from clickrank.ranking.query import Candidates, Query
from clickrank.ranking.request import visible
from clickrank.ranking.shelf import not_hidden
from clickrank.rules.effects import Occasion, RuleSet
from clickrank.rules.rule import parse_rules

COLUMNS = {
    "sku": ["a", "b", "c", "d"],
    "price": [1.0, 2.5, None, 7.0],
    "title": ["Red hat", "Große Tasse", None, "tired 7"],
    "tags": [["red", "7"], [], None, ["hat"]],
}
CHANGES = PastChanges([])
CHANGES.recover([("a", "price", 7, 1.0), ("new", "title", "red", 1.0), ("d", "tags", None, 1.0)])
CATALOG = Catalog(pa.table(COLUMNS)).following(CHANGES)
ITEMS = Candidates.of([*COLUMNS["sku"], "new", "unknown"])
VALUES = st.lists(st.sampled_from(["red", "hat", "RED HAT", 7, 2.5, None, "a"]), min_size=1)
TESTS = st.one_of(
    VALUES,
    st.fixed_dictionaries({"min": st.integers(0, 8)}),
    st.fixed_dictionaries({"contains": st.sampled_from(["red", "grosse", "7", "red hat"])}),
)
CONDITIONS = st.fixed_dictionaries(
    {},
    optional={"sku": VALUES | st.fixed_dictionaries({"not": VALUES})}
    | dict.fromkeys(
        ["price", "title", "tags", "absent"], TESTS | st.builds(lambda t: {"not": t}, TESTS)
    ),
).filter(bool)


@given(st.lists(CONDITIONS, max_size=3))
def test_the_same_items_are_hidden(conditions):
    rules = RuleSet(parse_rules([{"action": "hide", "items": own} for own in conditions]), "sku")
    is_left = not_hidden(CATALOG, rules.hiding(Occasion({}, 0)), 0, ITEMS.keys)
    left = [id for id, is_own in zip(ITEMS.ids, is_left, strict=True) if is_own]
    assert left == visible(Query({}), ITEMS, CATALOG, rules).ids
