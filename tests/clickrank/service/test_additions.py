"""`add`, through the service: what it learns from its own log, and how it goes with the rest."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.experiments.design import start_experiment
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import roll_up
from clickrank.monitoring.searches import query_lists
from clickrank.simulation.keywords import KeywordShop
from clickrank.simulation.shop import CLICK_CHANCE, START, Shop
from clickrank.traffic.log import read_log
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted
from tests.clickrank.service.shops import ids
from tests.helpers import ROOT, TESTER, edit, labelled, pipeline, run_gate

SHOP = KeywordShop(Shop(items=400, users=300), synonyms=0)
TITLES = SHOP.catalog.set_index("product_id")["title"]
SNEAKERS = SHOP.search("sneakers")
LATER = START.timestamp() + 2 * 86_400


def search(api, text, user="u1", time=LATER, items=None, **options):
    query = {"keywords": text, "device": "phone", "user_id": user, "timestamp": time}
    query |= options.pop("query", {})
    items = SHOP.search(text) if items is None else items
    return posted(api, "/rank", query=query, items=items, **options)


def click(api, answer, items, time=LATER):
    event = {"event": "click", "search_id": answer["search_id"], "timestamp": time + 5}
    if items:
        posted(api, "/events", events=[event | {"product_id": id} for id in items])


def added(answer):
    return [item["id"] for item in answer["items"] if item.get("added")]


def shop_for_a_day(api):
    """Three visitors find no trainers and go on to sneakers. Two do so from a private text."""
    random = np.random.default_rng(0)
    for number, wish in enumerate(SHOP.wishes(500, 0)):
        time = START.timestamp() + 150 * number
        answer = search(api, wish.typed, wish.user, time, limit=10)
        chances = CLICK_CHANCE[wish.relevance[list(map(int, ids(answer)))]]
        is_clicked = random.random(len(chances)) < chances / np.arange(1, len(chances) + 1) ** 0.5
        click(api, answer, np.array(ids(answer))[is_clicked].tolist(), time)
    firsts = ["Trainers", "trainers", "TRAINERS", "gift for ada", "gift for ada"]
    for number, text in enumerate(firsts):
        time = START.timestamp() + 1_000 * number
        assert not search(api, text, f"new {number}", time)["items"]
        click(api, search(api, "sneakers", f"new {number}", time + 20), SNEAKERS[:2], time + 20)


def write_config(folder):
    config = folder / "shop.toml"
    config.write_text((ROOT / "docs/service.md").read_text().split("```toml")[1].split("```")[0])
    SHOP.catalog.to_parquet(folder / "catalog.parquet")
    edit(config, data={"items": "catalog.parquet"}, gate={"enabled": False, "watch": 0})
    return edit(config, train={"rounds": 40})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("additions")
    with in_process(folder / "work", log=str(folder / "traffic")) as api:
        shop_for_a_day(api)
    with pipeline(write_config(folder)) as stages:
        run_gate(stages)
    return folder


@pytest.fixture
def api(trained, tmp_path):
    shutil.copytree(trained / "work" / "models", tmp_path / "work" / "models")
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        api.registry, api.log = Registry(tmp_path / "work", "shop"), tmp_path / "traffic"
        yield api


def answers(api):
    return [record for record in read_log(api.log) if record.type == "answer"]


def test_nothing_is_added_unless_the_caller_asks(api):
    assert search(api, "trainers")["items"] == []
    assert [answer.is_miss for answer in answers(api)] == [True]


def test_a_query_gets_the_items_of_the_one_that_three_visitors_typed_next(api):
    answer = search(api, "Trainers", add=5, explain=True)
    assert set(SNEAKERS[:2]) <= set(added(answer)) <= set(SNEAKERS)
    for item in answer["items"]:
        assert item["engine_rank"] is None
        assert item["reasons"][0]["text"] == "chosen for 'sneakers'"
    assert not search(api, "gift for ada", add=5)["items"]


def test_what_fewer_than_three_visitors_typed_is_in_no_lesson_or_export(trained, tmp_path):
    lessons = trained / "work" / "models" / "shop" / "v1" / "lessons"
    texts = pd.read_parquet(lessons / "queries.parquet")["text"].tolist()
    assert "trainers" in texts
    assert not any("ada" in text.split() for text in texts)
    flags = ["--model", "shop", "--workdir", str(trained / "work")]
    assert main(["export", *flags, "--synonyms", str(tmp_path / "synonyms.txt")]) == 0
    lines = (tmp_path / "synonyms.txt").read_text().splitlines()
    assert [line for line in lines if "trainers" in line] == ["trainers => trainers, sneakers"]


@pytest.mark.parametrize("text", ["snekers", "sneakesr", "Ｓｎｅａｋｅｒ", "black sneakrs"])  # noqa: RUF001
def test_a_typo_gets_the_items_that_were_meant_and_no_others(api, text):
    found = added(search(api, text, add=30))
    assert found
    assert set(found) <= set(SNEAKERS)


@pytest.mark.parametrize("text", ["cordless drill", "zzzz", "", None, "?!", "word " * 1_500])
def test_an_unrelated_query_gets_nothing(api, text):
    assert search(api, text, items=[], add=10)["items"] == []


def test_added_items_are_ranked_with_the_engines_and_never_repeat_them(api):
    sofas = SHOP.search("sofa")[:8]
    answer = search(api, "sneakers", items=[SNEAKERS[0], *sofas], add=3)
    assert len(added(answer)) == 3
    assert sorted(ids(answer)) == sorted([SNEAKERS[0], *sofas, *added(answer)])


def test_an_added_item_scores_as_if_the_engine_had_it_third(api):
    """Until the log has enough of them. Last place would bury it."""
    sent = SNEAKERS[2:]
    answer = search(api, "sneakers", items=sent, add=1, record=False)
    (extra,) = added(answer)
    third = search(api, "sneakers", items=[*sent[:2], extra, *sent[2:]], record=False)
    scores = ({item["id"]: item["score"] for item in own["items"]} for own in (answer, third))
    assert next(scores)[extra] == pytest.approx(next(scores)[extra])


def test_filters_hide_rules_and_deletions_hold_for_added_items(api):
    first, second, *others = added(search(api, "snekers", add=30, record=False))
    api.delete(f"/items/{first}").raise_for_status()
    api.put("/rules", json=[{"action": "hide", "items": {"id": second}}]).raise_for_status()
    assert set(added(search(api, "snekers", add=len(others)))) == set(others)
    colour = TITLES[others[-1]].split()[0].lower()
    found = added(search(api, "snekers", add=1, filter={"colour": colour}))
    assert [TITLES[id].lower() for id in found] == [f"{colour} sneakers"]


@pytest.mark.parametrize("has_model", [False, True])
def test_a_pin_adds_its_item_where_its_rule_applies(api, tmp_path, has_model):
    pin = {"action": "pin", "position": 1, "items": {"id": "00007"}, "when": {"keywords": "sofa"}}
    with in_process(tmp_path / "empty", log=str(tmp_path / "other")) as bare:
        api = api if has_model else bare
        answer = search(api, "SOFA", add=1, rules=[pin], explain=True)
        assert ids(answer)[:1] == added(answer) == ["00007"]
        assert answer["items"][0]["reasons"][0]["text"] == "pinned by a rule"
        assert "00007" not in ids(search(api, "sofa", rules=[pin]))
        assert "00007" not in ids(search(api, "stool", add=1, rules=[pin]))


def test_later_pages_keep_the_added_items(api):
    whole = added(search(api, "snekers", add=6, record=False))
    first = search(api, "snekers", add=6, limit=3)
    later = {"query": {"search_id": first["search_id"]}, "offset": 3, "limit": 3}
    second = search(api, "snekers", **later)
    assert not second["warnings"]
    assert added(first) + added(second) == whole
    assert len(whole) == 6


def test_a_sorted_page_and_a_late_answer_add_nothing(api, tmp_path):
    assert not search(api, "snekers", add=5, keep_order=True)["items"]
    with in_process(api.registry.workdir, deadline_ms=1e-6) as hurried:
        answer = search(hurried, "snekers", add=5)
    assert (answer["model"], answer["items"]) == (None, [])


def test_the_engines_arm_of_an_ab_test_adds_nothing(api):
    start_experiment(api.registry, "engine", "v1", TESTER, split=0.5)
    api.service.refresh()
    by_arm = {}
    for number in range(20):
        answer = search(api, "snekers", f"visitor {number}", add=5)
        by_arm.setdefault(answer["arms"][0], set()).add(len(answer["items"]))
    assert by_arm == {"engine": {0}, "shop@v1": {5}}


def test_interleaved_with_the_engine_an_added_item_counts_for_the_version(api):
    start_experiment(api.registry, "engine", "v1", TESTER)
    api.service.refresh()
    search(api, "sneakers", items=SNEAKERS[2:4], add=4)
    (answer,) = answers(api)
    teams = dict(zip(answer.items, answer.teams, strict=True))
    assert [teams[id] for id in answer.added] == [1] * 4


def test_the_log_trains_without_an_engine_rank_for_added_items(api, tmp_path):
    answer = search(api, "sneakers", items=SNEAKERS[2:5], add=2)
    click(api, answer, added(answer)[:1])
    rows = labelled(write_config(tmp_path))[0].set_index("product_id")
    assert rows["engine_rank"][SNEAKERS[2:5]].tolist() == [1, 2, 3]
    assert rows["engine_rank"][added(answer)].isna().all()
    assert rows["__grade"][added(answer)].tolist() == [1, 0]


def test_an_added_item_that_nobody_chooses_loses_its_place(api, trained, tmp_path):
    shutil.copytree(trained / "traffic", api.log, dirs_exist_ok=True)
    liked, ignored = added(search(api, "snekers", add=2, record=False))
    for number in range(120):
        answer = search(api, "snekers", f"visitor {number}", LATER + number, add=2)
        click(api, answer, [liked], LATER + number)
    with pipeline(write_config(tmp_path)) as stages:
        assert run_gate(stages).outcome == "promoted"
    api.service.refresh()
    found = added(search(api, "snekers", add=30))
    assert liked in found
    assert ignored not in found


def test_a_past_search_is_explained_with_its_added_items(api):
    answer = search(api, "trainers", items=SHOP.search("sofa")[:2], add=2)
    past = api.get(f"/searches/{answer['search_id']}").json()
    assert past["reproduced"], past["notes"]
    unranked = [item for item in past["items"] if item["engine_rank"] is None]
    assert [item["id"] for item in unranked] == added(answer)
    assert unranked[0]["reasons"][0]["text"] == "chosen for 'sneakers'"


def test_the_roll_up_lists_queries_without_results_as_they_were_typed(api):
    for number, text in enumerate(["Snekers", "Snekers", "SNEKERS ", "zzzz", "sofa"]):
        answer = search(api, text, f"visitor {number}", add=1)
        click(api, answer, added(answer) if number < 2 else [])
    search(api, "Snekers", "visitor 0", add=1, query={"search_id": answers(api)[0].search_id})
    roll_up(api.registry, [api.log])
    missed = query_lists(Days(api.registry)).missed
    (item,) = answers(api)[0].added
    rows = missed[["words", "searches", "clicked", "added"]].to_numpy().tolist()
    assert rows == [["Snekers", 3, 2, {item: 2}], ["zzzz", 1, 0, {}]]
    for path in (
        "searches",
        f"search?id={answers(api)[0].search_id}",
        "try?q.keywords=sofas&add=3",
    ):
        assert "dded" in api.get(f"/console/{path}").raise_for_status().text


def test_a_change_is_estimated_on_a_log_with_added_items_and_without_any(api, tmp_path, capsys):
    for number, wish in enumerate(SHOP.wishes(150, 1)):
        answer = search(api, wish.typed, wish.user, LATER + number, add=5 * (number % 2), limit=10)
        click(api, answer, ids(answer)[number % 3 :][:1], LATER + number)
    (tmp_path / "draft.json").write_text('[{"action": "bury", "items": {"colour": "black"}}]')
    flags = ["--model", "shop", "--workdir", str(api.registry.workdir), "--log", str(api.log)]
    assert main(["evaluate", *flags, "--rules", str(tmp_path / "draft.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["changed"] > 0


def test_python_adds_the_same_items_with_the_same_scores(api):
    query = {"device": "phone", "user_id": "u1", "timestamp": LATER}
    lists = {"snekers": [], "sneakers": SNEAKERS[2:6]}
    rows = [
        query | {"keywords": text, "product_id": id}
        for text, items in lists.items()
        for id in items or [None]
    ]
    ranked = Ranker.load("shop", workdir=api.registry.workdir).rank(pd.DataFrame(rows), add=2)
    for text, items in lists.items():
        answer = search(api, text, items=items, add=2, record=False)
        own = ranked[ranked["keywords"] == text]
        assert own["product_id"].tolist() == ids(answer)
        assert own["product_id"][own["added"]].tolist() == added(answer)
        assert own["score"].tolist() == pytest.approx([item["score"] for item in answer["items"]])


def test_any_spelling_of_a_query_has_the_same_activity_and_scores(api):
    click(api, search(api, "SNEAKERS", "other", LATER - 60), SNEAKERS[3:4], LATER - 60)
    spellings = ["sneakers", " Sneakers", "ｓｎｅａｋｅｒｓ"]  # noqa: RUF001
    lists = [search(api, text, items=SNEAKERS, record=False)["items"] for text in spellings]
    assert lists[0] == lists[1] == lists[2]
    ranker = Ranker.load("shop", workdir=api.registry.workdir)
    query = {"keywords": "Sneakers", "device": "phone", "user_id": "u1", "timestamp": LATER}
    from_log = ranker.score(pd.DataFrame(query | {"product_id": SNEAKERS}), activity=api.log)
    assert sorted(from_log, reverse=True) == pytest.approx([item["score"] for item in lists[0]])
