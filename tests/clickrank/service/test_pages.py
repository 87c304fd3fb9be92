"""Pages, reloads and trials."""

import shutil

import pytest

from clickrank.experiments.design import start_experiment, stop_experiment
from clickrank.model.registry import Registry
from clickrank.traffic.log import read_log
from tests.clickrank.service.servers import in_process, metrics, posted, touches
from tests.clickrank.service.shops import ids
from tests.helpers import TESTER, edit, labelled, promote

ITEMS = [f"{number:05}" for number in range(25)]
QUERY = {"keywords": "cheap bags", "device": "phone", "user_id": "new", "price": 30}


def page(api, number, first=None, items=ITEMS, **more):
    query = QUERY | ({"search_id": first["search_id"]} if first else {})
    return posted(api, "/rank", query=query, items=items, limit=10, offset=10 * number, **more)


def click(api, answer, place=0):
    event = {"search_id": answer["search_id"], "item_id": ids(answer)[place], "event": "click"}
    assert posted(api, "/events", **event)["accepted"] == 1


def test_pages_hold_each_item_once_whatever_happens_between_them(workdir, place, tmp_path):
    registry = Registry(workdir, "shop")
    shutil.copytree(registry.folder / "v1", registry.folder / "v2")
    start_experiment(registry, "engine", "v1", TESTER)
    flags = {"store": place[0], "log": str(tmp_path / "log"), "explore": 1}
    with in_process(workdir, **flags) as one, in_process(workdir, **flags) as other:
        first = page(one, 0)
        click(one, first, 7)
        second = page(other, 1, first)
        click(other, second)
        stop_experiment(registry, TESTER)
        promote(registry, "v2")
        one.service.refresh()
        assert one.get("/health").json()["model"] == "shop@v2"
        third = page(one, 2, first)
        assert ids(page(other, 0, first)) == ids(first)
        assert ids(page(other, 3, first)) == []
    pages = first, second, third
    assert sorted(id for each in pages for id in ids(each)) == ITEMS
    assert {(each["model"], each["experiment"]) for each in pages} == {
        ("shop@v1", first["experiment"])
    }
    scores = [item["score"] for each in pages for item in each["items"]]
    assert scores == sorted(scores, reverse=True)

    rows, result = labelled(edit(tmp_path / "config.toml", data={"interactions": "log"}))
    rows = rows.sort_values("position")
    assert result["queries"] == 1
    assert rows["item_id"].tolist() == [id for each in pages for id in ids(each)]
    assert rows["position"].tolist() == list(range(1, 26))
    assert rows.loc[rows["__grade"] > 0, "position"].tolist() == [8, 11]
    assert result["counts"]["duplicate events merged"] == 0


def test_items_that_come_and_go_move_no_other_to_an_earlier_page(workdir):
    with in_process(workdir) as api:
        whole = ids(posted(api, "/rank", query=QUERY, items=ITEMS, record=False))
        first = page(api, 0)
        changed = ["fresh", *(id for id in reversed(ITEMS) if id not in (whole[0], whole[12]))]
        assert ids(first) == whole[:10]
        assert ids(page(api, 1, first, changed)) == whole[10:12] + whole[13:20]
        assert ids(page(api, 2, first, changed)) == [*whole[20:], "fresh"]


def test_only_the_page_counts_as_shown(workdir):
    with in_process(workdir) as api:
        page(api, 0)
        api.service.catch_up()
        assert touches(api) == 10


def test_a_later_page_of_an_unknown_search_says_so(workdir):
    with in_process(workdir) as api:
        answer = page(api, 1, {"search_id": "forgotten"})
        assert len(answer["items"]) == 10
        assert "may repeat or skip" in answer["warnings"][0]
        for wrong in ({"limit": 0}, {"offset": -1}, {"limit": "3"}, {"record": "no"}):
            assert (
                api.post("/rank", json={"query": QUERY, "items": ITEMS} | wrong).status_code == 422
            )


def test_a_first_page_past_the_deadline_is_continued_in_the_engines_order(workdir):
    with in_process(workdir, deadline_ms=1e-6) as api:
        first = page(api, 0)
    with in_process(workdir, deadline_ms=1e-6) as api:
        second = page(api, 1, first)
    assert ids(first) + ids(second) == ITEMS[:20]
    assert second["warnings"] == []


@pytest.mark.parametrize("is_same_worker", [True, False])
def test_a_page_that_is_asked_for_at_once_follows_a_late_one(workdir, is_same_worker):
    flags = {"deadline_ms": 1e-6}
    with in_process(workdir, **flags) as one, in_process(workdir, **flags) as other:
        for _ in range(30):
            first = page(one, 0)
            second = page(one if is_same_worker else other, 1, first)
            assert (ids(first) + ids(second), second["warnings"]) == (ITEMS[:20], [])


@pytest.mark.parametrize("explore", [0, 1])
def test_a_reload_is_the_same_search_until_the_visitor_touches_something(
    workdir, tmp_path, explore
):
    with in_process(workdir, log=str(tmp_path / "log"), explore=explore) as api:
        first, *reloads = (posted(api, "/rank", query=QUERY, items=ITEMS) for _ in range(3))
        assert [(each["search_id"], ids(each)) for each in reloads] == [
            (first["search_id"], ids(first))
        ] * 2
        assert len(list(read_log(tmp_path / "log"))) == 1
        click(api, first, 20)
        later = posted(api, "/rank", query=QUERY, items=ITEMS)
    assert later["search_id"] != first["search_id"]
    assert ids(later).index(ids(first)[20]) < 10


def test_strangers_who_ask_the_same_are_different_searches(workdir):
    query = QUERY | {"user_id": None}
    with in_process(workdir) as api:
        answers = [posted(api, "/rank", query=query, items=ITEMS) for _ in range(2)]
    assert answers[0]["search_id"] != answers[1]["search_id"]


def test_exploring_before_any_model_gives_a_reload_the_same_swaps(tmp_path):
    with in_process(tmp_path, log=str(tmp_path / "log"), explore=1) as api:
        first, again, other = (
            ids(posted(api, "/rank", query=QUERY | {"user_id": user}, items=ITEMS))
            for user in ("a", "a", "b")
        )
    assert ITEMS != first == again != other


def test_a_trial_leaves_no_trace(workdir, tmp_path):
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        trial = page(api, 0, record=False)
        assert api.service.model.active.current.keeper.activity.n_bytes == 0
        assert metrics(api)["clickrank_candidates_total",] == 0
        assert api.service.recorder.store().status().last_position == 0
        assert list(read_log(tmp_path / "log")) == []
        real = page(api, 0)
    assert ids(real) == ids(trial)
    assert real["search_id"] != trial["search_id"]


def test_an_experiments_answers_name_the_versions_that_rank(workdir, tmp_path):
    registry = Registry(workdir, "shop")
    shutil.copytree(registry.folder / "v1", registry.folder / "v2")
    start_experiment(registry, "engine", "v2", TESTER)
    with in_process(workdir, log=str(tmp_path / "log")) as api:
        for said in (page(api, 0), api.get("/health").json()):
            assert (said["model"], said["arms"]) == ("shop@v2", ["engine", "shop@v2"])
