"""What a shop's pages ask of a model of its orders: kinds, filters, new items and long memory."""

import shutil

import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.model.registry import Registry
from clickrank.monitoring.rollup import roll_up
from flows.cli.main import main
from tests.clickrank.retrieval import orders, shop
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ids
from tests.helpers import n_signatures, pipeline, run_gate

NOW = {"time": orders.NOW.isoformat()}
OLD = {"customer": "old"} | NOW
ITEMS = orders.CATALOG.set_index("sku")


@pytest.fixture
def workdir(tmp_path, tmp_path_factory):
    shutil.copytree(orders.trained(tmp_path_factory.mktemp)[0] / "models", tmp_path / "work/models")
    return tmp_path / "work"


@pytest.fixture
def api(workdir):
    with in_process(workdir, log=str(workdir / "log")) as client:
        yield client


def asked(api, query=NOW, **body):
    return ids(posted(api, "/recommend", query=NOW | query, **body))


def days_ago(days):
    return (orders.NOW - pd.Timedelta(days=days)).isoformat()


def test_a_product_gets_its_rivals_and_a_cart_what_completes_it(api):
    before = n_signatures()
    similar = asked(api, {"sku": "machine-3-1"}, limit=4)
    assert set(similar) > {f"machine-3-{make}" for make in (0, 2, 3)}
    assert similar[0].startswith("machine")
    assert asked(api, {"sku": ["machine-3-1"]}, kind="similar", limit=4) == similar
    assert asked(api, {"sku": ["machine-3-1"]})[0] == "refill-3-1"
    assert asked(api, {"sku": "machine-3-1"}, kind="together")[0] == "refill-3-1"
    cart = ["machine-3-1", "machine-9-2"]
    assert set(asked(api, {"sku": cart}, limit=2)) == {"refill-3-1", "refill-9-2"}
    assert n_signatures() == before


def test_machines_get_rivals_as_refills_do_though_refills_are_bought_later(api):
    """A machine's refill is more like it in the catalog than its rivals are."""
    for part in ("machine", "refill"):
        skus = ITEMS.index[ITEMS.index.str.startswith(part)]
        found = [set(ITEMS["category"][asked(api, {"sku": sku}, limit=3)]) for sku in skus]
        right = [own == {ITEMS["category"][sku]} for sku, own in zip(skus, found, strict=True)]
        assert sum(right) >= 0.75 * len(skus)


def test_a_purchase_is_remembered_for_years_and_buying_again_is_never_padded(api):
    pin = [{"action": "pin", "items": {"id": "machine-0-0"}, "position": 1}]
    assert asked(api, OLD, kind="again", rules=pin) == ["refill-7-1"]
    assert "refill-7-1" in asked(api, OLD, limit=8)
    assert "refill-7-1" not in asked(api, OLD, exclude="bought", limit=200)
    assert asked(api, {"customer": "nobody"}, kind="again") == []

    line = {"customer": "old", "order": "#new", "time": days_ago(200)}
    sent = [
        line | {"sku": "refill-1-1"},
        line | {"sku": "refill-2-2", "quantity": -1},
        line | {"sku": "refill-3-3", "status": "cancelled"},
        line | {"sku": "refill-4-0", "event": "view", "time": days_ago(1)},
    ]
    expected = {"refill-7-1", "refill-1-1"}
    assert set(asked(api, OLD, kind="again", activity=sent)) == expected
    posted(api, "/events", events=sent)
    assert set(asked(api, OLD, kind="again")) == expected
    passed = [line | {"sku": "refill-5-0", "order": "#later"}]
    assert set(asked(api, OLD, kind="again", activity=passed)) == {*expected, "refill-5-0"}


def test_a_restart_and_a_late_answer_remember_purchases_too(workdir):
    with in_process(workdir, log=str(workdir / "log")) as api:
        posted(api, "/events", customer="old", sku="refill-1-1", time=days_ago(100))
    with in_process(workdir, log=str(workdir / "log"), deadline_ms=1e-6) as api:
        assert set(asked(api, OLD, kind="again")) == {"refill-7-1", "refill-1-1"}
        assert set(asked(api, filter={"category": "refill 2"})) == set(ITEMS.index[88:92])


def test_erasing_covers_the_purchases(api, workdir):
    def remembered():
        ranker = Ranker.load("shop", workdir=workdir)
        return ranker.recommend(pd.DataFrame([OLD]), kind="again")["sku"].tolist()

    assert api.delete("/users/old").is_success
    assert asked(api, OLD, kind="again") == []
    assert remembered() == ["refill-7-1"]
    assert main(["scrub", f"--log={workdir / 'log'}", f"--workdir={workdir}"]) == 0
    assert remembered() == []


@pytest.mark.parametrize(
    ("conditions", "is_wanted"),
    [
        ({"category": "REFILL 12"}, ITEMS["category"] == "refill 12"),
        ({"category": {"same": True}}, ITEMS["category"] == "machine 3"),
        ({"price": {"not": {"same": True}, "max": 15}}, ITEMS["price"] == 10),
        ({"title": {"contains": ["no 11", "NO. 192"]}}, ITEMS.index.str.contains("-1-1|-19-2")),
        ({"title": {"contains": "fill"}}, ITEMS["price"] < 0),
        (
            {"title": {"not": {"contains": "machine"}}, "price": [20]},
            ITEMS.index.str.match("r.*2$"),
        ),
        ({"sku": ["refill-0-0", "refill-19-3"]}, ITEMS.index.isin(["refill-0-0", "refill-19-3"])),
    ],
)
def test_a_filtered_list_has_all_the_items_that_match(api, workdir, conditions, is_wanted):
    wanted = set(ITEMS.index[is_wanted]) - {"machine-3-1"}
    assert set(asked(api, {"sku": "machine-3-1"}, filter=conditions, limit=50)) == wanted
    requests = pd.DataFrame([{"sku": "machine-3-1"} | NOW])
    found = Ranker.load("shop", workdir=workdir).recommend(requests, filter=conditions, limit=50)
    assert set(found["sku"]) == wanted


def test_a_category_without_a_visitor_gets_its_trending_items(api):
    page = {"filter": {"category": "machine 5"}}
    last = asked(api, **page)[-1]
    posted(
        api,
        "/events",
        events=[{"customer": n, "sku": last, "time": days_ago(0.1)} for n in range(9)],
    )
    assert asked(api, **page)[0] == last


def test_a_filter_follows_the_live_catalog_and_works_for_rank(api, workdir):
    posted(
        api,
        "/items",
        items=[{"id": "refill-0-0", "category": "sale"}, {"id": "x", "category": "sale"}],
    )
    assert set(asked(api, filter={"category": "sale"})) == {"refill-0-0", "x"}
    api.delete("/items/x")
    assert asked(api, filter={"category": "sale"}) == ["refill-0-0"]
    answer = posted(
        api, "/rank", query=OLD, items=["refill-0-1", "refill-0-0"], filter={"price": 10}
    )
    assert ids(answer) == ["refill-0-0"]
    roll_up(Registry(workdir, "shop"), [workdir / "log"])
    assert api.get(f"/searches/{answer['search_id']}").json()["hidden"] == {
        "(filter)": ["refill-0-1"]
    }


def test_a_rule_with_same_applies_only_where_items_are_asked_about(api):
    rule = {"action": "hide", "items": {"category": {"not": {"same": True}}}}
    assert api.put("/rules", json=[rule]).is_success
    assert set(ITEMS["category"][asked(api, {"sku": ["refill-3-1"]})]) == {"refill 3"}
    assert len(asked(api, OLD)) == 20


def test_a_new_item_is_recommended_at_once(api, workdir):
    posted(api, "/items", items=[{"id": "fresh", "price": 15}])
    assert "fresh" not in asked(api, {"sku": "machine-3-1"})
    posted(api, "/items", items=[{"id": "fresh", "category": "machine 3"}])
    assert "fresh" in asked(api, {"sku": "machine-3-1"}, limit=6)
    assert set(ITEMS["category"][asked(api, {"sku": "fresh"}, limit=4)]) == {"machine 3"}
    found = Ranker.load("shop", workdir=workdir).recommend(pd.DataFrame({"sku": ["machine-3-1"]}))
    assert "fresh" in found["sku"].tolist()


def test_a_past_recommendation_is_explained_as_its_kind(api, workdir):
    answer = posted(api, "/recommend", query=OLD | {"sku": "machine-3-1"}, kind="together")
    roll_up(Registry(workdir, "shop"), [workdir / "log"])
    assert api.get(f"/searches/{answer['search_id']}").json()["reproduced"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"kind": "similar"}, "needs an item in the query, under 'sku'"),
        ({"kind": "alike"}, "'similar', 'together' or 'again'"),
        ({"filter": {"catgory": "a"}}, "The filter: there is no column 'catgory'. Did you mean"),
        ({"filter": {"price": {"most": 3}}}, "The filter has 'most' for 'price'"),
        ({"filter": {"price": {"same": True}}}, "must name an item under 'sku'"),
    ],
)
def test_mistakes_are_named(api, body, words):
    refusal = api.post("/recommend", json=body)
    assert refusal.status_code == 422
    assert words in refusal.json()["detail"]


def test_a_kind_that_the_log_cannot_teach_is_refused_by_name(tmp_path_factory):
    workdir, _ = shop.trained(tmp_path_factory.mktemp)
    with in_process(workdir) as api:
        refusal = api.post("/recommend", json={"query": {"item": "081"}, "kind": "together"})
    assert refusal.status_code == 422
    assert "orders of several items" in refusal.json()["detail"]
    with pytest.raises(ClickrankError, match="The kinds are"):
        Ranker.load("shop", workdir=workdir).recommend(pd.DataFrame({"item": ["081"]}), kind="x")


def test_a_version_without_a_kind_that_callers_ask_for_is_held_back(api, workdir):
    asked(api, {"sku": "machine-3-1"}, kind="similar")
    config = orders.write(
        workdir.parent, orders.lines(), data={"items": None}, gate={"enabled": False}
    )
    with pipeline(config) as stages:
        assert any("has not learned 'similar'" in w for w in run_gate(stages).decision.warnings)
    api.service.refresh()
    health = api.get("/health").json()
    assert (health["model"], health["status"]) == ("shop@v1", "stale")


def test_the_command_takes_a_kind_and_a_filter(workdir):
    (workdir / "in.csv").write_text("sku\nmachine-3-1\n")
    flags = [f"--input={workdir / 'in.csv'}", f"--output={workdir / 'out.csv'}", "--kind=together"]
    flags += ["--model=shop", f"--workdir={workdir}", '--filter={"price": {"same": true}}']
    assert main(["recommend", *flags]) == 0
    found = pd.read_csv(workdir / "out.csv")["sku"]
    assert (found[0], set(ITEMS["price"][found])) == ("refill-3-1", {15})
