"""Each screen's jobs, in Chromium, against a service with both tokens."""

import re

import pytest
from playwright.sync_api import expect

from clickrank.experiments.design import all_experiments, running_experiment
from clickrank.traffic.log import read_log
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted, serving
from tests.helpers import eventually

MARKUP = "<img src=x><b id=planted>{{ 7 * 7 }}</b>"
ADMIN = {"Authorization": "Bearer admin"}
SCREENS = ["Overview", "Try", "Searches", "Rules", "Experiments", "Models"]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    registry = shops.registry_in(folder, tmp_path_factory.mktemp)
    flags = "--model", "shop", "--workdir", registry.workdir, "--log", folder / "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLICKRANK_TOKEN", "backend")
        patch.setenv("CLICKRANK_ADMIN_TOKEN", "admin")
        with serving(*flags) as api:
            patch.undo()
            api.headers["Authorization"] = "Bearer backend"
            api.registry, api.log = registry, folder / "log"
            posted(api, "/items", items=[{"id": shops.ITEMS[0], "title": MARKUP}])
            rank(api, keywords=MARKUP, user_id=MARKUP)
            api.first = rank(api, user_id="buyer")
            sale = {"item_id": shops.ids(api.first)[2], "event": "sale", "revenue": 1234}
            posted(api, "/events", search_id=api.first["search_id"], **sale)
            yield api


def rank(api, **query):
    return posted(api, "/rank", query=shops.QUERY | query, items=shops.ITEMS)


def order(api):
    return shops.ids(posted(api, "/rank", query=shops.QUERY, items=shops.ITEMS, record=False))


@pytest.fixture
def console(api, page):
    """Logged in by keyboard."""
    page.context.clear_cookies()
    page.goto(f"{api.base_url}/console/searches")
    page.get_by_label("Token").fill("admin")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile(r"/console/searches"))
    return page


def go(page, screen):
    page.get_by_role("navigation", name="Screens").get_by_role("link", name=screen).click()
    expect(page.locator("h1")).to_contain_text(screen)


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def listed(page, side):
    return page.locator(f"#{side} .what small").all_inner_texts()


def test_the_overview_sums_the_traffic(api, console):
    go(console, "Overview")
    count = sum(record.type == "answer" for record in read_log(api.log))
    searches, click_rate, _, revenue, _ = console.locator(".figure .big").all_inner_texts()
    assert (searches, click_rate, revenue) == (str(count), f"{1 / count:.1%}", "1,234")
    assert console.get_by_role("img").count() == 5


def test_a_search_is_found_and_shows_what_was_bought_and_why(api, console):
    assert "img src" in console.locator("#unclicked").inner_text()
    console.get_by_label("Find").fill("buyer")
    press(console, "Find")
    console.get_by_role("link", name="cheap bags").click()
    expect(console.locator(".what small")).to_have_text(shops.ids(api.first))
    expect(console.locator(".chosen")).to_contain_text(re.compile(r"^\s*3.*sale", re.S))
    assert console.locator(".why li").count() >= len(shops.ITEMS)


def test_a_trial_compares_and_leaves_no_trace_and_can_pin_and_hide(api, console):
    logged = [path.read_bytes() for path in api.log.rglob("*.jsonl")]
    go(console, "Try")
    for name, value in shops.QUERY.items():
        console.get_by_label(name).fill(value)
    press(console, "Compare")
    before = order(api)
    assert (listed(console, "left"), listed(console, "right")) == (shops.ITEMS, before)
    assert logged == [path.read_bytes() for path in api.log.rglob("*.jsonl")]

    pinned, hidden = [id for id in before if id != shops.ITEMS[0]][-2:]
    press(console, f"Pin Thing {int(pinned)}")
    press(console, f"Hide Thing {int(hidden)}")
    expected = [pinned, *(id for id in before if id not in (pinned, hidden))]
    assert listed(console, "right") == order(api) == expected
    assert hidden in shops.ids(rank(api, keywords="new bags"))

    rank(api, user_id="another")
    go(console, "Rules")
    assert re.findall(r"(\d+)\s+[\d.]+% of", console.locator("#stored").inner_text()) == ["1", "1"]
    for _ in range(2):
        with console.expect_navigation():
            console.get_by_role("button", name="Delete").first.click()
    assert order(api) == before


def test_a_rule_is_written_previewed_saved_and_undone(api, console):
    before = order(api)
    go(console, "Rules")
    console.get_by_label("Action").select_option("boost")
    console.get_by_label("Factor").fill("-1")
    console.get_by_label("Item values").fill(before[0])
    console.get_by_label("Query values").fill("cheap bags")
    press(console, "Save")
    expect(console.get_by_role("alert")).to_contain_text("factor")
    console.get_by_label("Action").select_option("bury")
    press(console, "Preview")
    assert listed(console, "right")[-1] == before[0]
    assert order(api) == before
    press(console, "Save the rule")
    assert order(api) == [*before[1:], before[0]]
    press(console, "Undo")
    assert order(api) == before


def write_rule(page, action, values, column="id"):
    go(page, "Rules")
    page.get_by_label("Action").select_option(action)
    page.get_by_label("Item column").fill(column)
    page.get_by_label("Item values").fill(values)


@pytest.fixture
def no_rules_left(api):
    yield
    api.put("/rules", json=[], headers=ADMIN).raise_for_status()


def test_a_rule_is_edited_and_any_revision_comes_back(api, console, no_rules_left):
    def hidden():
        return set(before) - set(order(api))

    before = order(api)
    write_rule(console, "hide", before[0])
    with console.expect_navigation():
        console.get_by_role("button", name="Save", exact=True).dblclick()
    first = api.get("/rules", headers=ADMIN).json()
    assert len(first["rules"]) == 1
    rank(api)
    go(console, "Rules")
    assert console.locator(".fired").inner_text().split()[0] == "1"

    console.get_by_role("link", name="Edit").click()
    console.get_by_label("Item values").fill(before[1])
    press(console, "Save")
    assert hidden() == {before[1]}
    assert console.locator(".fired").inner_text().split()[0] == "0"
    press(console, "Undo")
    assert hidden() == {before[0]}
    press(console, "Undo")
    assert order(api) == before
    press(console, f"Go back to revision {first['revision'] + 1}")
    assert hidden() == {before[1]}


def test_a_rule_may_come_before_its_field_and_says_that_it_matches_nothing(
    api, console, no_rules_left
):
    before = order(api)
    write_rule(console, "hide", "yes", column="recalled")
    press(console, "Preview")
    expect(console.locator("#unchanged")).to_contain_text("no item")
    press(console, "Save the rule")
    expect(console.locator("#stored")).to_contain_text("matches no item")
    posted(api, "/items", items=[{"id": before[3], "recalled": "yes"}])
    assert before[3] not in order(api)
    console.reload()
    expect(console.locator("#stored")).to_contain_text("For 1 of")


def test_a_busy_visitors_searches_have_pages_and_keep_their_spelling(api, console):
    typed = [f"Bags No. {number} " + "with a Long Strap " * 8 for number in range(30)]
    for words in typed:
        rank(api, user_id="busy", keywords=words)
    console.get_by_label("Find").fill("busy")
    press(console, "Find")
    queries = console.locator("#found td:first-child")
    expect(queries).to_have_text(typed[:4:-1])
    console.get_by_role("link", name="Older").click()
    expect(queries).to_have_text(typed[4::-1])
    console.get_by_label("On or before").fill("2020-01-01")
    press(console, "Find")
    expect(queries).to_have_count(0)


def test_a_trial_says_whose_candidates_it_has_and_takes_no_other_querys(api, console):
    go(console, "Try")
    console.get_by_label("keywords").fill("Cheap  Bags")
    press(console, "Compare")
    expect(console.locator("#origin")).to_contain_text("cheap bags")
    console.get_by_label("keywords").fill("never asked")
    press(console, "Compare")
    expect(console.get_by_role("alert")).to_contain_text("no search for 'never asked'")
    assert not listed(console, "right")


def test_a_copied_cookie_ends_with_the_logout(api, console):
    (cookie,) = console.context.cookies()
    copy = {"Cookie": f"{cookie['name']}={cookie['value']}", "Authorization": ""}
    assert api.get("/console/rules", headers=copy).status_code == 200
    press(console, "Log out")
    assert api.get("/console/rules", headers=copy).status_code == 303


def test_before_a_model_hide_is_for_one_query(page, tmp_path):
    def found(words):
        return shops.ids(posted(api, "/rank", query={"q": words}, items=["a", "b"]))

    with serving("--model", "shop", "--workdir", tmp_path, "--log", tmp_path / "log") as api:
        found("Red shoes")
        page.goto(f"{api.base_url}/console/try")
        page.get_by_label("q", exact=True).fill("red shoes")
        press(page, "Compare")
        press(page, "Hide a")
        assert (found("Red shoes"), found("hats")) == (["b"], ["a", "b"])


def test_an_experiment_is_started_read_and_stopped(api, console):
    go(console, "Experiments")
    press(console, "Start interleaving")
    eventually(lambda: rank(api, user_id="tested")["experiment"])
    console.reload()
    expect(console.locator(".verdict")).to_contain_text("No verdict yet")
    console.get_by_role("link", name="Stop…").click()

    # While that page asks, somebody else replaces the experiment.
    api.delete(f"/experiments/{running_experiment(api.registry).id}", headers=ADMIN)
    other = api.post("/experiments", json={"arms": ["v1", "v2"]}, headers=ADMIN).json()
    press(console, "Stop it")
    assert running_experiment(api.registry).id == other["id"]
    console.get_by_role("link", name="Stop…").click()
    press(console, "Stop it")

    with console.expect_navigation():
        console.get_by_label("Second's share").press("Enter")
    assert running_experiment(api.registry).split == 0.5
    eventually(lambda: rank(api, user_id="tested")["experiment"])
    press(console, "Start a holdback")
    expect(console.locator(".arms").first).to_contain_text("isitors")
    for _ in range(2):
        console.get_by_role("link", name="Stop…").first.click()
        press(console, "Stop it")
    assert [bool(own.stopped) for own in all_experiments(api.registry)] == [True] * 4
    eventually(lambda: not rank(api, user_id="tested")["experiment"])


def test_a_version_is_promoted_and_rolled_back(api, console):
    go(console, "Models")
    press(console, "Promote…")
    assert "What it would have earned" in console.inner_text("main")
    press(console, "Promote")
    eventually(lambda: api.get("/health").json()["model"] == "shop@v2")
    press(console, "Roll back to v1")
    eventually(lambda: api.get("/health").json()["model"] == "shop@v1")


def test_every_screen_fits_a_phone_keeps_text_as_text_and_needs_no_other_site(api, console):
    console.set_viewport_size({"width": 390, "height": 800})
    asked = []
    console.on("request", lambda request: asked.append(request.url))
    id = rank(api, keywords=MARKUP, user_id=MARKUP * 5)["search_id"]
    screens = [f"console/{name.lower()}" for name in SCREENS[1:]]
    with_markup = [f"console/search?id={id}", f"console/try?search={id}"]
    for path in ["", "docs", *screens, *with_markup]:
        assert console.goto(f"{api.base_url}/{path}").ok
        assert console.evaluate("document.documentElement.scrollWidth") <= 390, path
        assert not console.locator("#planted").count()
        assert "<code>" not in console.inner_text("body")
        assert path not in with_markup or MARKUP in console.inner_text("main")
    assert all(url.startswith(str(api.base_url)) for url in asked)
    console.set_viewport_size({"width": 1280, "height": 720})


def test_the_backends_token_cannot_steer(api):
    for token, status in (("backend", 403), ("wrong", 401)):
        assert (
            api.put("/rules", json=[], headers={"Authorization": f"Bearer {token}"}).status_code
            == status
        )
    assert api.post("/console/models", data={"do": "promote", "version": "v2"}).status_code == 303
    assert api.registry.current().number == 1
    assert api.post("/console/login", data={"token": "backend"}).status_code == 401
    assert api.get("/", headers={"Cookie": "clickrank=99999999999.made-up"}).status_code == 303
    reply = api.post("/console/login", data={"token": "admin", "next": "//other.example"})
    assert reply.headers["location"] == "/"
    api.cookies.clear()


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {
            "Host": "other.example",
            "Origin": "http://other.example",
            "Sec-Fetch-Site": "same-origin",
        },
    ],
)
def test_another_site_changes_nothing_on_loopback_without_a_token(stocked, headers):
    with in_process(stocked.workdir) as api:
        form = {"do": "promote", "version": "v2"}
        assert api.post("/console/models", data=form, headers=headers).status_code == 403
        assert api.post("/items", json={"items": []}, headers=headers).status_code == 403
        assert stocked.current().number == 1
        assert api.post("/console/models", data=form).is_success
        assert stocked.current().number == 2


def test_every_screen_opens_before_any_traffic(stocked, tmp_path):
    for workdir, log in ((tmp_path / "no model", str(tmp_path / "log")), (stocked.workdir, None)):
        with in_process(workdir, log=log) as api:
            assert "Here is what to do next" in api.get("/").text
            assert all(api.get(f"/console/{name.lower()}").is_success for name in SCREENS[1:])
            assert api.get("/console/try", params={"items": "a b"}).is_success
            assert api.get("/console/search", params={"id": "x"}).status_code == 404


@pytest.mark.parametrize(
    "rule",
    ["{", "[]", '{"action": 5}', '{"action": "hide", "items": 3}', '{"when": {"a": {"b": 1}}}'],
)
def test_a_damaged_link_gets_a_message(stocked, rule):
    with in_process(stocked.workdir) as api:
        given = {"rule": rule, "items": "00001", "q.keywords": "bags"}
        for reply in (
            api.get("/console/try", params=given),
            api.post("/console/rules", data=given | {"do": "save"}),
        ):
            assert reply.status_code == 422
            assert 'role="alert"' in reply.text
