"""A promotion never breaks the callers."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.model.registry import Registry
from clickrank.ranking.query import Candidates, Query
from clickrank.service.models import callers
from clickrank.traffic.records import Answer, now
from clickrank.traffic.store import open_store
from tests.clickrank.io.served import served, simulated
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ITEMS, QUERY
from tests.helpers import (
    eventually,
    graded_rows,
    pipeline,
    project,
    promote,
    run_gate,
)

BODY = {"items": [{"id": "i1", "quality": 1}, {"id": "i2", "quality": 2}]}


def test_a_field_that_few_requests_have_is_optional(tmp_path):
    records = list(simulated(500))
    for record in [record for record in records if record.type == "answer"][::40]:
        record.query["campaign"] = "spring"
    with pipeline(served(tmp_path, records, name="shop", gate={"enabled": False})) as stages:
        run_gate(stages)
    ranker = Ranker.load("shop", workdir=tmp_path / "work")
    assert "campaign" in ranker.bundle.chain.columns
    assert sorted(ranker.required_columns) == ["item_id", "keyword", "stars", "user_id"]
    query = {"keyword": "k1", "user_id": "u1", "stars": 0.5}
    with in_process(tmp_path / "work") as api:
        without = posted(api, "/rank", query=query, items=["i8", "i9"])
        null = posted(api, "/rank", query=query | {"campaign": None}, items=["i8", "i9"])
    assert (without["items"], without["warnings"]) == (null["items"], [])


def test_in_any_log_a_column_is_optional_only_if_whole_searches_lack_it(tmp_path):
    rows = graded_rows()
    rows["quality"] = rows["quality"].mask(np.arange(len(rows)) % 5 == 0)
    rows["boost"] = rows["grade"] + np.random.default_rng(0).normal(0, 2, len(rows))
    rows["boost"] = rows["boost"].mask(rows["search"].str.endswith("7"))
    with pipeline(project(tmp_path, rows)) as stages:
        ranker = Ranker.load(stages.publish().path)
    for frame in (rows[:8], rows):  # the compiled way and the plain one
        absent = ranker.score(frame.drop(columns="boost"))
        np.testing.assert_array_equal(absent, ranker.score(frame.assign(boost=np.nan)))
    with pytest.raises(ClickrankError, match="no column 'quality'"):
        ranker.score(rows.drop(columns="quality"))


@pytest.fixture
def registry(tmp_path):
    """Its v1 is current, and its v2 needs a further column."""
    rows = graded_rows()
    registry = Registry(tmp_path / "work", "shop")
    for name, log in {"v1": rows, "v2": rows.assign(margin=rows["quality"] * 2)}.items():
        with pipeline(project(tmp_path / name, log)) as stages:
            shutil.copytree(stages.publish().path, registry.folder / name)
    promote(registry, "v1")
    return registry


def test_a_version_that_would_refuse_recent_requests_waits_for_the_callers(registry, monkeypatch):
    monkeypatch.setattr(callers, "RECENT_REQUESTS", 5)
    with in_process(registry.workdir) as api:
        posted(api, "/rank", **BODY)
        promote(registry, "v2")
        api.service.refresh()
        health = api.get("/health").json()
        assert (health["status"], health["model"]) == ("stale", "shop@v1")
        assert "shop@v2 is held back" in health["problem"]
        assert "'margin'" in health["problem"]
        assert posted(api, "/rank", **BODY)["model"] == "shop@v1"
        for _ in range(5):
            posted(api, "/rank", **BODY, query={"margin": 1})
        api.service.refresh()
        health = api.get("/health").json()
    assert (health["status"], health["model"]) == ("ok", "shop@v2")


def test_a_restart_holds_it_back_too(registry, tmp_path):
    with in_process(registry.workdir, log=str(tmp_path / "log")) as api:
        answer = posted(api, "/rank", **BODY, query={"pin": 1})
    assert "the next training makes it a feature" in answer["warnings"][0]
    promote(registry, "v2")
    with in_process(registry.workdir, log=str(tmp_path / "log")) as api:
        assert posted(api, "/rank", **BODY)["model"] == "shop@v1"
        assert api.get("/health").json()["status"] == "stale"
    with in_process(registry.workdir, model="shop@v2") as api:
        assert api.get("/health").json()["model"] == "shop@v2"


@pytest.mark.parametrize(("n_odd", "is_held_back"), [(3, False), (4, True)])
def test_a_stray_request_holds_no_version_back(stocked, n_odd, is_held_back):
    noted = callers.Callers(is_strict=False, asked_as=None)
    for number in range(callers.BUSY):
        odd = {"keywords": ["a", "b"]} if number < n_odd else {}
        query = Query(QUERY | odd, arrival=str(number))
        for _ in range(2):  # once as it is answered, and once from the store
            noted.note(query, Candidates.of(ITEMS))
    assert bool(noted.refusals(Ranker.load(stocked.current().path))) == is_held_back


def test_a_start_beside_a_worker_that_restores_the_store_is_not_held_back_for_good(stocked):
    def answer(number, **query):
        shown = {"items": ITEMS[:1], "engine_ranks": [1]}
        return Answer(time=now(), search_id=str(number), model=None, query=QUERY | query, **shown)

    with closing(open_store(None, stocked.workdir / "store", "shop")) as store:
        store.append(answer(0, keywords=["a", "b"]))
        with in_process(stocked.workdir) as api:
            assert api.get("/health").json()["status"] == "stale"
            for number in range(callers.BUSY):
                store.append(answer(number), timeout=10)
            assert eventually(lambda: api.get("/health").json()["model"], 20) == "shop@v1"
