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


def logged(folder, search_id):
    events = (e for record in read_log(folder) if record.type == "events" for e in record.events)
    return [
        (e["event"], e["item_id"], e["position"]) for e in events if e["search_id"] == search_id
    ]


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
    assert logged(work / "log", id) == [("impression", first, 1), ("click", second, 2)]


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


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A shop's own server, which sends no referrer, and the service that it reports to."""
    work = shops.registry_in(tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp).workdir
    handler = partial(SimpleHTTPRequestHandler, directory=work)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        flags = ["--workdir", work, "--log", work / "log", "--allow-origin", origin]
        with serving("--model", "shop", *flags) as api:
            yield partial(Results, api, work, origin)
        server.shutdown()


class Results:
    """The page of one search."""

    def __init__(self, api, work, origin, page):
        self.api, self.work, self.origin, self.page = api, work, origin, page
        answer = posted(api, "/rank", query=shops.QUERY, items=shops.ITEMS, impressions="reported")
        self.search_id, self.ids = answer["search_id"], shops.ids(answer)

    def card(self, place, style=""):
        id = self.ids[place]
        return f'<a href="#" data-clickrank-item="{id}" style="{style}"><p>{id}</p></a>'

    def open(self, cards):
        (self.work / f"{self.search_id}.html").write_text(
            '<!doctype html><meta name="referrer" content="no-referrer">'
            f'<script src="{self.api.base_url}/clickrank.js"></script>'
            "<style>body, p { margin: 0 } a { display: block; height: 200px; flex: none }</style>"
            f'<div data-clickrank-search="{self.search_id}">{cards}</div>'
        )
        self.page.set_viewport_size({"width": 800, "height": 600})
        self.page.goto(f"{self.origin}/{self.search_id}.html")

    def reported(self, count):
        """The events' names and places, once there are so many."""

        def events():
            self.page.wait_for_timeout(50)
            found = logged(self.work / "log", self.search_id)
            assert all(self.ids[position - 1] == id for _, id, position in found)
            return [(name, position - 1) for name, _, position in found if len(found) >= count]

        return eventually(events, 30)


def test_the_script_reports_what_scrolled_into_view_and_what_was_clicked(site, page):
    results = site(page)
    results.open("".join(map(results.card, range(20))))
    results.reported(3)
    page.evaluate("scrollTo(0, 2000)")
    results.reported(6)
    page.get_by_text(results.ids[11]).click()
    seen = [("impression", place) for place in (0, 1, 2, 10, 11, 12)]
    assert results.reported(7) == [*seen, ("click", 11)]


def test_a_card_is_seen_if_half_of_it_shows_however_it_is_built(site, page):
    results = site(page)
    card = results.card
    results.open(
        '<div style="display: flex; width: 430px; overflow: auto">'
        + "".join(card(place, "width: 200px") for place in range(4))
        + "</div>"
        + card(4, "height: 20px; visibility: hidden")
        + card(5, "height: 20px; opacity: 0")
        + card(6, "display: none")
        + card(7, "display: contents")
        + f'<div><template shadowrootmode="open">{card(8, "display: block")}</template></div>'
    )
    assert sorted(results.reported(4)) == [("impression", place) for place in (0, 1, 7, 8)]
    page.locator(f'[data-clickrank-item="{results.ids[4]}"]').evaluate("a => a.style = ''")
    assert results.reported(5)[4:] == [("impression", 4)]
    page.get_by_text(results.ids[8]).click()
    assert results.reported(6)[5:] == [("click", 8)]
