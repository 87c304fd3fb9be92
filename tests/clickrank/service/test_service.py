import shutil
import sqlite3

import pytest

from clickrank import ClickrankError
from clickrank.experiments.design import start_experiment, stop_experiment
from clickrank.model.registry import Registry
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.traffic.log import read_log
from tests.clickrank.service.servers import in_process, metrics, posted, scores
from tests.helpers import TESTER, eventually, free_port, promote, roll_back


def test_an_event_counts_in_the_next_answer_and_once_however_it_arrives(visits, workdir):
    request, view = visits.request(), visits.view()
    with in_process(workdir) as api:
        # A search does not see the showings of its own instant, so these differ by the view alone.
        before = scores(posted(api, "/rank", **request))
        passed = scores(posted(api, "/rank", **request, activity=[view]))
        assert passed["00005"] > before["00005"]
        assert scores(posted(api, "/rank", **request)) == before
        assert posted(api, "/events", **view) == {"accepted": 1, "rejected": [], "warnings": []}
        assert scores(posted(api, "/rank", **request)) == passed
        posted(api, "/events", events=[view, view])
        assert scores(posted(api, "/rank", **request, activity=[view])) == passed


def test_bad_rows_are_named_and_the_rest_is_kept(visits, workdir, tmp_path):
    rows = {
        "JSON object": "click",
        "no 'product_id'": visits.view(item=" "),
        "no 'event'": visits.view(event=None),
        "'timestamp' is not a time: 'soon'": visits.view(timestamp="soon"),
        "'user_id' must be a text or a number": visits.view(user_id=["a"]),
    }
    good = [visits.view(), {"item_id": 7, "event": "wished"}, visits.view(timestamp=1735800000)]
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        receipt = posted(api, "/events", events=[good[0], *rows.values(), *good[1:]])
        assert metrics(api)["clickrank_events_total", "rejected"] == 5
        assert "into each event" in api.post("/events", json={"events": [], "a": 1}).text
    assert receipt["accepted"] == 3
    assert [row["index"] for row in receipt["rejected"]] == [1, 2, 3, 4, 5]
    assert all(words in row["reason"] for words, row in zip(rows, receipt["rejected"], strict=True))
    assert [record.events for record in read_log(tmp_path / "log")] == [good]


def test_stored_events_that_the_model_cannot_read_are_counted(visits, workdir):
    with in_process(workdir) as api:
        posted(api, "/events", events=[visits.view(), visits.view(timestamp="1970-01-01")])
        api.service.refresh()
        assert metrics(api)["clickrank_unreadable_events",] == 1


def test_half_a_character_spoils_only_its_own_event(workdir):
    body = rb'{"events": [{"id": "\ud800", "event": "click"}, {"id": "a", "event": "click"}]}'
    json = {"content-type": "application/json"}
    with in_process(workdir) as api:
        assert api.post("/events", content=body, headers=json).json()["accepted"] == 1
        body = rb'{"query": {"a": "\ud800"}, "items": ["a"]}'
        assert api.post("/rank", content=body, headers=json).status_code == 422


def test_an_answer_is_logged_as_shown(visits, workdir, tmp_path):
    request = visits.request(search_id=17)
    with in_process(workdir, log=str(tmp_path / "log"), explore=0.5) as api:
        requests = (visits.request(search_id=17, user_id=f"v{number}") for number in range(40))
        answers = [posted(api, "/rank", **each) for each in requests]
        assert metrics(api)["clickrank_request_seconds_count", "/rank", "200"] == 40
        assert metrics(api)["clickrank_model", "shop@v1"] == 1
    records, engine = list(read_log(tmp_path / "log")), [item["id"] for item in request["items"]]
    best = next(record.items for record in records if not record.explored)
    assert 5 < sum(record.explored for record in records) < 35
    assert any(record.items != best for record in records)
    for answer, record in zip(answers, records, strict=True):
        assert (record.search_id, record.model) == (answer["search_id"], "shop@v1")
        assert (record.search_id, record.values) == ("17", {"price": [30] * 8})
        assert record.items == list(scores(answer)) == [engine[n - 1] for n in record.engine_ranks]
        assert record.items == [best[n - 1] for n in record.model_ranks or range(1, 9)]
        assert list(scores(answer).values()) == sorted(scores(answer).values(), reverse=True)


def test_a_promotion_and_a_rollback_neither_lose_nor_double_events(visits, workdir):
    registry = Registry(workdir, "shop")
    shutil.copytree(registry.folder / "v1", registry.folder / "v2")
    with in_process(workdir) as api:
        posted(api, "/events", **visits.view())
        expected = scores(posted(api, "/rank", **visits.request()))
        for change, name in [
            (lambda: promote(registry, "v2"), "shop@v2"),
            (lambda: roll_back(registry), "shop@v1"),
        ]:
            change()
            eventually(lambda name=name: api.get("/health").json()["model"] == name)
            assert scores(posted(api, "/rank", **visits.request())) == expected
        assert eventually(lambda: metrics(api)["clickrank_model", "shop@v2"] == 0)


def test_an_erased_user_is_ranked_as_a_stranger(visits, workdir):
    with in_process(workdir) as api:
        posted(api, "/events", **visits.view(user_id="a/b"))
        known = scores(posted(api, "/rank", **visits.request(user_id="a/b")))
        assert api.delete("/users/a%2Fb").json() == {"records": 2}
        erased = scores(posted(api, "/rank", **visits.request(user_id="a/b")))
        assert known != erased == scores(posted(api, "/rank", **visits.request()))


def test_without_its_store_the_service_ranks_and_says_so(visits, workdir):
    with in_process(workdir, store=f"redis://:secret@127.0.0.1:{free_port()}") as api:
        answer, refusal = (
            posted(api, "/rank", **visits.request()),
            api.post("/events", json=visits.view()),
        )
        health = api.get("/health").json()
        assert metrics(api)["clickrank_store_errors_total",] >= 2
    assert len(answer["items"]) == 8
    assert "without the store's activity" in answer["warnings"][0]
    assert (refusal.status_code, health["status"]) == (503, "degraded")
    assert "secret" not in f"{answer} {refusal.text} {health}"


def test_a_locked_store_is_a_problem_until_it_works_again(visits, workdir):
    with in_process(workdir) as api:
        other = sqlite3.connect(workdir / "store" / "shop.sqlite")
        other.execute("begin immediate")
        assert "not recorded" in posted(api, "/rank", **visits.request())["warnings"][-1]
        assert "locked" in api.get("/health").json()["problem"]
        other.close()
        eventually(lambda: not posted(api, "/rank", **visits.request())["warnings"])
        eventually(lambda: api.get("/health").json()["status"] == "ok")


def test_an_experiment_starts_and_stops_without_a_restart(visits, workdir, tmp_path):
    registry, request = Registry(workdir, "shop"), visits.request()
    with in_process(workdir, log=str(tmp_path / "log")) as api, in_process(workdir) as unlogged:
        best = list(scores(posted(api, "/rank", **request)))
        request["items"] = [{"id": id, "price": 30} for id in reversed(best)]
        best = list(scores(posted(api, "/rank", **request)))
        experiment = start_experiment(registry, "engine", "v1", TESTER)
        eventually(lambda: api.get("/health").json()["experiment"] == experiment.id)
        for number in range(20):
            request["query"]["user_id"] = f"v{number}"
            assert posted(api, "/rank", **request)["experiment"] == experiment.id
        assert eventually(lambda: "--log" in (unlogged.get("/health").json()["problem"] or ""))
        stop_experiment(registry, TESTER)
        eventually(lambda: not posted(api, "/rank", **request)["experiment"])
    records = [record for record in read_log(tmp_path / "log") if record.experiment]
    first = {0: request["items"][0]["id"], 1: best[0]}
    assert {(r.teams[0], r.items[0]) for r in records} == set(first.items())


def test_a_missing_model_is_an_error_unless_there_is_a_log(tmp_path):
    with pytest.raises(ClickrankError, match=r"neither a bundle nor a model.* add --log"):
        Service(Settings(model="shop", workdir=str(tmp_path)))
    assert not any(tmp_path.iterdir())


def test_plain_ranking_writes_nothing(dated, tmp_path):
    with in_process(tmp_path, model=str(dated)) as api:
        assert posted(api, "/rank", query={"search_id": "s"}, items=["i0"])["warnings"] == []
    assert not any(tmp_path.iterdir())
