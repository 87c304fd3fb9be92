import json
import shutil

import numpy as np
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import positive_data_acceptance

from clickrank import Ranker
from clickrank.model.registry import Registry
from tests.clickrank.service.servers import serving
from tests.helpers import edit, eventually, promote, roll_back
from tests.nights import Nights


@pytest.fixture(scope="module")
def nights(tmp_path_factory, train):
    nights = Nights(tmp_path_factory.mktemp("api"))
    train(edit(nights.config, gate={"enabled": False}))
    return nights


@pytest.fixture(scope="module")
def api(nights):
    with serving("--model", "shop", "--workdir", nights.workdir) as client:
        yield client


@pytest.fixture
def body(nights):
    rows = nights.candidates()
    return {
        "query": rows.drop(columns="product_id").iloc[0].to_dict(),
        "items": rows["product_id"].tolist(),
    }


def test_the_order_is_the_rankers(api, nights, body):
    expected = Ranker.load("shop", workdir=nights.workdir).rank(nights.candidates())
    items = api.post("/rank", json=body).json()["items"]
    assert [item["id"] for item in items] == expected["product_id"].tolist()
    np.testing.assert_array_equal([item["score"] for item in items], expected["score"])
    assert "/rank" in api.get("/openapi.json").json()["paths"]
    assert set(api.get("/health").json()["needs"]) == set(body["query"])


def test_given_columns_override_the_catalog_and_unknown_items_are_named(api, body):
    items = ["00001", {"id": "00001", "price": 900, "rating": 1}, "new"]
    answer = api.post("/rank", json=body | {"items": items}).json()
    assert len({item["score"] for item in answer["items"] if item["id"] == "00001"}) == 2
    assert answer["unknown"] == ["new"]


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"query": {}}, 422, "'keywords'"),
        ({"query": {"keyword": "a"}}, 422, "Did you mean 'keywords'?"),
        ({"add": 101}, 422, "less than or equal to 100"),
        ({"items": ["a"] * 1_001}, 422, "at most 1000"),
        ({"items": [{"id": "a", "price": {"net": 1}}]}, 422, "'price'"),
        ({"items": [{"id": "a", "tags": '["\\ud800"]'}]}, 422, "'tags' cannot be read"),
        ({"items": ["a" * 3_000_000]}, 413, "bytes"),
    ],
)
def test_bad_requests_are_explained(api, body, change, status, message):
    response = api.post("/rank", json=body | change)
    assert response.status_code == status
    assert message in response.json()["detail"]


def test_a_promotion_switches_the_model_without_a_failed_request(api, nights, body, train):
    def served_by(model):
        answers = [api.post("/rank", json=body).raise_for_status() for _ in range(40)]
        return answers[-1].json()["model"] == model

    nights.next()
    train(nights.config)
    assert eventually(lambda: served_by("shop@v2"))
    roll_back(Registry(nights.workdir, "shop"))
    assert eventually(lambda: served_by("shop@v1"))


def test_unreadable_values_and_unknown_fields_are_named(api, body):
    body["query"] |= {"devise": "phone", "position": 1, "search_id": "s"}
    items = [{"id": "00001", "price": "abc"}, {"id": "00002", "ratng": 4, "Price": 3}]
    assert api.post("/rank", json=body | {"items": items}).json()["warnings"] == [
        "The unknown field 'devise' is ignored. Did you mean 'device'?",
        "The unknown field 'ratng' is ignored. Did you mean 'rating'?",
        "1 unreadable value in 'price' taken as missing, such as 'abc'.",
    ]


def test_ids_that_lost_their_zeros_are_named(api, body):
    assert api.post("/rank", json=body).json()["warnings"] == []
    [warning] = api.post("/rank", json=body | {"items": [69, 70]}).json()["warnings"]
    assert "it knows '00069', but not '69'" in warning


def test_an_items_value_comes_before_the_querys(api, nights, body):
    body["query"]["price"] = 20
    body["items"][2] = {"id": body["items"][2], "Keywords": "tents", "price": 900}
    body["items"] += body["items"][:2]
    rows = nights.candidates().assign(price=20)
    rows.loc[2, ["keywords", "price"]] = "tents", 900
    answer = api.post("/rank", json=body).json()
    scores = Ranker.load(answer["model"], workdir=nights.workdir).score(rows.assign(search_id="s"))
    assert len(answer["items"]) == 10
    assert {(i["id"], i["score"]) for i in answer["items"]} == {
        *zip(rows.product_id, scores, strict=True)
    }


def test_a_chunked_body_is_read_up_to_the_same_limit(api, body):
    def chunked(padding):
        chunks = iter([json.dumps(body).encode(), *[b" " * 100_000] * padding])
        return api.post("/rank", content=chunks, headers={"content-type": "application/json"})

    assert chunked(19).request.headers["transfer-encoding"] == "chunked"
    assert len(chunked(19).json()["items"]) == 8
    assert chunked(20).status_code == 413
    assert chunked(20).json() == {"detail": "The body is over 2,000,000 bytes."}


@pytest.mark.parametrize(
    ("name", "value", "limit"),
    [("keywords", "a" * 10_000, "10,000 characters"), ("tags", ["a"] * 1_000, "1,000 members")],
    ids=["text", "list"],
)
def test_query_values_have_a_limit(api, body, name, value, limit):
    body["query"][name] = value
    assert api.post("/rank", json=body).is_success
    body["query"][name] = value + value[:1]
    response = api.post("/rank", json=body)
    assert response.status_code == 422
    assert response.json()["detail"] == f"The query's '{name}' has over {limit}."


def test_strict_refuses_mistakes_and_health_follows_a_recreated_workdir(
    nights, result, body, tmp_path
):
    shutil.copytree(nights.workdir / "models" / "shop" / "v1", tmp_path / "models" / "shop" / "v1")
    registry = Registry(tmp_path, "shop")
    promote(registry, "v1")
    with serving("--model", "shop", "--workdir", tmp_path, "--strict") as api:
        for item, name in [({"price": "abc"}, "'abc'"), ({"prise": 1}, "'price'")]:
            response = api.post("/rank", json=body | {"items": [{"id": "00001"} | item]})
            assert response.status_code == 422
            assert name in response.json()["detail"]
        assert api.post("/rank", json=body | {"items": ["new"]}).json()["warnings"]
        before = api.post("/rank", json=body).json()
        shutil.rmtree(tmp_path / "models")
        assert eventually(lambda: api.get("/health").json()["status"] == "stale")
        assert api.post("/rank", json=body).json()["items"] == before["items"]
        shutil.copytree(result["model"], registry.folder / "v1")
        promote(registry, "v1")
        assert eventually(lambda: api.get("/health").json()["status"] == "ok")
        after = api.post("/rank", json=body).json()
    assert after["model"] == before["model"]
    expected = Ranker.load(result["model"]).rank(nights.candidates())["score"].tolist()
    assert [item["score"] for item in after["items"]] == expected


def test_a_catalog_row_of_the_future_is_not_served(dated):
    items = [{"id": "i0"}, {"id": "i0", "appeal": 0}, {"id": "i0", "appeal": 39}]
    with serving("--model", dated) as api:
        answer = api.post("/rank", json={"items": items}).json()
    future, *present = (item["score"] for item in answer["items"])
    assert future > present[0] == present[1]


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # schemathesis does
def test_generated_requests_get_answers_that_the_schema_describes(api, body):
    schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    url, modes = str(api.base_url), schemathesis.GenerationMode
    scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=5)
    scalars |= st.floats(allow_nan=False, allow_infinity=False)
    values = st.recursive(
        scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4
    )
    fields = st.dictionaries(st.sampled_from(["price", "tags", "keywords", "brand", "x"]), values)

    # Random requests lack the model's columns, so these are added to reach the scoring.
    def with_columns(query, own):
        items = [{"id": "00001"} | own, "00002"]
        content = {"query": body["query"] | query, "items": items}
        return schema["/rank"]["POST"].Case(body=content, media_type="application/json")

    routes = [schema[route]["POST"] for route in ("/rank", "/events")]
    generated = [route.as_strategy(generation_mode=mode) for route in routes for mode in modes]

    @settings(max_examples=60)
    @given(st.one_of(*generated, st.builds(with_columns, fields, fields)))
    def check(case):
        # The schema does not say which columns a model needs.
        case.call_and_validate(base_url=url, excluded_checks=[positive_data_acceptance])

    check()
    schema["/health"]["GET"].Case().call_and_validate(base_url=url)
