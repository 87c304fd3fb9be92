"""Analytics events as real tags send them. All are simulated."""

import gzip
import json
import tomllib

import pandas as pd
import pytest

from benchmarks.analytics import Step, snowplow
from clickrank import ClickrankError
from clickrank.events.links import Linker
from clickrank.events.vendors import actions_of
from clickrank.pipeline.stages.link import CROWDED, FOREIGN, REPEATED
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.events.test_readers import DayOne, arm
from tests.clickrank.service.servers import posted
from tests.helpers import pipeline

START = 1_772_400_000
SKUS = [f"sku-{number}" for number in range(40)]


def ga4(name, second, items=(), visitor=0, **params):
    return {
        "event_name": name,
        "event_timestamp": int((START + 3_600 * visitor + second) * 1e6),
        "user_pseudo_id": f"{visitor}.1",
        "event_params": [
            {"key": key, "value": {"string_value": str(value)}}
            for key, value in ({"ga_session_id": 1} | params).items()
        ],
        "items": [{"item_id": own} if isinstance(own, str) else own for own in items],
    }


def segment(event, second, **properties):
    time = pd.Timestamp(START + second, unit="s", tz="UTC").isoformat()
    call = {"type": "track", "event": event, "anonymousId": "d", "timestamp": time}
    return call | {"messageId": f"{event} {second}", "properties": properties}


def linked(*records, vendor="ga4"):
    actions = [own for record in records for own in actions_of(record, vendor)]
    return pd.DataFrame([row for _, rows in Linker().link(actions) for row in rows or []])


def drafted(folder, records):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert main(["init", str(folder / "a.jsonl"), f"--output={folder / 'a.toml'}"]) == 0
    return folder / "a.toml"


def visits(views):
    """The cart has the whole page, and an order has other ids and is sent twice."""
    for visitor in range(100):
        page = [SKUS[(visitor + 3 * place) % 40] for place in range(12)]
        yield from (ga4("view_item", n, own, visitor) for n, own in enumerate(views(page)))
        yield ga4("add_to_cart", 20, page, visitor)
        order = {"transaction_id": visitor, "currency": "EUR" if visitor % 4 else "USD"}
        for second in [40, 50][: 1 + (visitor < 10)]:
            yield ga4("purchase", second, [f"9{visitor % 40}"], visitor, **order)


def test_check_audits_the_tags_and_training_uses_only_what_says_something(tmp_path, capsys):
    stray = ga4("view_item_list", 30, SKUS[:5])
    config = drafted(tmp_path, [stray, *visits(lambda page: [page[:1], page[1:2]])])
    assert "recommend" in tomllib.loads(config.read_text())
    main(["check", f"--config={config}", f"--workdir={tmp_path / 'work'}"])
    said = " ".join(" ".join(capsys.readouterr()).split())
    assert "100 of 100 carts have many items, 12 on average" in said
    assert "Only 0.0% of the items in purchases have an id that was listed or viewed" in said
    assert "10 of 110 purchases repeat an earlier transaction" in said
    assert "EUR (82), USD (28)" in said
    with pipeline(config) as stages:
        log = stages.sessions()
    assert log.grades == {1: 200}
    assert [log.counts[reason] for reason in (CROWDED, FOREIGN, REPEATED)] == [100, 100, 10]


def test_an_export_in_which_nothing_says_a_choice_is_refused_with_its_faults(tmp_path):
    config = drafted(tmp_path, visits(lambda page: [page]))
    with pipeline(config) as stages, pytest.raises(ClickrankError) as refusal:
        stages.sessions()
    assert "product views have many items" in str(refusal.value)
    assert "items in purchases" in str(refusal.value)


def test_a_list_in_parts_is_one_search_and_one_event_may_hold_two():
    def items(name, *places):
        return [
            {"item_id": f"{name}{n}", "item_list_name": name, "item_list_index": n} for n in places
        ]

    rows = linked(
        ga4("view_item_list", 1, items("a", 1, 2), page_location="/p"),
        ga4("view_item_list", 5, [*items("a", 3, 4), *items("b", 1, 2)], page_location="/p"),
        ga4("view_item_list", 9, items("a", 1, 2), page_location="/p"),
    )
    lists = rows.groupby("search_id", sort=False)["item_id"].agg(" ".join)
    assert lists.tolist() == ["a1 a2 a3 a4", "b1 b2", "a1 a2"]


def test_a_list_takes_a_term_that_follows_at_once_and_a_category_takes_none():
    rows = linked(
        ga4("view_item_list", 1, ["a"], page_location="/s?q=hats", item_list_name="results"),
        ga4("view_search_results", 1.2, page_location="/s?q=hats", search_term="hats"),
        ga4("view_item_list", 9, ["b"], page_location="/shoes", item_list_name="shoes"),
    )
    assert rows["search_term"].fillna("").tolist() == ["hats", ""]


def test_an_item_with_only_a_name_is_the_one_that_has_that_name():
    shown = [{"item_id": "a", "item_name": "Hat"}, {"item_name": "Cap"}]
    clicks = [ga4("select_item", n, [{"item_name": name}]) for n, name in ((2, "Hat"), (3, "Cap"))]
    rows = linked(ga4("view_item_list", 1, shown), *clicks)
    assert rows["item_id"].tolist() == ["a", "Cap", "a", "Cap"]
    assert rows["search_id"].nunique(dropna=False) == 1


def test_segments_older_names_and_a_click_that_is_stamped_before_its_list():
    rows = linked(
        segment("Clicked Product", 1, id="b"),
        segment("Viewed Product Category", 2, category="hats", products=[{"id": "a"}, {"id": "b"}]),
        segment("Added Product", 3, id="b"),
        segment("Completed Order", 4, orderId=1, products=[{"id": "b"}]),
        vendor="segment",
    )
    assert sorted(rows["event"]) == ["add_to_cart", "click", *["impression"] * 2, "purchase"]
    assert rows[rows["event"] == "click"]["position"].tolist() == [2]


def test_the_files_of_segments_bucket_are_read(tmp_path):
    (folder := tmp_path / "segment-logs" / "source" / "1772409600000").mkdir(parents=True)
    views = [segment("Product Viewed", n, product_id=SKUS[n % 40]) for n in range(60)]
    name = "1772409912345.6f1c2d3e-0a1b-4c5d-8e9f-0123456789ab.gz"
    (folder / name).write_bytes(gzip.compress("\n".join(map(json.dumps, views)).encode()))
    assert main(["init", str(tmp_path / "segment-logs"), f"--output={tmp_path / 'a.toml'}"]) == 0
    with pipeline(tmp_path / "a.toml") as stages:
        assert stages.sessions().grades == {1: 60}


def test_snowplows_id_of_zeros_is_nobody():
    (record,) = snowplow(Step("click", pd.Timestamp.now("UTC"), "u", 1, "", ["a"], 1))
    zeros = dict.fromkeys(["user_id", "domain_userid"], "00000000-0000-0000-0000-000000000000")
    (action,) = actions_of(record | zeros, "snowplow")
    assert (action.user, action.device, action.visitor) == (None, None, action.session)


def test_the_service_takes_the_protocol_a_full_batch_and_a_click_before_its_list(tmp_path):
    def events():
        records = (own for own in read_log(shop.log) if own.type == "events")
        return [event for record in records for event in record.events]

    shop = DayOne(tmp_path)
    with shop.worker() as api:
        posted(api, "/events", **segment("Product Clicked", 2, product_id="b"))
        posted(api, "/events", **segment("Product List Viewed", 1, products=[{"sku": "b"}]))
        shown, click = events()[-2:]
        assert (click["event"], click["search_id"]) == ("click", shown["search_id"])

        crowded = posted(api, "/events", **ga4("select_item", 1, SKUS))
        assert "does not say which was chosen" in crowded["warnings"][0]
        assert len(events()) == 3

        arm(api, user_id="u")
        for id, (price, currency) in enumerate([(10, "EUR"), (20, "EUR"), (3_000, "JPY")]):
            items = [{"item_id": "a", "price": price}]
            params = {"transaction_id": id, "currency": currency, "items": items}
            call = {
                "client_id": "1.2",
                "user_id": "u",
                "events": [{"name": "purchase", "params": params}],
            }
            assert posted(api, "/events", **call)["accepted"] == 1
        assert shop.revenues() == (30, 30)
        assert {name: sum(sums) for name, sums in shop.report()["revenues"].items()} == {
            "EUR": 30,
            "JPY": 3_000,
        }

        batch = [segment("Product Viewed", n, product_id="a", url="x" * 900) for n in range(4_000)]
        assert api.post("/events", json=batch).json()["accepted"] == 4_000
