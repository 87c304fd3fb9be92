import pytest

from clickrank import ClickrankError
from clickrank.config import Columns, load_config
from clickrank.features.chain import Step
from clickrank.features.exportable import EXPORTABLE, Sides, obstacle
from encoders.registry import ENCODERS
from tests.helpers import graded_rows, project

ROLES = Columns(query=["words"], item="item", user="user", label="grade")
KINDS = dict.fromkeys(["words", "item", "user", "brand", "seller"], "category") | {"tags": "list"}
SIDES = Sides.of(ROLES, {"items": ["brand", "seller", "tags", "price"], "users": ["age"]}, KINDS)
EARLIER = [
    Step(encoder="target", columns=["brand"]),
    Step(encoder="target", columns=["tags"]),
    Step(encoder="relative", columns=["price"], name="place"),
    Step(encoder="bins", columns=["price"], name="band"),
]


@pytest.mark.parametrize(
    ("encoder", "columns", "reason"),
    [
        ("target", "band", None),
        ("target", "brand tags", None),
        ("number", "age", None),
        ("woe", "user words brand", None),
        ("bins", "place", "others in its list"),
        ("history", "item", "time of the search"),
        ("number", "engine_score", "'engine_score', which is not in a catalog"),
        ("bm25", "words brand", "combines the request with the item"),
        ("target", "user tags", "combines the request with the item"),
        ("target", "user band", "combines the request with the item"),
        ("target", "user brand seller", "combines the request with the item"),
        ("target", "user seller", "target encoding of 'seller' alone"),
        ("mine:Encoder", "price", "mine:Encoder is not exportable"),
    ],
)
def test_what_stands_in_the_way(encoder, columns, reason):
    step = Step(encoder=encoder, columns=columns.split(), options={"cross": True})
    found = obstacle(step, [*EARLIER, step], SIDES)
    assert reason in found if reason else found is None


def test_exportable_encoders_need_neither_the_list_nor_the_time():
    assert all(ENCODERS[name].row_wise for name in EXPORTABLE)


def test_a_misspelt_plan_lists_the_choices(tmp_path):
    with pytest.raises(ClickrankError, match='default_features: must be true, false or "export'):
        load_config(project(tmp_path, graded_rows(1), default_features="solr"))
