import shutil

import pytest

from clickrank import ClickrankError
from clickrank.ingest.files import IngestedFile
from clickrank.model.registry import Registry
from clickrank.service.settings import Settings
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import edit, labelled, pipeline, promote


def test_they_share_activity_and_items_and_each_trains_on_its_own_answers(
    visits, workdir, tmp_path
):
    other = Registry(workdir, "category")
    shutil.copytree(visits.model, other.folder / "v1")
    promote(other, "v1")
    probe = visits.request() | {"record": False}
    hide = [{"action": "hide", "items": {"in_stock": 0}}]
    with in_process(workdir, others=["category", "later"], log=str(tmp_path / "log")) as api:
        models = {"shop": "shop@v1", "category": "category@v1", "later": None}
        assert api.get("/health").json()["models"] == models
        before = scores(posted(api, "/rank", **probe, model="category"))
        for name, seconds in (("shop", 10), ("category", 20)):
            request = visits.request(search_id=name, timestamp=visits.time(seconds))
            assert posted(api, "/rank", **request, model=name)["model"] == models[name]
            click = {
                "search_id": name,
                "id": "00005",
                "event": "click",
                "timestamp": visits.time(30),
            }
            assert (
                posted(api, "/events", **click | {"timestamp": visits.time(seconds + 1)})[
                    "warnings"
                ]
                == []
            )
        after = [scores(posted(api, "/rank", **probe, model=name)) for name in ("shop", "category")]
        assert after[0] == after[1] != before

        posted(api, "/items", items=[{"id": "00001", "in_stock": 0}])
        assert api.put("/rules?model=category", json=hide).is_success
        assert ["00001" in scores(posted(api, "/rank", **probe, model=n)) for n in models] == [
            True,
            False,
            True,
        ]
        refusal = api.post("/rank", json=probe | {"model": "categry"})
        assert "Did you mean 'category'?" in refusal.json()["detail"]

    config = edit(
        tmp_path / "config.toml", name="category", data={"interactions": "log"}, activity={}
    )
    rows, result = labelled(config)
    assert (set(rows["search_id"]), rows["__grade"].sum(), result["warnings"]) == (
        {"category"},
        1,
        [],
    )
    with pipeline(config) as stages:
        (file,) = map(IngestedFile.load, stages.ingest().members)
    assert sum(file.rows["activity"]) == 8 + 2  # the other model's answer, and both clicks


def test_one_model_cannot_be_named_twice():
    with pytest.raises(ClickrankError, match="twice"):
        Settings(model="shop@v1", others=["shop@v2"]).each_model()
