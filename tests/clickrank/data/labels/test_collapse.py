import pandas as pd

from tests.helpers import grades, labelled, project

EVENTS = {"search": "search", "item": "item", "event": "event", "time": "time"}


def log(*events):
    return pd.DataFrame(events, columns=["item", "event", "time", "price"]).assign(search="s")


def test_features_come_from_the_impression_even_if_the_click_has_an_earlier_time(tmp_path):
    events = log(("a", "view", 100, 5), ("b", "view", 100, 6), ("b", "click", 90, 99))
    rows, _ = labelled(project(tmp_path, events, EVENTS))
    assert grades(rows, "item", "price") == {("a", 5): 0, ("b", 6): 1}


def test_the_order_of_lines_does_not_choose_between_duplicates(tmp_path):
    events = log(("a", "view", 100, 5), ("a", "view", 100, 6), ("b", "view", 100, 7))
    forward, summary = labelled(project(tmp_path / "a", events, EVENTS))
    backward, _ = labelled(project(tmp_path / "b", events[::-1], EVENTS))
    assert grades(forward, "item", "price") == grades(backward, "item", "price")
    assert summary["counts"] == {"duplicate events merged": 1}


def test_a_click_without_an_impression_is_rejected_only_if_it_lacks_features(tmp_path):
    shown = [(item, event, 100, 5) for item in "abc" for event in ("view", "click")]
    events = log(
        *shown, ("d", "view", 100, 5), ("full", "click", 100, 5), ("bare", "click", 100, None)
    )
    rows, summary = labelled(project(tmp_path, events, EVENTS, limits={"rejected_share": 0.5}))
    assert grades(rows, "item") == {"a": 1, "b": 1, "c": 1, "d": 0, "full": 1}
    assert summary["rejected"] == {"event on an item that its search did not show": 1}
