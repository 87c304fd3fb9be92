"""The routes that steer."""

import pytest

from clickrank.experiments.design import running_experiment
from clickrank.model.history import read_history
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ITEMS, QUERY, ids

HIDE = {"action": "hide", "items": {"id": ITEMS[0]}}


@pytest.fixture
def api(stocked, tmp_path):
    with in_process(stocked.workdir, log=str(tmp_path / "log")) as client:
        yield client


def test_a_promotion_and_a_rollback_hold_only_for_the_version_that_was_seen(api, stocked):
    assert (
        api.post("/models/shop/promote", json={"version": "v2", "current": "v9"}).status_code == 409
    )
    for _ in range(2):  # the second is a retry
        promoted = posted(api, "/models/shop/promote", version="v2", current="v1", note="why")
        assert promoted["current"] == "shop@v2"
    assert read_history(stocked.folder)[-1].note == "why"
    assert posted(api, "/models/shop/rollback", current="v2")["current"] == "shop@v1"
    assert api.post("/models/shop/rollback", json={"current": "v2"}).status_code == 409
    assert "no earlier" in api.post("/models/shop/rollback").text
    assert "has no version v7" in api.post("/models/shop/promote", json={"version": "v7"}).text
    assert stocked.current().label == "v1"


def test_an_experiment_is_stopped_only_by_its_own_id(api, stocked):
    first = posted(api, "/experiments", arms=["engine", "v1"], split=0.5, metric="revenue")
    holdback = posted(api, "/experiments", holdback=0.1)
    assert (holdback["arms"], holdback["split"]) == (["engine", "current"], 0.9)
    assert api.post("/experiments", json={"arms": ["v1", "v2"]}).status_code == 409
    assert api.delete(f"/experiments/{first['id']}").json()["stopped"]
    second = posted(api, "/experiments", arms=["v1", "v2"])
    assert api.delete(f"/experiments/{first['id']}").status_code == 409
    assert running_experiment(stocked).id == second["id"]
    assert running_experiment(stocked, holdback=True).id == holdback["id"]
    assert api.post("/experiments", json={}).status_code == 422


def test_a_dry_run_checks_the_rules_and_saves_nothing(api):
    checked = api.put("/rules?dry_run=true", json=[HIDE]).json()
    assert (checked["saved"], checked["revision"], checked["rules"]) == (False, 0, [HIDE])
    unknown = [{"action": "hide", "items": {"colour": "red"}}]
    assert "colour" in api.put("/rules?dry_run=true", json=unknown).json()["warnings"][0]
    assert api.put("/rules?dry_run=true", json=[{"action": "lift"}]).status_code == 422
    assert api.put("/rules?dry_run=true", json={"rules": [], "revision": 3}).status_code == 409
    assert api.get("/rules").json()["revision"] == 0
    assert ITEMS[0] in ids(posted(api, "/rank", query=QUERY, items=ITEMS))


def test_a_retried_save_of_the_rules_is_one_revision(api):
    saves = [api.put("/rules", json={"rules": [HIDE], "revision": 0}) for _ in range(2)]
    assert [reply.json()["revision"] for reply in saves] == [1, 1]


STEERING = [
    ("PUT", "/rules", [HIDE]),
    ("POST", "/models/shop/promote", {"version": "v2"}),
    ("POST", "/models/shop/rollback", {}),
    ("POST", "/experiments", {"arms": ["v1", "v2"]}),
    ("DELETE", "/experiments/holdback", None),
]
CHANGING = [
    ("POST", "/items", {"items": [{"id": ITEMS[0], "price": 1}]}),
    ("DELETE", f"/items/{ITEMS[0]}", None),
    ("DELETE", "/users/u7", None),
]


def test_an_unknown_parameter_changes_nothing(api, stocked):
    before = read_history(stocked.folder)
    for method, path, body in [*STEERING, *CHANGING]:
        reply = api.request(method, f"{path}?dryrun=true", json=body)
        assert reply.status_code == 422 and "'dryrun'" in reply.text, path
    assert read_history(stocked.folder) == before
    assert ITEMS[0] in ids(posted(api, "/rank", query=QUERY, items=ITEMS))


def test_steering_needs_the_admin_token(stocked, monkeypatch):
    monkeypatch.setenv("CLICKRANK_TOKEN", "backend")
    monkeypatch.setenv("CLICKRANK_ADMIN_TOKEN", "admin")
    with in_process(stocked.workdir) as api:
        for method, path, body in STEERING:
            reply = api.request(
                method, path, json=body, headers={"Authorization": "Bearer backend"}
            )
            assert reply.status_code == 403, path
