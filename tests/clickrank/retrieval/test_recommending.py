"""`Ranker.recommend`, the command and the route."""

import shutil

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, InputWarning, Ranker
from clickrank.experiments.design import start_experiment
from clickrank.model.registry import Registry
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.retrieval import shop
from tests.clickrank.service.servers import in_process, posted, scores
from tests.clickrank.service.shops import ids
from tests.helpers import TESTER, edit, n_signatures, pipeline, roll_back, run_gate

NOW = shop.after(600)
EVENTS = [
    {"session": "new", "time": shop.after(500).isoformat(), "item": "040", "event": "purchase"},
    {"session": "new", "time": shop.after(560).isoformat(), "item": "041", "event": "view"},
]
VISITOR = {"session": "new", "time": NOW.isoformat()}


@pytest.fixture
def workdir(tmp_path, tmp_path_factory):
    shutil.copytree(
        shop.trained(tmp_path_factory.mktemp)[0] / "models", tmp_path / "work" / "models"
    )
    return tmp_path / "work"


@pytest.fixture
def ranker(workdir):
    return Ranker.load("shop", workdir=workdir)


@pytest.fixture
def api(workdir):
    with in_process(workdir, log=str(workdir / "log")) as client:
        posted(client, "/events", events=EVENTS)
        yield client


def items(ranker, request=VISITOR, activity=EVENTS, **options):
    found = ranker.recommend(pd.DataFrame([request]), pd.DataFrame(activity), **options)
    return found["item"].tolist()


def test_each_request_gets_its_rows_best_first(ranker):
    requests = pd.DataFrame({"session": ["new", "other"], "time": NOW, "note": "x"}, ["a", "b"])
    found = ranker.recommend(requests, pd.DataFrame(EVENTS), limit=5)
    assert list(found) == ["session", "time", "note", "item", "score", "rank"]
    assert found.index.tolist() == ["a"] * 5 + ["b"] * 5
    assert found["rank"].tolist() == [1, 2, 3, 4, 5] * 2
    assert found.loc["a", "score"].is_monotonic_decreasing
    assert found["item"].iloc[0] == "042"
    assert shop.family_of(found.loc["a", "item"]) == ["f5"] * 5
    assert list(ranker.recommend(requests[:0])) == list(found)


def test_seen_and_bought_items_can_be_left_out(ranker):
    assert {"040", "041"} <= set(items(ranker))
    assert {"040", "041"} & set(items(ranker, exclude="bought")) == {"041"}
    assert not {"040", "041"} & set(items(ranker, exclude="seen"))


def test_like_this_item_and_goes_with_this_cart(ranker):
    alike = items(ranker, {"item": "081"}, [], limit=7)
    assert sorted(alike) == [f"{n:03}" for n in range(80, 88) if n != 81]
    with_cart = items(ranker, VISITOR | {"item": ["081", "017"]}, limit=12)
    assert set(shop.family_of(with_cart)) == {"f10", "f2"}
    assert not {"081", "017"} & set(with_cart)


def test_an_item_without_events_has_neighbours_from_the_catalog(ranker):
    assert shop.family_of(items(ranker, {"item": shop.COLD}, [], limit=5)) == ["f3"] * 5
    assert shop.COLD in items(ranker, {"item": "025"}, [], limit=100)


def test_a_stranger_gets_what_is_trending(ranker):
    stranger = VISITOR | {"session": "stranger"}
    assert shop.family_of(items(ranker, stranger, [], limit=3)) == ["f0"] * 3
    rush = [EVENTS[1] | {"session": f"r{n}", "item": "470"} for n in range(100)]
    assert items(ranker, stranger, rush)[0] == "470"


def test_rules_hide_pin_and_still_fill_the_list(ranker):
    rules = [
        {"action": "hide", "items": {"price": {"min": 11}}},
        {"action": "pin", "items": {"id": "476"}, "position": 2},
    ]
    found = items(ranker, rules=rules, limit=30)
    assert (len(found), found[1]) == (30, "476")
    assert shop.CATALOG.set_index("item")["price"][found].max() == 10


def test_mistakes_are_named(ranker, tmp_path_factory):
    with pytest.warns(InputWarning, match="none of the columns 'session'"):
        items(ranker, {"sesion": "new"})
    with pytest.warns(InputWarning, match="does not know the item '81'"):
        items(ranker, {"item": 81})
    with pytest.raises(ClickrankError, match="from 1 to 1,000"):
        items(ranker, limit=0)
    with pytest.raises(ClickrankError, match="not 'viewed'"):
        items(ranker, exclude="viewed")


def test_a_search_model_does_not_recommend(result):
    with pytest.raises(ClickrankError, match=r"without \[recommend\]"):
        Ranker.load(result["model"]).recommend(pd.DataFrame([VISITOR]))


def test_the_command_and_the_route_agree_with_the_method(ranker, api, workdir):
    pd.DataFrame([VISITOR]).to_csv(workdir / "in.csv", index=False)
    pd.DataFrame(EVENTS).to_csv(workdir / "events.csv", index=False)
    files = {"input": "in.csv", "output": "out.parquet", "activity": "events.csv"}
    flags = [f"--{flag}={workdir / name}" for flag, name in files.items()]
    assert main(["recommend", "--model=shop", f"--workdir={workdir}", *flags]) == 0
    expected = ranker.recommend(pd.DataFrame([VISITOR]), pd.DataFrame(EVENTS))
    assert pd.read_parquet(workdir / "out.parquet")["item"].tolist() == expected["item"].tolist()

    before = n_signatures()
    answer = posted(api, "/recommend", query=VISITOR)
    assert list(scores(answer).values()) == pytest.approx(expected["score"].tolist(), abs=1e-5)
    assert ids(answer)[:6] == expected["item"].tolist()[:6]
    passed = [event | {"session": "passed"} for event in EVENTS]
    other = posted(api, "/recommend", query=VISITOR | {"session": "passed"}, activity=passed)
    assert ids(other)[0] == "042"
    assert n_signatures() == before


def test_rank_blends_the_model_with_the_order_of_the_engine(ranker, api):
    engine = ["300", "301", "302", "042", "303"]
    answer = posted(api, "/rank", query=VISITOR, items=engine, record=False)
    assert ids(answer)[:2] == ["042", "300"]
    frame = pd.DataFrame(VISITOR | {"item": engine})
    expected = ranker.score(frame, pd.DataFrame(EVENTS))
    assert [scores(answer)[id] for id in engine] == pytest.approx(expected, abs=1e-5)
    reasons = ranker.explain(frame, pd.DataFrame(EVENTS))
    np.testing.assert_allclose(reasons.sum(axis=1), expected, atol=1e-4)
    np.testing.assert_allclose(reasons["(engine's order)"], -np.log([1, 2, 3, 4, 5]))
    stranger = frame.assign(session="stranger")
    np.testing.assert_allclose(
        ranker.explain(stranger).sum(axis=1), ranker.score(stranger), atol=1e-4
    )


def test_pages_repeat_nothing_after_a_click(api):
    first = posted(api, "/recommend", query=VISITOR, limit=10)
    posted(api, "/events", session="new", item="400", time=shop.after(610).isoformat())
    query = VISITOR | {"search_id": first["search_id"], "time": shop.after(620).isoformat()}
    later = [posted(api, "/recommend", query=query, limit=10, offset=n) for n in range(10, 130, 10)]
    shown = [id for page in (first, *later) for id in ids(page)]
    assert len(set(shown)) == len(shown) == 130
    fresh = posted(api, "/recommend", query={"session": "new", "time": query["time"]})
    assert ids(fresh)[0] == "401"


def test_the_live_catalog_counts(api):
    api.delete("/items/042")
    posted(api, "/items", items=[{"id": "043", "price": 99}, {"id": "fresh", "family": "f7"}])
    hide = [{"action": "hide", "items": {"price": {"min": 50}}}]
    assert not {"042", "043"} & set(ids(posted(api, "/recommend", query=VISITOR, rules=hide)))
    alike = posted(api, "/recommend", query={"item": "fresh"}, limit=4)
    assert (shop.family_of(ids(alike)), alike["warnings"]) == (["f7"] * 4, [])


def test_what_the_newest_catalog_lacks_is_not_recommended_by_any_version(ranker, api, workdir):
    def recommended():
        api.service.refresh()
        served = set(ids(posted(api, "/recommend", query=VISITOR))) & {"042", "043", "044"}
        assert served == set(items(ranker)) & {"042", "043", "044"}
        return served

    assert recommended() == {"042", "043", "044"}
    posted(api, "/items", items=[{"id": "043", "price": 5}])
    api.delete("/items/044")
    config = shop.write(workdir.parent, shop.views(), gate={"enabled": False})
    shop.CATALOG.drop(index=[42, 43]).to_csv(workdir.parent / "items.csv", index=False)
    with pipeline(config) as stages:
        assert run_gate(stages).outcome == "promoted"
    assert recommended() == set()
    roll_back(Registry(workdir, "shop"))
    posted(api, "/items", items=[{"id": "042"}])
    assert recommended() == {"042"}


def test_the_method_and_the_command_follow_the_live_catalog_too(ranker, api, workdir):
    api.delete("/items/042")
    posted(api, "/items", items=[{"id": "043", "in_stock": 0}, {"id": "fresh", "family": "f7"}])
    assert api.put("/rules", json=[{"action": "hide", "items": {"in_stock": 0}}]).is_success
    found = items(ranker)
    assert (len(found), {"042", "043"} & set(found)) == (20, set())
    assert shop.family_of(items(ranker, {"item": "fresh"}, [], limit=4)) == ["f7"] * 4

    pd.DataFrame({"item": ["041"]}).to_csv(workdir / "in.csv", index=False)
    pd.DataFrame(EVENTS).to_csv(workdir / "events.csv", index=False)
    files = {"input": "in.csv", "output": "out.parquet", "activity": "events.csv"}
    flags = [f"--{flag}={workdir / name}" for flag, name in files.items()]
    assert main(["recommend", "--model=shop", f"--workdir={workdir}", "--limit=5", *flags]) == 0
    alike = pd.read_parquet(workdir / "out.parquet")["item"]
    assert sorted(alike) == ["040", "044", "045", "046", "047"]


def test_past_the_deadline_it_answers_with_what_is_trending(workdir):
    with in_process(workdir, deadline_ms=1e-6) as api:
        answer = posted(api, "/recommend", query=VISITOR, limit=3)
    assert (shop.family_of(ids(answer)), answer["model"]) == (["f0"] * 3, None)


def test_past_the_deadline_the_visitors_items_are_still_left_out(workdir):
    with in_process(workdir, deadline_ms=1e-6) as api:
        trending = ids(posted(api, "/recommend", query=VISITOR, limit=8))
        bought, seen, passed = trending[:3]
        posted(api, "/events", events=[EVENTS[0] | {"item": bought}, EVENTS[1] | {"item": seen}])

        def late(**more):
            return posted(api, "/recommend", query=VISITOR, limit=5, **more)

        assert ids(late(exclude="bought")) == trending[1:6]
        assert ids(late(exclude="seen")) == trending[2:7]
        assert ids(late(exclude="seen", activity=[EVENTS[1] | {"item": passed}])) == trending[3:]
        with api.service.model.active.current.keeper.activity.lock:
            unsure = late(exclude="seen")
    assert ids(unsure) == []
    assert "could not be read in time" in unsure["warnings"][1]


def test_answers_are_logged_interleaved_and_trained_on(api, workdir, tmp_path):
    start_experiment(Registry(workdir, "shop"), "engine", "v1", TESTER)
    api.service.refresh()
    answer = posted(api, "/recommend", query=VISITOR)
    assert answer["arms"] == ["engine", "shop@v1"]
    click = {"search_id": answer["search_id"], "item": "043", "event": "click"}
    posted(api, "/events", **click, time=shop.after(700).isoformat())
    (logged,) = [record for record in read_log(workdir / "log") if record.type == "answer"]
    assert logged.is_recommendation
    assert (logged.items, len(logged.teams)) == (ids(answer), 20)

    config = shop.write(tmp_path, shop.views())
    with pipeline(edit(config, data={"interactions": ["views.csv", "work/log"]})) as stages:
        assert stages.sessions().rows == len(shop.views()) + 3
        assert stages.activity().spec.end == shop.after(700).timestamp()
