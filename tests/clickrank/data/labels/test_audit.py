import json

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError
from tests.helpers import GRADED, edit, graded_rows, grades, labelled, project

EVENTS = {"search": "search", "item": "item", "event": "event", "time": "time"}
DAY = 86_400


def events(*rows):
    return pd.DataFrame(rows, columns=list(EVENTS))


@pytest.mark.parametrize("seed", range(6))
def test_every_record_is_used_rejected_or_filtered(tmp_path, seed):
    random, now = np.random.default_rng(seed), 1_750_000_000
    fates = {
        "{s},q,a,view,{t},DE\n{s},q,a,click,{t},DE\n{s},q,a,click,{t},DE\n": (3, 0, 0),
        "{s},q,b,view,{t},FR\n": (0, 0, 1),
        "{s},q,b,hover,{t},DE\n": (0, 0, 1),
        f"{{s}},q,b,view,{now - 9 * DAY},DE\n" * 2: (0, 0, 2),
        "{s},q,b,view,never,DE\n": (0, 1, 0),
        "{s},q,,view,{t},DE\n\n": (0, 1, 0),
        "{s},q,b\n": (0, 1, 0),
        "{s},q,b,click,{t},DE\n" * 2: (0, 2, 0),
    }
    picks = random.choice(list(fates), 200, p=[0.65, *[0.05] * 7])
    lines = [str(pick).format(s=n, t=now + n) for n, pick in enumerate(picks)]
    for name, part in zip("ab", np.split(np.array(lines), [random.integers(50, 150)]), strict=True):
        (tmp_path / f"{name}.csv").write_text("search,q,item,event,time,shop\n" + "".join(part))
    config = edit(
        tmp_path / "c.toml",
        data={"interactions": "*.csv", "filter": {"shop": "DE"}, "window_days": 3},
        columns=EVENTS | {"query": "q"},
        labels={"skip": "hover", "pool": bool(seed % 2)},
        limits={"rejected_share": 0.9},
    )
    summary = labelled(config)[1]
    expected = np.sum([fates[pick] for pick in picks], axis=0).tolist()
    assert [summary["used"], summary["rejected"].total(), summary["filtered"].total()] == expected
    assert summary["records"] == sum(bool(line) for line in "".join(lines).splitlines())


def test_a_search_id_used_again_is_another_search(tmp_path):
    monday = [("1", item, "view", 0) for item in "ab"] + [("1", "a", "sale", 4 * DAY)]
    other = [("2", "a", "view", 0), ("2", "b", "view", 600), ("2", "b", "click", 700)]
    sunday = [("1", item, "view", 6 * DAY) for item in "ab"] + [("1", "b", "click", 6 * DAY - 1)]
    before, _ = labelled(project(tmp_path / "a", events(*monday, *other), EVENTS))
    rows, summary = labelled(project(tmp_path / "b", events(*monday, *other, *sunday), EVENTS))
    found = {
        (search, time.day, item, outcome.day): grade
        for (search, time, item, outcome), grade in grades(
            rows, "search", "time", "item", "__outcome_time"
        ).items()
        if search == "1"
    }
    assert found == {
        ("1", 1, "a", 5): 3,
        ("1", 1, "b", 1): 0,
        ("1", 6, "a", 7): 0,
        ("1", 6, "b", 6): 1,
    }
    assert len(set(rows["__query"]) - set(before["__query"])) == 1 == summary["queries"] - 2
    assert summary["counts"] == {"searches told apart from an earlier one with the same id": 1}
    assert "__outcome_time" not in summary["candidates"]


def test_clicked_ids_that_were_never_shown_are_an_error(tmp_path):
    rows = [(s, i, "view", 0) for s in range(30) for i in "abc"]
    rows += [(s, "sku-a", "click", 1) for s in range(30)]
    with pytest.raises(ClickrankError, match="30 of 30 clicked items were never shown"):
        labelled(project(tmp_path, events(*rows), EVENTS))


def test_names_without_effect_are_warned_of(tmp_path):
    rows = graded_rows(5).assign(margin=1, junk=2, position=3)
    names = {"position": "position", "ignore": ["margn", "junk"], "allow": ["position", "quality"]}
    config = project(tmp_path, rows, GRADED | names, labels={"skip": "hover"})
    ignore, allow, skip = map(str, labelled(config)[1]["warnings"])
    assert "'margn'" in ignore and "Did you mean 'margin'?" in ignore
    assert "no effect on 'position'" in allow
    assert "'hover'" in skip


def test_a_catalog_may_name_its_id_otherwise(tmp_path):
    (tmp_path / "items.csv").write_text("SKU,brand\n007,x\n7,y\n")
    rows = pd.DataFrame({"search": ["s"], "shown": ["007|7"], "clicked": ["7"]})
    columns = {"search": "search", "item": "shown", "item_key": "sku"}
    columns |= {"parallel": {"shown": "|"}, "chosen": {"clicked": 1}}
    rows, _ = labelled(project(tmp_path, rows, columns, data={"items": "items.csv"}))
    assert grades(rows, "shown", "brand") == {("007", "x"): 0, ("7", "y"): 1}


@pytest.mark.parametrize("format", ["metarank", "ubi"])
def test_a_filter_takes_whole_searches_with_their_clicks(tmp_path, format):
    def records(search, shop):
        if format == "ubi":
            query = {"query_id": search, "user_query": "q", "timestamp": 1}
            yield query | {"query_attributes": {"shop": shop}, "query_response_hit_ids": ["a", "b"]}
            clicked = {"object": {"object_id": "a"}}
            yield query | {"action_name": "click", "event_attributes": clicked}
        else:
            shown = {
                "items": [{"id": "a"}, {"id": "b"}],
                "fields": [{"name": "shop", "value": shop}],
            }
            yield {"event": "ranking", "id": search, "timestamp": 1} | shown
            click = {"ranking": search, "item": "a", "type": "click"}
            yield {"event": "interaction", "id": "c", "timestamp": 2} | click

    lines = map(json.dumps, [*records("1", "DE"), *records("2", "FR")])
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    data = {"interactions": "log.jsonl", "format": format, "filter": {"shop": "de"}}
    rows, summary = labelled(edit(tmp_path / "c.toml", data=data))
    assert grades(rows, "search_id", "item_id") == {("1", "a"): 1, ("1", "b"): 0}
    assert summary["filtered"] == {"rows left out by the filter on 'shop'": 3}
