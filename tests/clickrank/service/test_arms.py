"""What keeps an experiment from hurting the shop, and requests that keep their order."""

import json

import pytest

from clickrank.experiments.design import running_experiment
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ITEMS, QUERY, ids
from tests.helpers import promote

SOLD_OUT = {"action": "hide", "items": {"in_stock": 0}}
PIN = {"action": "pin", "items": {"id": ITEMS[9]}, "position": 1}


@pytest.fixture
def command(stocked, capsys):
    def command(*words, status=0):
        assert main([*map(str, words), "--workdir", str(stocked.workdir)]) == status
        printed = capsys.readouterr()
        return (
            json.loads(printed.out) if "--json" in words else printed.err if status else printed.out
        )

    return command


@pytest.fixture
def api(stocked, tmp_path):
    with in_process(stocked.workdir, log=str(tmp_path / "log")) as api:
        yield api


def by_arm(api, **more):
    api.service.refresh()
    queries = (QUERY | {"user_id": f"visitor {number}"} for number in range(30))
    answers = [posted(api, "/rank", query=query, items=ITEMS, **more) for query in queries]
    return {answer["arms"][0]: ids(answer) for answer in answers}


def test_an_arm_has_its_revision_and_may_hide_more_but_not_less(api, command, tmp_path):
    api.put("/rules", json=[SOLD_OUT])
    posted(api, "/items", items=[{"id": ITEMS[0], "in_stock": 0}])
    draft = tmp_path / "draft.json"
    draft.write_text(json.dumps([PIN, {"action": "hide", "items": {"id": ITEMS[1]}}]))
    assert "revision 2 (a draft)" in command("rules", "draft", "shop", draft)
    assert api.get("/rules").json()["rules"] == [SOLD_OUT]
    command("experiment", "start", "shop", "engine", "engine:rules-2", "--split", 0.5)
    with_draft = [ITEMS[9], *ITEMS[2:9], *ITEMS[10:]]
    assert by_arm(api) == {"engine": ITEMS[1:], "engine:rules-2": with_draft}

    recalled = {"action": "hide", "items": {"id": ITEMS[-1]}}
    api.put("/rules", json=[SOLD_OUT, recalled])
    assert by_arm(api) == {"engine": ITEMS[1:-1], "engine:rules-2": with_draft[:-1]}
    command("rules", "rollback", "shop")
    assert api.get("/rules").json()["rules"] == [SOLD_OUT]


def test_an_arm_without_rules_still_hides(api, command):
    api.put("/rules", json=[PIN, SOLD_OUT])
    posted(api, "/items", items=[{"id": ITEMS[0], "in_stock": 0}])
    command("experiment", "start", "shop", "engine:no-rules", "v1", "--split", 0.5)
    found = by_arm(api)
    assert found["engine:no-rules"] == ITEMS[1:]
    assert found["shop@v1"][0] == ITEMS[9]
    answers = [record for record in read_log(api.service.settings.log) if record.type == "answer"]
    assert all(answer.hidden == {"hide 2": [ITEMS[0]]} for answer in answers)


@pytest.mark.parametrize(
    ("arm", "words"), [("v1:rules-7", "no revision 7"), ("v1:rules", "is not like v3")]
)
def test_an_arm_with_unknown_rules_is_refused(command, arm, words):
    assert words in command("experiment", "start", "shop", "v1", arm, "--split", 0.5, status=1)


@pytest.mark.parametrize("split", [[], ["--split", 0.5]])
def test_a_rollback_ends_the_experiment_that_serves_the_version(api, stocked, command, split):
    promote(stocked, "v2")
    command("experiment", "start", "shop", "v1", "v2", *split)
    by_arm(api)
    assert "has ended, since v2 was rolled back" in command("models", "rollback", "shop")
    api.service.refresh()
    assert [loaded.name for loaded in api.service.model.active.versions] == ["shop@v1"]
    assert command("experiment", "report", "shop", "--json")["reason"] == "v2 was rolled back."
    assert "since v2 was rolled back" in api.get("/console/experiments").text


def test_a_rollback_leaves_an_experiment_that_does_not(stocked, command):
    promote(stocked, "v2")
    command("experiment", "start", "shop", "engine", "current", "--split", 0.5)
    command("models", "rollback", "shop")
    assert running_experiment(stocked)


@pytest.mark.parametrize("split", [[], ["--split", 0.5]])
def test_a_sorted_page_keeps_its_order_and_counts_for_no_arm(stocked, tmp_path, command, split):
    command("experiment", "start", "shop", "engine", "v1", *split)
    with in_process(stocked.workdir, log=str(tmp_path / "log"), explore=1) as api:
        api.put("/rules", json=[PIN, {"action": "hide", "items": {"id": ITEMS[0]}}])
        posted(api, "/rank", query=QUERY, items=ITEMS)
        answer = posted(api, "/rank", query=QUERY, items=ITEMS, keep_order=True)
        assert (ids(answer), answer["model"], answer["arms"]) == (ITEMS[1:], None, [])
        sale = {"event": "sale", "item_id": ITEMS[1], "user_id": "u7", "revenue": 9}
        posted(api, "/events", search_id=answer["search_id"], **sale)
    _, logged, _ = read_log(tmp_path / "log")
    assert (logged.keep_order, logged.items, logged.explored) == (True, ITEMS[1:], False)
    report = command("experiment", "report", "shop", "--json")
    if split:
        assert (sum(report["searches"]), report["metrics"]["revenue"]["means"]) == (1, [0, 0])
    else:
        assert (report["searches"], report["clicks"], report["shared_clicks"]) == (1, [0, 0], 0)


def test_sorting_under_the_same_id_never_brings_back_another_order(api):
    def page(items, **more):
        query = QUERY | {"search_id": "s"}
        return ids(posted(api, "/rank", query=query, items=items, limit=5, **more))

    ranked = page(ITEMS)
    assert page(ITEMS, keep_order=True) == ITEMS[:5] != ranked
    assert page(ITEMS, keep_order=True, offset=5) == ITEMS[5:10]
    assert page(ITEMS[::-1], keep_order=True) == ITEMS[::-1][:5]
    assert page(ITEMS) == ranked


@pytest.mark.parametrize("limit", [None, 3])
def test_the_log_holds_the_whole_request(api, limit):
    items = [{"id": id, "price": 10 + place} for place, id in enumerate(ITEMS)]
    own = [{"action": "hide", "items": {"price": {"max": 11}}}, PIN]
    api.put("/rules", json=[{"action": "hide", "items": {"id": [ITEMS[7], ITEMS[-1]]}}])
    posted(api, "/rank", query=QUERY, items=items, rules=own, limit=limit)
    (logged,) = read_log(api.service.settings.log)
    assert logged.requested() == (ITEMS, {"price": list(range(10, 30))})
    assert logged.ranked().ids == [*ITEMS[2:7], *ITEMS[8:-1]]
    assert logged.own_rules == own


def test_the_history_says_who_did_what(api, stocked, command, tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps([PIN]))
    command("models", "promote", "shop", "v2", "--by", "search team", "--note", "<b>new</b>\x1b[2J")
    command("rules", "apply", "shop", tmp_path / "rules.json", "--note", "a pin")
    api.put("/rules", json={"rules": [], "by": "the feed"})
    command("experiment", "start", "shop", "v1", "v2")
    api.post("/console/models", data={"do": "rollback", "version": "v2", "by": "on call"})
    lines = [
        line.partition("UTC  ")[2] for line in command("models", "history", "shop").split("\n")
    ]
    assert lines[0] == "v1 is current. (the gate)"
    assert lines[1].startswith("v2 is current. (search team, through the command line) Note: <b>")
    assert "\x1b" not in lines[1]
    assert lines[2] == "Revision 1 of the rules is in force, with 1 rule. (rules.json) Note: a pin"
    assert lines[3].endswith("with 0 rules. (the feed, through PUT /rules)")
    assert lines[4].endswith("started: v2 against v1. (the command line)")
    assert lines[5].endswith("ended. v2 was rolled back. (on call, through the console)")
    assert lines[6] == "v2 was rolled back to v1. (on call, through the console)"
    assert "&lt;b&gt;new&lt;/b&gt;" in api.get("/console/models").text


def test_a_damaged_history_stops_no_change(stocked, command):
    (stocked.folder / "history.json").write_text("{")
    assert "damaged" in command("models", "history", "shop", status=1)
    command("models", "promote", "shop", "v2")
    assert "v2 is current" in command("models", "history", "shop")
    assert (stocked.folder / "history.damaged").read_text() == "{"
