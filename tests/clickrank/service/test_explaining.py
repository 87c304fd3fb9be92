import json
import shutil

import pytest

from clickrank.experiments.design import start_experiment
from clickrank.model.registry import Registry
from flows.cli.main import main
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import TESTER, edit, pipeline, promote, run_gate

REQUEST = {"query": shops.QUERY, "items": shops.ITEMS}


def reasons(answer):
    return {item["id"]: item["reasons"] for item in answer["items"]}


def test_an_explained_answer_is_the_same_answer_with_its_causes(stocked, monkeypatch):
    monkeypatch.setattr("clickrank.ranking.reasons.MAX_REASONS", 99)
    pin = {"name": "ours", "action": "pin", "position": 1, "items": {"id": shops.ITEMS[-1]}}
    with in_process(stocked.workdir) as api:
        plain = posted(api, "/rank", **REQUEST)
        explained = posted(api, "/rank", **REQUEST, explain=True)
        pinned = posted(api, "/rank", **REQUEST, explain=True, rules=[pin])["items"][0]
    assert scores(explained) == scores(plain)
    assert set(plain["items"][0]) == {"id", "score"}
    assert (pinned["id"], pinned["engine_rank"], pinned["rules"]) == (shops.ITEMS[-1], 20, ["ours"])
    mean = sum(scores(plain).values()) / len(shops.ITEMS)
    prices = shops.CATALOG.set_index("product_id")["price"]
    for item in explained["items"]:
        assert item["engine_rank"] == shops.ITEMS.index(item["id"]) + 1
        effects = [own["effect"] for own in item["reasons"]]
        assert sum(effects) == pytest.approx(item["score"] - mean, abs=0.005)
        for own in item["reasons"]:
            if own["column"] == "price" and own["value"]:
                assert own["value"] == pytest.approx(prices[item["id"]])
                assert own["text"] == f"price: {own['value']:.4g}"


def test_a_past_search_is_explained_as_of_its_time(tmp_path, tmp_path_factory, capsys):
    registry = shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity=True)
    with in_process(registry.workdir, log=str(tmp_path / "log")) as api:

        def click(answer, place):
            item = shops.ids(answer)[place]
            posted(api, "/events", search_id=answer["search_id"], item_id=item, event="click")

        click(posted(api, "/rank", **REQUEST), 3)
        then = posted(api, "/rank", query=shops.QUERY, items=shops.ITEMS[1:], limit=8, explain=True)
        route = f"/searches/{then['search_id']}"
        click(then, 1)
        posted(api, "/items", items=[{"id": id, "price": 1, "rating": 1} for id in shops.ITEMS])
        past = api.get(route).json()
        assert shops.ids(past) == shops.ids(then)
        assert past["items"][1]["events"] == ["click"]
        assert past["reproduced"] == (reasons(past) == reasons(then))
        assert past["reproduced"] or "clickrank explain" in past["notes"][0]
        assert api.get("/searches/unknown").status_code == 404

    command = ["explain", then["search_id"], "--model", "shop", "--workdir", str(registry.workdir)]
    capsys.readouterr()
    assert main([*command, "--json"]) == 0
    replayed = json.loads(capsys.readouterr().out)
    assert replayed["reproduced"]
    assert reasons(replayed) == reasons(then)

    promote(registry, "v2")
    shutil.rmtree(registry.folder / "v1")
    assert main(command) == 0
    assert "can no longer be reproduced" in capsys.readouterr().out


def test_an_interleaved_search_has_the_scores_of_the_model_that_it_names(tmp_path):
    config = shops.write(tmp_path)
    for rounds in (2, 30):
        with pipeline(edit(config, train={"rounds": rounds})) as stages:
            run_gate(stages)
    registry = Registry(tmp_path / "work", "shop")
    with in_process(registry.workdir) as api:
        alone = posted(api, "/rank", **REQUEST)
    start_experiment(registry, "v1", "v2", TESTER)
    with in_process(registry.workdir, log=str(tmp_path / "log")) as api:
        then = posted(api, "/rank", **REQUEST)
        past = api.get(f"/searches/{then['search_id']}").json()
    assert (then["model"], then["arms"]) == ("shop@v2", ["shop@v1", "shop@v2"])
    assert past["reproduced"]
    assert list(scores(then).values()) == list(scores(alone).values())
