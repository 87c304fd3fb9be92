"""What `/events` says of events that would have no effect."""

import time

import numpy as np
import pandas as pd
import pytest

from clickrank import InputWarning, Ranker
from clickrank.experiments.design import start_experiment
from clickrank.experiments.outcomes import measure
from clickrank.model.registry import Registry
from clickrank.traffic.log import read_log
from tests.clickrank.activity import logs
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import (
    TESTER,
    edit,
    graded_rows,
    labelled,
    pipeline,
    project,
    run_gate,
)


def test_each_mistake_is_named(visits, workdir):
    view = visits.view()
    nameless = {name: value for name, value in view.items() if name != "user_id"}
    mistakes = {
        "Did you mean 'user_id'?": nameless | {"userId": "new"},
        "Did you mean 'session_id'?": view | {"context": {"session": "s"}},
        "knows '00015' in 'product_id', but not '15'": visits.view(item=15),
        "knows 'u7' in 'user_id', but not 'U7'": visits.view(user_id="U7"),
        "ahead of the service's clock": visits.view(timestamp=time.time() + 100),
        "by up to 365 days": visits.view(timestamp=time.time() + 365 * 86_400),
        "over ten years before": visits.view(timestamp="1999-01-01"),
        "'dislike' change no ranking": visits.view(event="Dislike"),
    }
    usual = [visits.view(item="new", revenue=3, url="/a"), visits.view(timestamp=time.time())]
    with in_process(workdir) as api:
        assert posted(api, "/events", events=usual)["warnings"] == []
        for words, event in mistakes.items():
            receipt = posted(api, "/events", events=[*usual, event])
            assert receipt["accepted"] == 3
            assert [words in warning for warning in receipt["warnings"]] == [True], receipt


def test_a_name_that_training_never_saw_moves_nothing(visits, workdir):
    request = visits.request() | {"record": False}
    with in_process(workdir) as api:
        before = scores(posted(api, "/rank", **request))
        posted(api, "/events", **visits.view(event="dislike"))
        assert scores(posted(api, "/rank", **request)) == before
        passed = posted(api, "/rank", **request, activity=[visits.view(event="dislike")])
    assert scores(passed) == before
    assert "'dislike'" in passed["warnings"][0]


def test_a_name_that_training_saw_can_count_against_an_item(tmp_path):
    searches, pages = logs.SHOP.log(sessions=600, days=2)
    unwanted = searches[searches["grade"] == 0].groupby("search_id").sample(1, random_state=0)
    dislikes = unwanted[pages.columns.drop("event")].assign(event="dislike")
    dislikes["timestamp"] -= pd.to_timedelta(5.5 + np.arange(len(dislikes)) % 19, "s")
    events = logs.every_event(searches, pd.concat([pages, dislikes[::2]]))
    ranker, _ = logs.trained(logs.write(tmp_path, events))
    search = searches[-8:].drop(columns=["grade", "relevance"])
    search = search.assign(user_id="new", session_id="new", search_id="next")
    best = ranker.rank(search)[:1]
    touch = best[["user_id", "session_id", "product_id"]]
    touch = touch.assign(timestamp=best["timestamp"] - pd.Timedelta("9s"))
    disliked, viewed = (
        ranker.rank(search, touch.assign(event=name)).loc[best.index[0], "rank"]
        for name in ("dislike", "image")
    )
    assert viewed <= 2 and disliked >= 6
    with pytest.warns(InputWarning, match="'shrug' change no ranking"):
        shrugged = ranker.score(search, touch.assign(event="shrug"))
    np.testing.assert_array_equal(shrugged, ranker.score(search))


def test_a_log_of_lists_has_the_same_clicks_everywhere(tmp_path):
    rows = graded_rows()
    lists = rows.groupby("search", as_index=False).agg(impressions=("item", "|".join))
    lists["reference"] = lists["search"].map(
        rows[rows["grade"] > 0].groupby("search")["item"].first()
    )
    lists = lists.assign(
        action="clickout", ts=pd.date_range("2025", periods=len(lists), freq="min")
    )
    columns = {"search": "search", "item": "impressions", "time": "ts"}
    columns |= {"parallel": {"impressions": "|"}, "chosen": {"reference": 1}}
    config = project(tmp_path, lists, columns, name="shop", activity={}, gate={"enabled": False})
    with pipeline(edit(config, data={"filter": {"action": "clickout"}})) as stages:
        run_gate(stages)
    experiment = start_experiment(Registry(tmp_path / "work", "shop"), "engine", "v1", TESTER)
    events = [
        {"action": "clickout", "reference": "i1"},
        {"action": "clickout", "reference": "i1", "impressions": "i1|i2|i3"},
        {"reference": ["i1"]},
        {"event": "reference", "item_id": "i1"},
        {"event": "click", "item_id": "i1"},
        {"action": "looked at a picture", "reference": "i1"},
    ]
    with in_process(tmp_path / "work", log=str(tmp_path / "traffic")) as api:
        for number, event in enumerate(events):
            search_id = posted(api, "/rank", items=["i1", "i2", "i3"])["search_id"]
            receipt = posted(api, "/events", search=search_id, **event)
            assert (receipt["accepted"], len(receipt["warnings"])) == (1, number == 5), receipt
    outcome = measure(experiment, lambda: read_log(tmp_path / "traffic"))
    assert sum(outcome.clicks) + outcome.shared_clicks == 5
    assert labelled(edit(config, data={"interactions": "traffic"}))[0]["__grade"].sum() == 5


def test_a_click_counts_where_the_log_has_a_flag_of_another_name(tmp_path):
    rows = graded_rows().rename(columns={"grade": "was_clicked"})
    rows["ts"] = pd.Timestamp("2025") + pd.to_timedelta(rows.index // 8, "min")
    columns = {"search": "search", "item": "item", "time": "ts", "flags": {"was_clicked": 1}}
    with pipeline(project(tmp_path, rows, columns, activity={})) as stages:
        ranker = Ranker.load(stages.publish().path)
    search = rows[-8:].assign(search="next", ts=pd.Timestamp("2025-01-02"))
    click = pd.DataFrame({"item": search["item"][:1], "ts": pd.Timestamp("2025-01-01 23:59")})
    found = [ranker.features(search, click.assign(event=n)) for n in ("click", "was_clicked")]
    assert found[0].equals(found[1])
    assert found[0]["activity.item_clicks_10min"].iloc[0] > 0.9
