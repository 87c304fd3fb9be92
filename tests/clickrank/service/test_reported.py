"""Shops that report what was shown."""

import json

import numpy as np
import pandas as pd

from clickrank import Ranker
from clickrank.data.labels.grades import UNSEEN
from tests.clickrank.activity import logs
from tests.clickrank.io.served import answer, event, served
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import grades, labelled


def test_training_takes_the_reported_items_and_positions(tmp_path):
    records = [answer(items="abcde", impressions="reported", format_version=2)]
    records += [event(item="c", name="impression", position=1)] * 2
    records += [event(item="a", position=9), event(item="a", name="view", position=2, second=6)]
    records += [event(item="d"), event(item="elsewhere", name="view", position=3)]
    rows, result = labelled(served(tmp_path, records))
    assert grades(rows, "item_id", "position") == {("c", 1): 0, ("a", 2): 1, ("d", 4): 1}
    assert rows.set_index("item_id")["engine_rank"].to_dict() == {"a": 5, "c": 3, "d": 2}
    assert result["filtered"][UNSEEN] == 2


def test_impressions_that_nobody_asked_for_are_named(tmp_path):
    rows, result = labelled(served(tmp_path, [answer(), event(item="c", name="view", position=1)]))
    assert grades(rows, "item_id", "position") == {("a", 1): 0, ("b", 2): 0, ("c", 3): 0}
    assert '"impressions": "reported"' in result["warnings"][0].sentence


def as_json(rows):
    records = json.loads(rows.to_json(orient="records", date_format="iso", date_unit="us"))
    return [{name: value for name, value in row.items() if value is not None} for row in records]


def test_a_replay_gives_the_offline_scores_of_what_was_seen(visits, tmp_path):
    early = visits.events[visits.events["timestamp"] < visits.cut]
    attention = {"correct": True, "attention": [1, 0.6, 0.4, 0.3, 0.2, 0.1]}
    ranker, _ = logs.trained(logs.write(tmp_path, early, position=attention))
    ranker.bundle.save(model := tmp_path / "v1")
    late = visits.events[visits.events["timestamp"] >= visits.cut]
    offered = visits.searches[visits.searches["timestamp"] >= visits.cut]
    offered = offered.drop(columns=["grade", "relevance"])
    late = late[late["search_id"].isna() | late["search_id"].isin(offered["search_id"])]
    # Visitors scroll past five items. A click further down is all that tells of that item.
    sent = late[(late["event"] != "view") | (late["position"] <= 5)]
    implied = sent[(sent["event"] == "click") & (sent["position"] > 5)].assign(event="view")
    assert len(implied) > 3
    expected = ranker.score(offered, pd.concat([sent, implied]))

    calls = [(row["timestamp"], 1, row) for row in as_json(sent)]
    for _, rows in offered.groupby("search_id"):
        (query,) = as_json(rows[:1].drop(columns=["product_id", "price", "position"]))
        items = as_json(rows[["product_id", "price"]].rename(columns={"product_id": "id"}))
        calls.append((query["timestamp"], 0, {"query": query, "items": items}))
    found = {}
    with in_process(tmp_path / "service", model=str(model), log=str(tmp_path / "traffic")) as api:
        for _, is_event, body in sorted(calls, key=lambda call: call[:2]):
            if not is_event:
                ranked = posted(api, "/rank", **body, impressions="reported")
                found |= {(ranked["search_id"], id): s for id, s in scores(ranked).items()}
                continue
            if "search_id" in body:  # the search says whose it is
                del body["user_id"], body["session_id"], body["keywords"]
            assert posted(api, "/events", **body)["warnings"] == []
            if body["event"] == "view":  # it scrolls into view again
                again = pd.Timestamp(body["timestamp"]) + pd.Timedelta("1s")
                posted(api, "/events", **body | {"timestamp": again.isoformat()})
    live = [found[pair] for pair in zip(offered["search_id"], offered["product_id"], strict=True)]
    np.testing.assert_allclose(live, expected, atol=1e-6)
    from_the_log = Ranker.load(model).score(offered, activity=tmp_path / "traffic")
    np.testing.assert_allclose(from_the_log, expected, atol=1e-6)
    assert not np.allclose(ranker.score(offered, late), expected, atol=1e-3)
