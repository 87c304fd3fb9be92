import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clickrank.service.http import beacons
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, metrics, posted, serving
from tests.helpers import eventually

SITE = "https://shop.example"


@pytest.fixture
def work(tmp_path, tmp_path_factory):
    shops.registry_in(tmp_path, tmp_path_factory.mktemp)
    return tmp_path / "work"


def logged(folder):
    records = (record for record in read_log(folder) if record.type == "events")
    return [(e["event"], e["item_id"], e["position"]) for r in records for e in r.events]


def send(api, search_id, *events, origin=SITE):
    body = {
        "search_id": search_id,
        "events": [{"event": name, "item_id": id} for name, id in events],
    }
    headers = {"Origin": origin, "Content-Type": "text/plain;charset=UTF-8"}
    return api.post("/beacon", content=json.dumps(body), headers=headers).status_code


def test_only_impressions_and_clicks_on_returned_items_count(work, monkeypatch):
    monkeypatch.setenv("CLICKRANK_TOKEN", "secret")
    with in_process(work, log=str(work / "log"), origins=[SITE]) as api:
        body = {"query": shops.QUERY, "items": shops.ITEMS, "limit": 5, "impressions": "reported"}
        answer = api.post("/rank", json=body, headers={"Authorization": "Bearer secret"}).json()
        id, (first, second, *_) = answer["search_id"], shops.ids(answer)
        later = next(item for item in shops.ITEMS if item not in shops.ids(answer))
        assert (
            send(
                api,
                id,
                ("impression", first),
                ("click", second),
                ("click", second),
                ("click", later),
            )
            == 204
        )
        assert send(api, "made up", ("click", first)) == 204
        assert send(api, id, ("purchase", first)) == 422
        assert send(api, id, ("click", first), origin="https://other.example") == 403
        assert send(api, id, ("click", "x" * 70_000)) == 413
        assert api.post("/events", json={}, headers={"Origin": SITE}).status_code == 403
    assert logged(work / "log") == [("impression", first, 1), ("click", second, 2)]


def test_an_address_is_limited(work, monkeypatch):
    monkeypatch.setattr(beacons, "BURST", 3)
    monkeypatch.setattr(beacons, "PER_SECOND", 0)
    with in_process(work, origins=[SITE]) as api:
        assert [send(api, "a") for _ in range(5)] == [204, 204, 204, 429, 429]
        assert metrics(api)["clickrank_beacons_total", "too many"] == 2


def test_the_route_is_closed_by_default_and_to_a_wildcard(work, capsys):
    with in_process(work) as api:
        assert send(api, "a") == 404
    assert main(["api", "--model=shop", f"--workdir={work}", "--allow-origin=*"]) == 1
    assert "is not like https://" in capsys.readouterr().err


def test_the_script_reports_what_scrolled_into_view_and_what_was_clicked(work, page):
    handler = partial(SimpleHTTPRequestHandler, directory=work)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{site.server_port}"
        flags = ["--workdir", work, "--log", work / "log", "--allow-origin", origin]
        with serving("--model", "shop", *flags) as api:
            answer = posted(
                api, "/rank", query=shops.QUERY, items=shops.ITEMS, impressions="reported"
            )
            ids = shops.ids(answer)
            items = "".join(
                f'<a href="done.html" data-clickrank-item="{id}">{id}</a>' for id in ids
            )
            (work / "done.html").write_text("Done")
            (work / "index.html").write_text(
                f'<!doctype html><script src="{api.base_url}/clickrank.js"></script>'
                "<style>body { margin: 0 } a { display: block; height: 200px }</style>"
                f'<div data-clickrank-search="{answer["search_id"]}">{items}</div>'
            )
            page.set_viewport_size({"width": 800, "height": 600})
            page.goto(origin)
            eventually(lambda: page.wait_for_timeout(50) or len(logged(work / "log")) == 3)
            page.evaluate("scrollTo(0, 2000)")
            eventually(lambda: page.wait_for_timeout(50) or len(logged(work / "log")) == 6)
            page.get_by_text(ids[11]).click()
            eventually(lambda: page.wait_for_timeout(50) or len(logged(work / "log")) == 7)
        site.shutdown()
    seen = [("impression", ids[place], place + 1) for place in (0, 1, 2, 10, 11, 12)]
    assert logged(work / "log") == [*seen, ("click", ids[11], 12)]
