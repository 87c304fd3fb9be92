"""Cases in which the readers of events are apt to disagree, each with its right value."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.analytics import VENDORS, Step, steps
from clickrank import Ranker
from clickrank.events.links import Linker
from clickrank.events.vendors import actions_of
from clickrank.experiments.design import find_experiment, start_experiment
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.readings import result_of
from clickrank.monitoring.rollup import roll_up
from clickrank.traffic.log import LogWriter, read_log
from clickrank.traffic.records import Answer, Reported
from tests.clickrank.io.test_analytics import SHOP
from tests.clickrank.retrieval import shop as views
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted, scores
from tests.clickrank.stores import server  # noqa: F401
from tests.helpers import ROOT, TESTER, edit, pipeline, run_gate

SALE = {"event": "purchase", "item_id": "a", "revenue": 10}


class DayOne:
    """An A/B test before there is a model."""

    def __init__(self, folder):
        self.registry = Registry(folder, "shop")
        self.log = folder / "log"
        self.experiment = start_experiment(self.registry, "engine:no-rules", "engine", TESTER, 0.5)

    def worker(self, **flags):
        return in_process(self.registry.workdir, log=str(self.log), **flags)

    def report(self):
        return result_of(self.experiment, [self.log])[0]

    def revenues(self):
        """The test's, and the monitor's."""
        report = self.report()
        roll_up(self.registry, [self.log])
        days = Days(self.registry).contents.days.values()
        tested = np.dot(report["metrics"]["revenue"]["means"], report["visitors"])
        return tested, sum(day.summary.revenue for day in days)


def arm(api, **query):
    return posted(api, "/rank", query=query, items=["a", "b"])["arms"][0]


def test_without_a_model_only_a_sale_has_revenue_and_an_order_counts_once(tmp_path):
    shop = DayOne(tmp_path)
    with shop.worker() as api:
        arm(api, user_id="u")
        for name in ("view", "begin_checkout", "remove_from_cart", "paid"):
            posted(api, "/events", user_id="u", item_id="a", event=name, revenue=5)
        assert shop.revenues() == (0, 0)
        assert "since they are no sale: 4" in " ".join(shop.report()["notes"])
        for time in ("2030-01-01T10:00:00", "2030-01-01T10:00:09"):
            posted(api, "/events", user_id="u", order_id="o", timestamp=time, **SALE)
        assert shop.revenues() == (10, 10)
        # Kafka's messages are stored together, and each is a call of its own.
        line = SALE | {"user_id": "u", "order_id": "p"}
        assert api.service.events.take([[line, line], [line]]).accepted == 3
        assert shop.revenues() == (30, 30)


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_vendors_order_adds_up_its_lines_and_counts_once(tmp_path, vendor):
    def order(id, second):
        time = pd.Timestamp("2030-01-01", tz="UTC") + pd.Timedelta(seconds=second)
        record = VENDORS[vendor](Step("order", time, "u", 1, "", [], second))[0]
        lines = [{"item_id": "a", "product_id": "a", "id": "a", "price": n} for n in (4, 6)]
        context = "contexts_com_snowplowanalytics_snowplow_ecommerce_{}_1".format
        transaction = {"transaction_id": id}
        fields = {
            "ga4": {"items": lines, "ecommerce": transaction},
            "segment": {"properties": {"products": lines, "order_id": id}},
            "snowplow": {context("product"): lines, context("transaction"): [transaction]},
        }
        return record | fields[vendor]

    orders = [order("o", 1), order("o", 2), order("o", 3), order("p", 4)]
    shop = DayOne(tmp_path)
    with shop.worker() as api:
        arm(api, user_id="u")
        posted(api, "/events", events=orders[:2])
        posted(api, "/events", events=orders[2:])
    assert shop.revenues() == (20, 20)
    exported = Linker().link([own for record in orders for own in actions_of(record, vendor)])
    assert [index for index, rows in exported if rows] == [0, 3]


def test_a_copy_is_known_by_its_search_though_kafka_gives_it_another_time(tmp_path):
    shop = DayOne(tmp_path)
    with shop.worker() as api:
        answer = posted(api, "/rank", query={"user_id": "u"}, items=["a"])
        sale, intake = SALE | {"search_id": answer["search_id"]}, api.service.events
        for second in range(3):
            intake.take([[intake.with_time(sale, f"2030-01-01T10:00:0{second}")]])
    assert shop.revenues() == (10, 10)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_session_that_logs_in_is_one_visitor_in_one_arm(tmp_path, request, store):
    shop = DayOne(tmp_path)
    url = request.getfixturevalue("server").url if store == "redis" else None
    with shop.worker(store=url) as one, shop.worker(store=url) as other:
        arms = [arm(one, session_id=f"s{n}") for n in range(40)]
        for n, first in enumerate(arms):
            ids = {"session_id": f"s{n}", "user_id": f"u{n}"}
            if n % 2:  # the others are first named by their purchase
                assert arm(other, **ids) == first
            posted(one, "/events", **ids, **SALE)
            assert arm(other, session_id=f"later {n}", user_id=f"u{n}") == first
        report = shop.report()
        assert (sum(report["visitors"]), report["visitors_in_both_arms"]) == (40, 0)
        assert report["metrics"]["revenue"]["means"] == (10, 10)

        # On a second device, a user may have had the other arm before logging in.
        second = next(f"t{n}" for n in range(40) if arm(one, session_id=f"t{n}") != arms[0])
        assert arm(one, session_id=second, user_id="u0") != arms[0]
        assert shop.report()["visitors_in_both_arms"] == 1


def test_a_late_answer_has_the_rules_of_the_arm_from_before_the_login(tmp_path):
    shop = DayOne(tmp_path)
    with shop.worker() as api:
        api.put("/rules", json=[{"action": "bury", "items": {"id": "a"}}]).raise_for_status()
        arms = [arm(api, session_id=f"s{n}") for n in range(20)]
    with shop.worker(deadline_ms=1e-6) as api:
        for n, first in enumerate(arms):
            query = {"session_id": f"s{n}", "user_id": f"u{n}"}
            late = posted(api, "/rank", query=query, items=["a", "b"])
            assert "deadline" in late["warnings"][0]
            assert shops.ids(late) == (["b", "a"] if first == "engine" else ["a", "b"])


def test_a_vendors_click_finds_its_search_in_a_store_that_was_replaced(tmp_path):
    def click_finds_search(api):
        answer = posted(api, "/rank", query={"user_id": "u"}, items=["a"])
        step = Step("click", pd.Timestamp.now("UTC"), "u", 1, "", ["a"], 1)
        posted(api, "/events", **VENDORS["segment"](step)[0])
        last = max(read_log(shop.log), key=lambda record: record.time)
        return last.events[0].get("search_id") == answer["search_id"]

    shop = DayOne(tmp_path)
    with shop.worker() as api:
        assert all(click_finds_search(api) for _ in range(3))
        for path in (tmp_path / "store").glob("shop.*"):
            path.unlink()
        assert click_finds_search(api)


def test_stored_arms_and_a_roll_up_of_format_2_still_open(tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / "visitors-1", tmp_path, dirs_exist_ok=True)
    registry = Registry(tmp_path, "shop")
    (day,) = Days(registry).contents.days.values()
    assert (day.summary.visitors, day.summary.clicked, day.summary.revenue) == (12, 12, 120)
    arms = json.loads((tmp_path / "arms.json").read_text())
    with pytest.MonkeyPatch.context() as patch:  # as of then, before any has expired
        patch.setattr("time.time", find_experiment(registry).started.timestamp)
        with in_process(tmp_path, log=str(tmp_path / "log")) as api:
            assert {user: arm(api, user_id=user) for user in arms} == arms


def test_an_order_that_is_sent_again_days_later_counts_on_its_first_day(tmp_path):
    writer = LogWriter(tmp_path / "log")
    for day in ("2025-03-01", "2025-03-04"):
        time = f"{day}T10:00:00+00:00"
        shown = {"items": ["a"], "engine_ranks": [1]}
        writer.append(Answer(time=time, search_id=day, model=None, query={}, **shown))
        writer.append(Reported(time=time, events=[SALE | {"order_id": "o"}]))
    writer.close()
    roll_up(Registry(tmp_path, "shop"), [tmp_path / "log"])
    days = Days(Registry(tmp_path, "shop")).contents.days
    assert [days[name].summary.revenue for name in sorted(days)] == [10, 0]


@pytest.fixture
def workers(tmp_path, tmp_path_factory):
    """Neither follows the store until it is asked something."""
    shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity=True)
    place = {"workdir": tmp_path / "work", "log": str(tmp_path / "log")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("clickrank.service.service.CATCH_UP_SECONDS", 1e6)
        with in_process(**place) as one, in_process(**place) as other:
            yield one, other


def test_a_click_that_reaches_another_worker_before_its_search_counts_alike_in_both(workers):
    one, other = workers
    request = {"query": shops.QUERY | {"user_id": "new"}, "items": shops.ITEMS}
    answer = posted(one, "/rank", **request)
    before = scores(posted(one, "/rank", **request, record=False))
    click = {"event": "click", "search_id": answer["search_id"], "item_id": shops.ITEMS[3]}
    posted(other, "/events", **click)
    request["query"]["timestamp"] = pd.Timestamp.now("UTC").isoformat()
    first, second = (scores(posted(api, "/rank", **request, record=False)) for api in workers)
    assert first == second != before


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize("has_list", [False, True])
def test_a_vendors_click_finds_the_search_of_another_worker(workers, tmp_path, vendor, has_list):
    def send(api, kind, items):
        step = Step(kind, pd.Timestamp.now("UTC"), "u7", 1, "cheap bags", items, 1)
        assert posted(api, "/events", **VENDORS[vendor](step)[0])["accepted"] == 1

    one, other = workers
    answer = posted(one, "/rank", query=shops.QUERY, items=shops.ITEMS, impressions="reported")
    shown = shops.ids(answer)
    if has_list:
        send(one, "list", shown[3:7])
    send(other, "click", shown[5:6])
    calls = [record for record in read_log(tmp_path / "log") if record.type == "events"]
    (click,) = max(calls, key=lambda record: record.time).events
    assert (click["search_id"], click["position"]) == (answer["search_id"], 3 if has_list else 6)


def test_an_export_is_scored_as_it_is_trained_on(tmp_path):
    """A repeat may have a new time and lie in another file; a login names the earlier events."""
    records = [record for step in steps(SHOP.searches(400)) for record in VENDORS["segment"](step)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    data = {"interactions": "a.jsonl", "format": "segment"}
    config = edit(tmp_path / "a.toml", data=data, activity={}, train={"rounds": 5, "refit": False})
    with pipeline(config) as stages:
        ranker = Ranker.load(run_gate(stages).version.path)

    click = {"type": "track", "event": "Product Clicked", "anonymousId": "d", "messageId": "m"}
    click |= {"properties": {"product_id": "00001"}, "context": {"sessionId": 1}}
    login = {"type": "identify", "anonymousId": "d", "userId": "ann", "messageId": "n"}
    (tmp_path / "new").mkdir()
    for second, record in enumerate([click, click, login]):
        line = json.dumps(record | {"timestamp": f"2025-01-02T00:00:0{second}Z"})
        (tmp_path / "new" / f"{second}.jsonl").write_text(line)
    asked = {"search_term": "x", "user_id": "ann", "timestamp": "2025-01-02T00:01:00Z"}
    features = ranker.features(pd.DataFrame(asked | {"item_id": ["00001"]}), tmp_path / "new")
    assert features["activity.user_all_touches"].tolist() == [1]


def test_a_recommender_leaves_out_the_events_of_labels_skip(tmp_path):
    log = views.views(300)
    returns = log.assign(event="Return", time=log["time"] + pd.Timedelta("1s"))
    config = views.write(tmp_path, pd.concat([log, returns]), labels={"skip": ["return"]})
    with pipeline(config) as stages:
        summary = stages.sessions()
    assert summary.grades == {1: len(log)}
    assert summary.filtered["events of a name that is skipped"] == len(log)
