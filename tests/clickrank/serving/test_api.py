import subprocess

import httpx
import numpy as np
import pytest

from clickrank import Ranker
from clickrank.model.registry import Registry
from tests.helpers import edit, eventually, free_port, start
from tests.nights import Nights


@pytest.fixture(scope="module")
def nights(tmp_path_factory, train):
    nights = Nights(tmp_path_factory.mktemp("api"))
    train(edit(nights.config, gate={"enabled": False}))
    return nights


@pytest.fixture(scope="module")
def api(nights):
    port = free_port()
    arguments = ["api", "--model", "shop", "--workdir", nights.workdir, "--port", port]
    with (
        start("-m", "flows.cli", *arguments, stderr=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        try:
            eventually(lambda: client.get("/health").is_success)
            yield client
        finally:
            server.terminate()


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
        ({"items": []}, 422, "at least 1"),
        ({"items": ["a"] * 1_001}, 422, "at most 1000"),
        ({"items": [{"id": "a", "price": {"net": 1}}]}, 422, "'price'"),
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
    Registry(nights.workdir, "shop").roll_back()
    assert eventually(lambda: served_by("shop@v1"))
