"""Training on the service's log."""

import json

import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.config import load_config
from clickrank.data.labels.grades import UNGRADED, UNMATCHED
from clickrank.pipeline import order
from clickrank.pipeline.holdout import evaluate_holdout
from clickrank.ranking.activity import activity_of, read_activity
from clickrank.traffic.log import LogWriter
from flows.cli.main import main
from tests.clickrank.io.served import answer, event, moment, served, simulated, write
from tests.helpers import edit, grades, labelled, pipeline


def test_the_folder_needs_no_columns(tmp_path):
    shown = answer(query={"keyword": "lamp"}, values={"price": [3, 2, 1]}, experiment="e")
    click = event(order_value=9, **{"__query": 1, "basket": [{}]})
    rows, result = labelled(served(tmp_path, [shown, click], activity={}))
    rows = rows.sort_values("position")
    assert rows["__grade"].tolist() == [0, 1, 0]
    assert rows["engine_rank"].tolist() == [3, 2, 1]
    assert result["candidates"] == ["item_id", "keyword", "price"]
    assert (result["columns"].user, result["columns"].session) == (None, None)


def test_the_config_names_the_columns(tmp_path):
    names = {"search": "sid", "item": "sku", "event": "action", "time": "ts", "user": "who"}
    columns = names | {"position": "slot", "engine_rank": "slot"}
    config = served(tmp_path, [answer(query={"who": "007"}), event()], columns=columns)
    rows, result = labelled(config)
    assert grades(rows, "sid", "sku", "who", "slot")["s1", "b", "007", 2] == 1
    assert rows.sort_values("slot")[result["columns"].engine_rank].tolist() == [3, 2, 1]


def test_no_event_stops_the_run(tmp_path):
    records = [answer(second=100), *[event(second=105)] * 2, event(second=106)]
    records += [event(item="a", name="view", second=-(10**8)), event(item="c", name="share")]
    records += [event("gone"), event(item="unshown"), event(None), answer("empty", [])]
    rows, result = labelled(served(tmp_path, records))
    assert grades(rows, "item_id") == {"a": 0, "b": 1, "c": 0}
    assert set(rows["timestamp"]) == {pd.Timestamp(moment(100))}
    assert not result["rejected"]
    assert (result["filtered"][UNMATCHED], result["filtered"][UNGRADED]) == (2, 1)
    assert (result["records"], result["used"]) == (12, 7)
    assert "'share'" in result["warnings"][0].sentence


def test_a_line_that_a_kill_cut_off_is_rejected(tmp_path):
    config = served(tmp_path, simulated(20))
    (file,) = (tmp_path / "log").iterdir()
    whole = labelled(config)[0]
    with file.open("ab") as log:
        log.write('{"format_version":1,"query":"é'.encode()[:-1])
    rows, result = labelled(config)
    assert rows.equals(whole)
    assert result["rejected"].total() == 1


def test_a_run_reads_what_was_there_when_it_began(tmp_path, monkeypatch):
    config, writer = served(tmp_path, [answer(), event()]), LogWriter(tmp_path / "log")
    writer.append(answer("s2"))
    listed = order.input_files

    def list_then_serve(*arguments):
        files = listed(*arguments)
        writer.append(answer(f"later{len(list(tmp_path.glob('work/cache/label-*')))}"))
        return files

    monkeypatch.setattr(order, "input_files", list_then_serve)
    assert set(labelled(config)[0]["search_id"]) == {"s1", "s2"}
    assert set(labelled(config)[0]["search_id"]) == {"s1", "s2", "later0"}
    assert len(list(tmp_path.glob("work/cache/file-*"))) == 3  # the closed file is read once
    writer.close()


OLDER = {
    "events": (
        "sid,sku,ts,action\no,a,2026-02-01,view\no,b,2026-02-01,view\no,a,2026-02-01,click\n",
        {"event": "action"},
    ),
    "flags": ("sid,sku,ts,hit\no,a,2026-02-01,1\no,b,2026-02-01,0\n", {"flags": {"hit": 1}}),
    "label": ("sid,sku,ts,y\no,a,2026-02-01,1\no,b,2026-02-01,0\n", {"label": "y"}),
    "lists": (
        "sid,sku,ts,hit\no,a|b,2026-02-01,a\n",
        {"parallel": {"sku": "|"}, "chosen": {"hit": 1}},
    ),
}


@pytest.mark.parametrize("shape", OLDER)
def test_it_is_read_beside_an_older_log(tmp_path, shape):
    text, columns = OLDER[shape]
    (tmp_path / "old.csv").write_text(text)
    columns = columns | {"search": "sid", "item": "sku", "time": "ts"}
    config = served(tmp_path, [answer(), event(), event("gone")], columns=columns)
    new = {("s1", "a"): 0, ("s1", "b"): 1, ("s1", "c"): 0}
    assert grades(labelled(config)[0], "sid", "sku") == new
    rows, result = labelled(edit(config, data={"interactions": ["old.csv", "log"]}))
    assert grades(rows, "sid", "sku") == new | {("o", "a"): 1, ("o", "b"): 0}
    assert result["candidates"] == ["sku"]


def as_table(records):
    """The same traffic as an ordinary log."""
    rows = []
    for record in records:
        if record.type == "events":
            rows += [row | {"timestamp": record.time} for row in record.events]
            continue
        shared = record.query | {"search_id": record.search_id, "timestamp": record.time}
        for index, item in enumerate(record.items):
            own = {"item_id": item, "position": index + 1, "event": "view"}
            rows.append(shared | own | {"stars": record.values["stars"][index]})
    return pd.DataFrame(rows)


def test_init_train_score_and_evaluate_with_activity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = list(simulated(700))
    records += [
        event(None, f"i{n % 320}", "share", 90 * n, user_id=f"u{n % 50}") for n in range(400)
    ]
    early = [record for record in records if record.time < moment(60 * 600)]
    late = [record for record in records if record.time >= moment(60 * 600)]
    write(tmp_path / "log", early)
    write(tmp_path / "later", late)
    main(["init", "log"])
    config = edit(tmp_path / "clickrank.toml", train={"rounds": 10, "refit": False})
    assert load_config(config).columns.query == ["keyword"]
    with pipeline(edit(config, labels={"skip": None, "events": None})) as stages:
        bundle = stages.publish().path
        assert "share" in stages.activity().spec.counted_events
        holdout = evaluate_holdout(bundle, [str(tmp_path / "later")], stages.cache)
    assert holdout.labelled.queries == 100
    model = Ranker.load(bundle).bundle
    found, warnings = read_activity(model, [str(tmp_path / "later")])
    expected = activity_of(model, as_table(late))[0]
    assert not warnings
    found, expected = (pd.DataFrame(dict(e.take(e.ids().argsort()))) for e in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_like=True)
    assert "v7" not in json.dumps(model.schema.kinds) and "model" not in model.schema.kinds


def test_init_guesses_from_the_older_log_beside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    older = as_table(simulated(50, seed=1)).rename(columns={"item_id": "sku"})
    older.assign(search_id="old" + older["search_id"]).to_csv("old.csv", index=False)
    write(tmp_path / "log", simulated(30))
    main(["init", "log", "old.csv"])
    rows, result = labelled(tmp_path / "clickrank.toml")
    assert (result["queries"], rows["sku"].count()) == (80, 640)


def test_evaluating_on_it_compares_with_the_engines_order(tmp_path):
    older = as_table(simulated(200, seed=1)).drop(columns="position")
    older.assign(search_id="old" + older["search_id"]).to_csv(tmp_path / "old.csv", index=False)
    write(tmp_path / "log", simulated(60, explore=1))
    columns = {"search": "search_id", "item": "item_id", "event": "event", "time": "timestamp"}
    config = edit(tmp_path / "config.toml", data={"interactions": "old.csv"}, columns=columns)
    with pipeline(edit(config, train={"rounds": 5, "refit": False})) as stages:
        holdout = evaluate_holdout(stages.publish().path, [str(tmp_path / "log")], stages.cache)
    baselines = holdout.evaluated.metrics.baselines
    assert baselines["engine_order"]["ndcg@10"] != baselines["logged_order"]["ndcg@10"]
