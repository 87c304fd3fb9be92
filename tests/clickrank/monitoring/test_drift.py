import time

import httpx
import numpy as np
import pytest

from clickrank.catalog.backup import changes_in
from clickrank.monitoring.drift import check_drift
from clickrank.monitoring.rollup import roll_up
from flows.monitor import monitor
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, metrics, posted
from tests.helpers import eventually
from tests.runs import listed_run

CATALOG = shops.CATALOG.set_index("product_id")


@pytest.fixture
def registry(tmp_path, tmp_path_factory):
    return shops.registry_in(tmp_path, tmp_path_factory.mktemp)


def shop(api, query=lambda own: own, item=lambda own: own, click_rate=0.5):
    """160 searches whose items carry a price and a brand."""
    random = np.random.default_rng(0)
    for _, rows in shops.SHOP.searches(160, 5).groupby("search_id"):
        own = CATALOG.loc[rows["product_id"], ["price", "brand"]].dropna().reset_index(names="id")
        fields = query(rows.iloc[0][list(shops.QUERY)].to_dict())
        found = posted(api, "/rank", query=fields, items=list(map(item, own.to_dict("records"))))
        if random.random() < click_rate:
            click = {"search_id": found["search_id"], "item_id": shops.ids(found)[0]}
            posted(api, "/events", event="click", **click)


def findings(registry, log):
    roll_up(registry, [log])
    drift = check_drift(registry, changes_in([log]))
    assert not drift.unchecked
    return {(own.kind, own.column) for own in drift.findings}


FAULTS = {
    "ordinary": ({}, set()),
    "a sale": ({"item": lambda own: own | {"price": own["price"] * 0.7}}, set()),
    "cents": ({"item": lambda own: own | {"price": own["price"] * 100}}, {("range", "price")}),
    "words": ({"item": lambda own: own | {"price": "on request"}}, {("unreadable", "price")}),
    "capitals": (
        {"item": lambda own: own | {"brand": own["brand"].upper()}},
        {("spelling", "brand")},
    ),
    "codes": ({"query": lambda own: own | {"device": "D7"}}, {("unknown", "device")}),
    "gone": ({"query": lambda own: own | {"device": None}}, {("missing", "device")}),
    "no clicks": ({"click_rate": 0}, {("clicks", "event")}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_nothing_else(registry, tmp_path, fault):
    changes, expected = FAULTS[fault]
    with in_process(registry.workdir, log=str(tmp_path / "log")) as api:
        shop(api, **changes)
    assert findings(registry, tmp_path / "log") == expected


def test_the_flow_raises_an_event_and_a_metric_for_cents_in_the_catalog(
    registry, tmp_path, prefect_url
):
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    with in_process(registry.workdir, log=str(tmp_path / "log")) as api:
        shop(api)
        prices = CATALOG["price"].dropna().items()
        posted(api, "/items", items=[{"id": id, "price": 100 * price} for id, price in prices])
        state = monitor("shop", str(registry.workdir), return_state=True)
        assert state.result()["records"] > 160
        assert listed_run(state).name.endswith(" (findings)")
        assert monitor("shop", str(registry.workdir))["records"] == 0
        drifting = [
            key for key, value in metrics(api).items() if key[0] == "clickrank_drift" and value
        ]
        assert [set(key[1:]) for key in drifting] == [{"shop", "price", "range"}]
        assert "Has its unit changed?" in api.get("/").text
    wanted = {"event": {"name": ["clickrank.traffic.drifted"]}, "occurred": {"since": since}}

    def events():
        url = f"{prefect_url}/events/filter"
        return httpx.post(url, json={"filter": wanted}, trust_env=False).json()["events"]

    assert eventually(events, 30)[0]["payload"]["column"] == "price"


def test_cents_go_by_the_share_of_the_catalog_that_is_wrong_now(registry, tmp_path):
    def send(prices):
        posted(api, "/items", items=[{"id": id, "price": price} for id, price in prices.items()])
        return findings(registry, tmp_path / "log")

    prices = CATALOG["price"].dropna()
    with in_process(registry.workdir, log=str(tmp_path / "log")) as api:
        shop(api)
        assert not any(send(100 * prices[:2] + cents) for cents in range(3))
        assert send(100 * prices[:40]) == {("range", "price")}
        for cents in range(30):  # many messages about other items
            posted(
                api, "/items", items=[{"id": id, "price": 30 + cents} for id in prices.index[-9:]]
            )
        assert send(prices[-1:]) == {("range", "price")}
        assert not send(prices[:40])


def test_what_cannot_be_checked_is_said(registry):
    (registry.folder / "v1" / "reference.json").unlink()
    notes = " ".join(check_drift(registry, changes_in([])).unchecked)
    assert "from 100 searches on" in notes
    assert "earlier release" in notes
