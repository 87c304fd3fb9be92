"""A new version against the last trusted one, through the service and the monitor."""

import json
import shutil
from contextlib import closing
from datetime import timedelta

import httpx
import numpy as np
import pytest

from clickrank.experiments.design import all_experiments, start_experiment, stop_experiment
from clickrank.gate import promotions
from clickrank.model.history import GATE, Author, read_history
from clickrank.model.registry import Registry
from clickrank.monitoring import watch
from clickrank.monitoring.watch import check_watch, watch_status
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shop import as_events
from clickrank.simulation.shoppers import Shopper
from clickrank.traffic.log import read_log
from clickrank.traffic.records import Reported, now
from flows.cli.main import main
from flows.monitor import monitor
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted
from tests.helpers import TESTER, edit, eventually, pipeline, promote, roll_back, run_gate

GOOD, BAD, VALUED, NEEDY = "v1", "v2", "v3", "v4"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A good version, one of upside-down labels, one with an objective, one with another column."""
    folder = tmp_path_factory.mktemp("watch")
    config = shops.write(folder, gate={"promote": False})
    rows = shops.SHOP.searches(900)
    as_events(rows.assign(grade=(rows["grade"] == 0) * 1)).to_csv(folder / "bad.csv", index=False)
    as_events(rows.assign(hint=rows["relevance"] // 2)).to_csv(folder / "needy.csv", index=False)
    plain = config.read_text()
    for sections in (
        {},
        {"data": {"interactions": "bad.csv"}},
        {"objective": {"value": "price", "weight": 1}},
        {"data": {"interactions": "needy.csv"}},
    ):
        config.write_text(plain)
        with pipeline(edit(config, **sections)) as stages:
            assert run_gate(stages).outcome == "kept"
    return folder / "work" / "models" / "shop"


class Site:
    def __init__(self, trained, folder):
        self.trained = trained
        self.registry = Registry(folder, "shop")
        self.log = folder / "log"
        self.day = 0

    def add(self, kind, share=0.5, source=GATE, **config):
        """Promotes a copy of that trained version."""

        def fill(draft, _):
            shutil.copytree(self.trained / kind, draft)
            lineage = json.loads((draft / "lineage.json").read_text())
            lineage["config"] |= {"gate": {"enabled": False, "watch": share}} | config
            return lineage

        promotions.promote(self.registry, self.registry.add(fill), Author(source))

    def shop(self, visitors):
        """The answers to so many new visitors, who click by true relevance."""
        self.day += 1
        settings = Settings(model="shop", workdir=str(self.registry.workdir), log=str(self.log))
        random, answers = np.random.default_rng(self.day), []
        with closing(Service(settings)) as service:
            for id, rows in shops.SHOP.searches(visitors, self.day).groupby("search_id"):
                query = rows.iloc[0][["keywords", "device"]].to_dict() | {"user_id": id}
                relevance = dict(zip(rows["product_id"], rows["relevance"], strict=True))
                shopper = Shopper({"query": query, "items": list(relevance)}, relevance)
                answers.append(service.answer(shopper.request))
                if events := shopper.events(answers[-1], random):
                    service.record(Reported(time=now(), events=events))
        return answers

    def check(self):
        return check_watch(self.registry, [self.log])

    def watched(self):
        return [r for r in read_log(self.log) if r.type == "answer" and r.watch]

    def pass_time(self, **duration):
        """The watch's id follows its start, so the log is made to agree."""
        pointer = self.registry.pointer()
        before = pointer.watch.id
        for turn in pointer.watch.turns:
            turn.started -= timedelta(**duration)
        self.registry.point(pointer)
        for file in self.log.glob("2*"):
            file.write_text(file.read_text().replace(before, pointer.watch.id))

    @property
    def roles(self):
        return self.registry.pointer().roles


@pytest.fixture
def site(trained, tmp_path):
    site = Site(trained, tmp_path)
    site.add(GOOD)
    return site


def models(answers):
    return {answer["model"] for answer in answers}


def test_the_monitor_takes_back_a_bad_version_and_says_so(site, prefect_url, capsys):
    site.add(BAD)
    assert models(site.shop(500)) == {"shop@v2"}
    with in_process(site.registry.workdir, log=str(site.log)) as api:
        verdict = monitor("shop", str(site.registry.workdir))["watch"]
        assert (verdict["outcome"], verdict["version"]) == ("rolled_back", "shop@v2")
        api.service.refresh()
        health = api.get("/health").json()
        assert (health["status"], health["model"]) == ("ok", "shop@v1")
        assert [loaded.name for loaded in api.service.model.active.versions] == ["shop@v1"]
        said = "v2 was rolled back to v1. Against v1 it lost"
        assert all(said in api.get(page).text for page in ("/", "/console/models"))
    assert main(["models", "--workdir", str(site.registry.workdir)]) == 0
    assert said in capsys.readouterr().out

    def payloads():
        wanted = {"filter": {"event": {"name": ["clickrank.model.rolled_back"]}}}
        reply = httpx.post(f"{prefect_url}/events/filter", json=wanted, trust_env=False)
        return [event["payload"] for event in reply.json()["events"]]

    assert verdict in eventually(payloads)


def test_the_loss_is_that_of_a_plain_count(site):
    site.add(BAD)
    site.shop(200)
    chosen = {
        (event["search_id"], event["item_id"])
        for record in read_log(site.log)
        for event in getattr(record, "events", [])
    }
    teams = [
        team
        for answer in site.watched()
        for item, team in zip(answer.items, answer.teams, strict=True)
        if (answer.search_id, item) in chosen
    ]
    loss = site.check().loss
    assert loss.clicks == len(teams)
    assert loss.estimate == pytest.approx((teams.count(0) - teams.count(1)) / len(teams))


def test_a_watch_takes_its_share_and_stays_out_of_the_keys_of_experiments(site):
    site.add(BAD, share=0.1)
    answers = site.shop(600)
    assert 35 < len(site.watched()) < 85
    assert {(answer["experiment"], answer["arms"]) for answer in answers} == {(None, ())}
    assert not any(answer.experiment for answer in site.watched())
    assert all_experiments(site.registry) == []


def test_a_visitor_is_watched_always_or_never_and_keeps_their_pages(site):
    site.add(BAD)
    with in_process(site.registry.workdir, log=str(site.log)) as api:
        for user in range(20):
            query = shops.QUERY | {"user_id": user}
            first = posted(api, "/rank", query=query, items=shops.ITEMS, limit=10)
            query["search_id"] = first["search_id"]
            second = posted(api, "/rank", query=query, items=shops.ITEMS, limit=10, offset=10)
            assert sorted(shops.ids(first) + shops.ids(second)) == shops.ITEMS
            posted(api, "/rank", query=query | {"search_id": user}, items=shops.ITEMS[:5])
    users = [answer.query["user_id"] for answer in site.watched()]
    assert set(map(users.count, users)) == {3}


def test_after_a_rollback_new_versions_are_on_probation_until_cleared(site):
    site.add(BAD)
    site.shop(500)
    assert site.check().outcome == "rolled_back"
    site.add(BAD)
    assert site.roles == {1: "current", 3: "on probation"}
    answers = site.shop(500)
    of_challenger = {a["search_id"] for a in answers if a["model"] == "shop@v3"}
    assert of_challenger == {a.search_id for a in site.watched() if a.model == "shop@v3"}
    assert site.check().outcome == "rolled_back"
    assert site.roles == {1: "current"}

    site.add(GOOD, share=1)
    assert site.check().outcome == "watching"
    site.shop(2_500)
    verdict = site.check()
    assert verdict.outcome == "cleared", verdict
    assert site.roles == {1: "trusted", 4: "current"}
    site.add(GOOD)
    assert site.roles == {1: "trusted", 5: "current"}


def test_a_promotion_by_hand_ends_a_probation(site):
    site.add(BAD)
    promotions.take_back(site.registry, site.registry.pointer().watch, "It lost.")
    site.add(GOOD)
    promote(site.registry, "v3")
    assert site.roles == {1: "trusted", 3: "current"}
    assert not watch_status(site.registry, has_log=True).needs_attention


def test_a_verdict_on_a_challenger_that_was_replaced_changes_nothing(site):
    site.add(BAD)
    judged = site.registry.pointer().watch
    site.add(GOOD)
    assert not promotions.take_back(site.registry, judged, "It lost.")
    assert site.roles == {1: "trusted", 3: "current"}


def test_tonights_version_does_not_answer_for_last_nights(site):
    site.add(BAD)
    site.shop(500)
    site.add(GOOD)
    site.shop(100)
    assert site.check().outcome == "watching"


def test_losses_that_no_single_night_shows_add_up(site):
    for _ in range(12):
        site.add(BAD)
        site.shop(40)
        if (verdict := site.check()).outcome == "rolled_back":
            break
    assert verdict.loss.low < 0
    assert site.roles == {1: "current"}


def test_trust_moves_after_a_week_to_a_version_that_had_its_day(site):
    site.add(GOOD)
    site.shop(50)
    for _ in range(7):
        assert site.check().outcome == "watching"
        site.pass_time(days=1)
        site.add(GOOD)
    site.registry.prune(1)
    assert [version.number for version in site.registry.versions()] == [1, 8, 9]
    assert site.check().outcome == "trusted"
    assert site.roles == {8: "trusted", 9: "current"}
    site.shop(50)
    site.pass_time(days=7)
    assert site.check().outcome == "trusted"
    assert site.roles == {9: "current"}
    assert read_history(site.registry.folder)[-1].text.startswith("v9 is trusted")


def test_a_watch_that_nobody_reads_says_so_and_lapses(site):
    site.add(BAD)
    with in_process(site.registry.workdir) as api:
        health = api.get("/health").json()
        assert health["status"] == "ok"
        assert health["watch"] == "Nothing is watching v2: that takes a service with --log."
        assert len(api.service.model.active.versions) == 1
    site.pass_time(hours=3)
    assert "no monitor has run" in watch_status(site.registry, has_log=True).text
    site.pass_time(days=8)
    site.shop(30)
    assert not site.watched()
    assert site.check().outcome == "watching"
    assert "saw no click" in watch_status(site.registry, has_log=True).text
    site.add(GOOD)
    assert site.roles == {2: "trusted", 3: "current"}


def test_it_runs_beside_a_holdback_and_gives_way_to_an_experiment(site):
    site.add(BAD, share=1)
    start_experiment(site.registry, "engine", "current", TESTER, 0.7, holdback=True)
    answers = site.shop(60)
    ranked = {answer["search_id"] for answer in answers if answer["model"]}
    assert {answer.search_id for answer in site.watched()} == ranked
    assert 25 < len(ranked) < 55
    start_experiment(site.registry, "engine", "v2", TESTER)
    site.shop(30)
    assert len(site.watched()) == len(ranked)
    assert "gives way" in watch_status(site.registry, has_log=True).text
    stop_experiment(site.registry, TESTER)
    site.shop(30)
    assert len(site.watched()) > len(ranked)


def test_there_is_none_for_a_named_version_a_trial_a_rollback_or_a_share_of_0(site):
    site.add(BAD, share=1)
    request = {"query": shops.QUERY, "items": shops.ITEMS}
    with in_process(site.registry.workdir, model="shop@v2", log=str(site.log)) as api:
        alone = posted(api, "/rank", **request)
    with in_process(site.registry.workdir, log=str(site.log)) as api:
        assert posted(api, "/rank", **request, record=False)["items"] == alone["items"]
        posted(api, "/rank", **request, keep_order=True)
    assert not site.watched()
    roll_back(site.registry)
    assert site.check() is None
    site.add(BAD, share=0)
    assert (site.roles, site.check()) == ({3: "current"}, None)


def test_no_request_fails_for_what_only_the_trusted_version_needs(trained, tmp_path):
    site = Site(trained, tmp_path)
    site.add(NEEDY)
    site.add(GOOD, share=1)
    answers = site.shop(5)
    assert [(answer["model"], answer["warnings"]) for answer in answers] == [("shop@v2", [])] * 5
    assert "No watched search has a click" in site.check().text


def test_a_damaged_trusted_version_is_no_failure_of_the_service(site):
    site.add(BAD)
    (site.registry.folder / "v1" / "booster.ubj").write_bytes(b"")
    with in_process(site.registry.workdir, log=str(site.log)) as api:
        health = api.get("/health").json()
    assert (health["status"], health["model"]) == ("ok", "shop@v2")
    assert health["watch"].startswith("Nothing is watching v2")


def test_an_objective_weighs_the_clicks(site):
    site.add(VALUED, share=1)
    site.shop(30)
    typical = json.loads((site.trained / VALUED / "bundle.json").read_text())["objective"][
        "typical"
    ]
    prices = shops.CATALOG.set_index("product_id")["price"]
    for answer in site.watched():
        assert answer.worths == pytest.approx((prices[answer.items] / typical).tolist(), rel=1e-4)
    events = [event for record in read_log(site.log) for event in getattr(record, "events", [])]
    clicked = [event["item_id"] for event in events if event["event"] == "click"]
    assert site.check().loss.clicks == pytest.approx(prices[clicked].sum() / typical, rel=1e-4)


def test_between_two_objectives_only_a_gross_loss_counts(site, monkeypatch):
    site.add(BAD, objective={"value": "price", "weight": 1})
    site.shop(500)
    with monkeypatch.context() as patch:
        patch.setattr(watch, "GROSS_LOSS", 0.9)
        verdict = site.check()
    assert (verdict.outcome, verdict.loss.low > watch.TOLERATED_LOSS) == ("watching", True)
    site.shop(1_000)
    assert site.check().outcome == "rolled_back"
