"""Replaying a real service's log, from the command and in the console."""

import json
import shutil
import time
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from clickrank.config import Labels
from clickrank.model.bundle import Bundle
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import roll_up
from clickrank.replay.estimate import estimate_on_log
from clickrank.replay.lists import PastVersion, Request
from clickrank.replay.sample import first_pages, read_searches
from clickrank.rules.rule import parse_rules
from clickrank.simulation.shop import CLICK_CHANCE
from clickrank.traffic.log import log_files, read_log
from clickrank.traffic.records import Answer, Reported
from flows.cli.main import main
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted, serving
from tests.helpers import TESTER, edit, pipeline, run_gate

SEARCHES = 400
PAGE = 4
MARKUP = "<b id=planted>bags\x1b[2J"
BURY = {"action": "bury", "items": {"rating": {"min": 4.0}}}
SOLD_OUT = {"action": "hide", "items": {"in_stock": 0}}


def shop_around(service, count=SEARCHES):
    """Returns the requests. Some sort by price, and some bring a rule of their own."""
    random = np.random.default_rng(0)
    bodies = []
    for number, (_, rows) in enumerate(shops.SHOP.searches(count, 5).groupby("search_id")):
        query = rows.iloc[0][["keywords", "device", "user_id"]].to_dict()
        relevance = dict(zip(rows["product_id"], rows["relevance"], strict=True))
        body = {"query": query, "items": list(relevance), "limit": PAGE}
        body["keep_order"] = number % 10 == 0
        body["rules"] = [{"action": "hide", "items": {"id": body["items"][0]}}] * (number % 7 == 0)
        answer = service.answer(body)
        click = {"event": "click", "search_id": answer["search_id"]}
        shown = enumerate(shops.ids(answer), 1)
        clicked = [
            id for place, id in shown if random.random() < CLICK_CHANCE[relevance[id]] / place
        ]
        service.events.take([[click | {"product_id": id} for id in clicked]])
        bodies.append(body)
    return bodies


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    registry = shops.registry_in(folder, tmp_path_factory.mktemp)
    registry.log = folder / "traffic"
    with in_process(registry.workdir, log=str(registry.log)) as api:
        registry.bodies = shop_around(api.service)
    return registry


@pytest.fixture
def api(tmp_path, tmp_path_factory):
    registry = shops.registry_in(tmp_path, tmp_path_factory.mktemp)
    with in_process(registry.workdir, log=str(tmp_path / "traffic")) as api:
        api.registry, api.log = registry, tmp_path / "traffic"
        yield api


def replay(registry, log, rules=None, version="v1"):
    return estimate_on_log(registry.version(version).path, str(log), rules and parse_rules(rules))


def rank(api, **body):
    return posted(api, "/rank", **{"query": shops.QUERY, "items": shops.ITEMS} | body)


def test_the_version_that_made_the_log_changes_nothing(shop):
    found = replay(shop, shop.log)
    assert (found.searches, found.changed, found.clicks) == (SEARCHES, 0, (0, 0, 0))
    assert found.baseline == "the pages as they were shown"


def test_as_many_searches_change_as_in_the_service(shop, tmp_path, capsys):
    with in_process(shop.workdir) as api:
        changed = 0
        for body in shop.bodies:
            body = body | {"record": False}
            before = api.service.answer(body)
            after = api.service.answer(body | {"rules": [BURY, *body["rules"]]})
            changed += shops.ids(before) != shops.ids(after)
    draft = tmp_path / "draft.json"
    draft.write_text(json.dumps({"revision": 0, "rules": [BURY | {"from": "2199-01-01"}]}))
    flags = ["--workdir", shop.workdir, "--log", shop.log, "--rules", draft, "--json"]
    assert main(["evaluate", "--model", "shop@v2", *map(str, flags)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["changed"] == changed > 100
    assert found["baseline"] == "shop@v1 with the stored rules"
    assert found["clicks"]["low"] < found["clicks"]["change"] < 0 < found["unshown"]
    assert (found["revenue"], len(found["examples"])) == (None, 3)


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "Name a holdout"),
        (["--log", "{log}", "--input", "a.csv"], "none of --input"),
        (["--input", "a.csv", "--rules", "{draft}"], "--rules needs"),
        (["--log", "{draft}"], "has no log"),
        (["--log", "{log}", "--rules", "{draft}"], "no column 'ratng'"),
    ],
)
def test_mistakes_are_named(shop, tmp_path, capsys, flags, error):
    draft = tmp_path / "draft.json"
    draft.write_text('[{"action": "hide", "items": {"ratng": 1}}]')
    flags = [flag.format(log=shop.log, draft=draft) for flag in flags]
    assert main(["evaluate", "--model", "shop", "--workdir", str(shop.workdir), *flags]) == 1
    assert error in capsys.readouterr().err


def test_an_item_is_as_it_was_at_its_search(api):
    first = shops.ids(rank(api))[0]
    posted(api, "/items", items=[{"id": first, "in_stock": 0}])
    rank(api, query=shops.QUERY | {"keywords": MARKUP})
    posted(api, "/items", items=[{"id": first, "in_stock": 1}])
    rank(api)
    found = replay(api.registry, api.log, [SOLD_OUT])
    assert (found.searches, found.changed, found.clicks) == (3, 1, None)
    assert "planted" in found.as_text()
    assert "\x1b" not in found.as_text()


def test_what_a_stored_rule_hid_comes_back_without_it(api):
    order = shops.ids(rank(api, record=False))
    api.service.model.save_rules([{"action": "hide", "items": {"id": order[0]}}], None, TESTER)
    rank(api)
    (example,) = replay(api.registry, api.log, []).examples
    assert (example.before, example.after) == (order[1:6], order[:5])


def test_every_search_that_is_left_out_is_counted(api):
    rank(api)
    rank(api, rules=[{"action": "hide", "items": {"id": shops.ITEMS}}])
    for items in (shops.ITEMS[:5], shops.ITEMS[5:]):
        rank(api, query=shops.QUERY | {"search_id": "twice"}, items=items)
    now = datetime.now(UTC).isoformat()
    page = {"time": now, "model": None, "query": {}, "items": ["00001"], "engine_ranks": [1]}
    api.service.record(Answer(search_id="old", format_version=1, later=5, **page))
    api.service.record(Answer(search_id="similar", is_recommendation=True, **page))
    api.service.record(Answer(search_id="elsewhere", for_model="news", **page))
    found = replay(api.registry, api.log)
    assert found.searches == 1
    assert +found.left_out == {"no_list": 2, "id_reused": 2, "recommendation": 1}


def test_a_sale_counts_once_and_for_the_latest_search_with_a_click_on_it(api):
    item = shops.ITEMS[0]
    ids = []
    for has_click in (True, True, False):
        ids.append(rank(api)["search_id"])
        if has_click:
            posted(api, "/events", search_id=ids[-1], item_id=item, event="click")
    posted(api, "/events", search_id=ids[0], item_id=item, event="add_to_cart", revenue=99)
    for user, order in [("u7", 1), ("u7", 1), ("stranger", 2)]:
        posted(api, "/events", user_id=user, item_id=item, event="sale", revenue=30, order_id=order)
    roll_up(api.registry, [api.log])
    days = Days(api.registry)
    latest = first_pages(days, 10, 0, Counter())
    searches = read_searches(days, latest, latest, Labels())
    assert [search.revenue for search in searches] == [{item: 0}, {item: 30}, {}]


def test_a_refit_is_stood_in_for_until_there_are_newer_searches(tmp_path):
    config = edit(shops.write(tmp_path), data={"interactions": "traffic"})
    edit(config, train={"refit": True})
    log = tmp_path / "traffic"
    registry = Registry(tmp_path / "work", "shop")
    with in_process(registry.workdir, log=str(log)) as api:
        shop_around(api.service, 200)
    with pipeline(config) as stages:
        run_gate(stages)
        n_test = stages.split().queries["test"].all
    found = replay(registry, log)
    assert (found.held_out, found.searches) == (True, n_test)
    assert found.left_out["trained_on"] == 200 - n_test

    later = datetime.fromtimestamp(time.time() + 60, UTC).isoformat()
    with in_process(registry.workdir, log=str(log)) as api:
        for _ in range(n_test):
            api.service.answer({"query": shops.QUERY, "items": shops.ITEMS}, later)
    found = replay(registry, log)
    assert (found.held_out, found.searches, found.changed) == (False, n_test, 0)


def test_a_search_sees_the_activity_that_it_saw_live(tmp_path, tmp_path_factory):
    registry = shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity=True)
    log = tmp_path / "traffic"
    with in_process(registry.workdir, log=str(log)) as api:
        for _ in range(6):
            answer = rank(api)
            posted(
                api,
                "/events",
                search_id=answer["search_id"],
                item_id=shops.ids(answer)[3],
                event="click",
            )
    answers = [record for record in read_log(log) if not isinstance(record, Reported)]
    requests = list(map(Request.of, answers))
    version = PastVersion(Bundle.load(registry.version("v1").path), [], log_files(log))
    scores = version.scores(requests, [request.candidates for request in requests])
    live = [answer.first_scores for answer in answers]
    assert live[0] != live[-1]
    np.testing.assert_allclose(-np.sort(-np.array(scores))[:, :3], live, atol=1e-3)


def test_the_console_promotes_without_an_estimate_too(api):
    assert "no search to replay" in api.get("/console/estimate?version=v2").text
    with in_process(api.registry.workdir) as without_log:
        text = without_log.get("/console/estimate?version=v2").text
        assert "keeps no log" in text
        assert 'value="promote"' in text
        assert without_log.get("/console/estimate?version=v9").status_code == 422


def test_the_console_estimates_a_rule_and_a_promotion(shop, tmp_path, tmp_path_factory, page):
    registry = shops.registry_in(tmp_path, tmp_path_factory.mktemp)
    log = shutil.copytree(shop.log, tmp_path / "traffic")
    with serving("--model", "shop", "--workdir", registry.workdir, "--log", log) as api:
        id = rank(api, query=shops.QUERY | {"keywords": MARKUP})["search_id"]
        page.goto(
            f"{api.base_url}/console/try?" + urlencode({"search": id, "rule": json.dumps(BURY)})
        )
        expect(page.locator("#estimate .big")).to_contain_text("% clicks")
        expect(page.locator("#estimate")).to_contain_text("shop@v1 with the draft rules")
        page.goto(f"{api.base_url}/console/estimate?version=v2")
        expect(page.locator("#estimate")).to_contain_text(f"0 of the {SEARCHES + 1} replayed")
        page.get_by_label("Your name").fill("Kim")
        with page.expect_navigation():
            page.get_by_role("button", name="Promote").click()
    assert registry.current().number == 2
