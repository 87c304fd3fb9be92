from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.activity.live import follower, origin
from clickrank.activity.state import handle, room
from clickrank.activity.state.room import Bounds
from clickrank.traffic.journal import StoreError
from clickrank.traffic.records import Answer
from clickrank.traffic.store import decoded
from tests.clickrank.activity.live.traffic import (
    EARLY,
    END,
    EVENTS,
    LAST,
    LATE,
    NEW,
    NEXT,
    USER,
    Version,
    as_records,
    fill,
    reported,
    touch,
)
from tests.clickrank.activity.logs import assert_same


def test_a_replay_has_the_features_of_the_whole_log_across_a_restart(store, ranker, follow):
    expected, found = ranker.features(NEW, EVENTS), []
    live, records = follow(), as_records(LATE)
    for number, record in enumerate(records):
        if number == len(records) // 2:
            live = follow()
        if isinstance(record, Answer) and number % 2:
            search = NEW[NEW["search_id"].astype(str) == record.search_id]
            found.append(live.features(search))
        store.append(record)
        if number % 7 == 0:
            store.append(records[number // 2])  # a retry
    found = pd.concat(found)
    assert found["activity.user_touch_count"].sum() > 20
    assert_same(found, expected.loc[found.index])
    assert live.keeper.problems == []


def test_the_training_period_counts_once_and_late_searches_see_no_future(store, ranker, follow):
    fill(store, EVENTS)
    live = follow()
    assert_same(live.features(NEXT), ranker.features(NEXT, EVENTS))
    assert_same(live.features(NEW), ranker.features(NEW, EVENTS))
    again = LAST.assign(timestamp=END + pd.Timedelta("1min"))  # it has events of its own
    assert_same(live.features(again), ranker.features(again, EVENTS))


def test_passed_events_count_once(store, ranker, follow):
    fill(store, LATE[LATE["timestamp"] < LATE["timestamp"].median()])
    found = follow().features(NEXT, passed=EVENTS)
    assert_same(found, ranker.features(NEXT, EVENTS))


def test_a_busy_visitor_is_remembered_as_in_training(store, ranker, follow):
    items = NEXT["product_id"].tolist()
    events = [
        touch(END - pd.Timedelta(seconds=i // 7), product_id=items[i % 7]) for i in range(300)
    ]
    store.append(reported(*events))
    expected = ranker.features(NEXT, pd.DataFrame(events))
    assert_same(follow().features(NEXT), expected)


def test_a_retry_without_a_time_counts_once_if_it_has_an_id(store, ranker, follow):
    live = follow()
    events = [touch(None, event_id="a"), touch(None, event="add_to_cart", search_id="s")]
    for _ in range(2):
        store.append(reported(*events, touch(None, event="image")))
        live.live.catch_up()
    store.append(reported(touch(None, event_id="b")))
    search = NEXT.assign(timestamp=pd.Timestamp.now("UTC") + pd.Timedelta("1s"))
    for each in (live, follow()):
        assert each.features(search)["activity.user_touch_count"].iloc[0] == 5


def test_wrong_clocks_and_bad_records_change_nothing(store, ranker, follow):
    bad = [
        reported(*(touch(f"2099-01-01 00:00:{i % 60}", user_id=f"e{i}") for i in range(300))),
        reported(touch("1970-01-01")),
        reported(touch(END, product_id=["a", "list"]), touch(None, timestamp="soon"), {}),
        reported(),
        Answer(time="?", search_id="x", model=None, query={}, items=[1, 2], engine_ranks=[]),
    ]
    live = follow()
    for number, record in enumerate(as_records(LATE)):
        if number % 60 == 0:
            for each in bad:
                store.append(each)
                live.live.catch_up()
        store.append(record)
    store.append(b"{not json")
    store.append(reported(touch(END), touch(END, product_id={"a": [1]}), touch(END, user_id=[1])))
    expected = ranker.features(
        NEXT, pd.concat([EVENTS, pd.DataFrame([touch(None)]).assign(timestamp=END)])
    )
    for each in (live, follow()):
        assert_same(each.features(NEXT), expected)
        assert each.live.progress.n_unreadable > 5
        assert each.keeper.problems == []


def test_an_erased_user_is_gone_from_the_history_too_and_stays_gone(store, ranker, follow):
    fill(store, LATE)
    live = follow()
    before = live.features(NEXT)
    other = NEXT.assign(user_id=next(u for u in NEW["user_id"] if u != USER), session_id="other")
    others = live.features(other).filter(like="activity.user_")
    assert (EARLY["user_id"] == USER).any()
    assert before["activity.session_shown_count"].sum() > 0
    store.erase(USER, "user_id")
    stranger = ranker.features(NEXT.assign(user_id="new", session_id="new"))
    for each in (live, follow()):
        assert_same(each.features(NEXT), stranger.filter(regex="user_|session_"))
        assert_same(each.features(other), others)
    store.append(reported(touch(END)))
    for each in (live, follow()):
        assert each.features(NEXT)["activity.user_all_touches"].iloc[0] == 1


def test_old_traffic_leaves_the_journal_by_the_events_own_times(store, follow):
    for step in range(400):
        store.append(reported(touch(END + pd.Timedelta(hours=6 * step), user_id=f"u{step}")))
    follow().keeper.trim_if_due()
    first = decoded(store.read()[0]).events[0]
    assert 200 < int(first["user_id"][1:]) < 400 - 4 * 31
    (problem,) = follow().keeper.problems
    assert "Train on a newer log" in problem


def shown(number, time, items):
    query = {"user_id": f"v{number}", "keywords": f"words {number}", "timestamp": time.isoformat()}
    ranks = list(range(len(items)))
    return Answer(
        time="", search_id=str(number), model=None, query=query, items=items, engine_ranks=ranks
    )


def test_past_the_bounds_the_least_recent_go_and_the_rest_is_exact(
    store, ranker, follow, monkeypatch
):
    monkeypatch.setattr(follower, "BOUNDS", Bounds(2_000, 2_000, 8_000, 400, 400, 400))
    monkeypatch.setattr(handle, "_LIVE_ROOM", 50)
    live, items = follow(), NEXT["product_id"].tolist()
    for number in range(2_500):
        time = END + pd.Timedelta(milliseconds=number + 1)
        store.append(shown(number, time, [*items[:4], f"new {number}"]))
        store.append(
            reported(
                touch(time, user_id=f"v{number}"),
                touch("2099-01-01", product_id=items[0], user_id=number),
            )
        )
    first, last = (live.features(NEXT.assign(user_id=user)) for user in ("v0", "v2499"))
    assert first["activity.user_shown_count"].sum() == 0
    assert first["activity.user_all_touches"].sum() == 0
    assert last["activity.user_shown_count"].tolist() == [1, 1, 1, 1, 0, 0, 0, 0]
    assert last["activity.user_touch_count"].tolist() == [1, 0, 0, 0, 0, 0, 0, 0]
    gained = last["activity.item_showings_7d"] - ranker.features(NEXT)["activity.item_showings_7d"]
    np.testing.assert_allclose(gained[:4], 2_500, rtol=1e-3)
    assert last["activity.item_showings_7d"][4:].sum() == 0
    state, own = live.live.current()[0], ranker.bundle.activity.history.counters
    assert state.items.size <= 400 + own["item"].size
    assert state.query_items.size <= 400 + own["query_item"].size
    for first, end in (state.visitors.touches.span, state.visitors.lists.span):
        assert end - first <= 2_000


def test_what_no_search_can_see_makes_room_before_anything_grows(store, follow, monkeypatch):
    monkeypatch.setattr(handle, "_LIVE_ROOM", 50)
    monkeypatch.setattr(room, "_FEW_IMPRESSIONS", 1_000)
    live, items = follow(), [f"item {number}" for number in range(50)]
    before = len(live.live.current()[0].visitors.shown)
    for number in range(1_000):
        store.append(shown(number, time := END + pd.Timedelta(hours=number), items))
    search = NEXT.assign(user_id="v980", timestamp=time, product_id=items[:8])
    assert live.features(search)["activity.user_shown_count"].tolist() == [1] * 8
    assert len(live.live.current()[0].visitors.shown) < max(2 * before, 10_000)


@pytest.mark.parametrize("shift", ["0s", "36500D"], ids=["the past", "the future"])
def test_a_delay_holds_events_back_however_they_arrive(store, ranker, tmp_path, shift):
    spec = ranker.bundle.activity.spec
    spec = spec.model_copy(update={"settings": spec.settings.model_copy(update={"delay": "10min"})})
    ranker = Ranker(replace(ranker.bundle, activity=ranker.bundle.activity._replace(spec=spec)))
    events, new = (
        rows.assign(timestamp=rows["timestamp"] + pd.Timedelta(shift)) for rows in (LATE, NEW)
    )
    live, found = Version(store, ranker, tmp_path), []
    for record in as_records(events):
        if isinstance(record, Answer):
            found.append(live.features(new[new["search_id"] == record.search_id]))
        store.append(record)
    found = pd.concat(found)
    assert_same(found, ranker.features(new, pd.concat([EARLY, events])).loc[found.index])


def test_records_may_arrive_in_any_order(store, ranker, follow):
    records = as_records(LATE)
    random = np.random.default_rng(0)
    for kind in (Answer, type(reported())):  # a click finds its visitor through its search
        for number in random.permutation(len(records)):
            if isinstance(records[number], kind):
                store.append(records[number])
    assert_same(follow().features(NEW), ranker.features(NEW, EVENTS))


def test_a_search_too_late_to_undo_sees_less_and_never_more(store, ranker, follow, monkeypatch):
    monkeypatch.setattr(origin, "UNDO_EVENTS", 300)
    fill(store, LATE)
    found, expected = follow().features(NEW), ranker.features(NEW, EVENTS)
    name = "activity.item_showings_7d"
    assert (found[name] <= expected[name] * (1 + 1e-6)).all()
    assert (found[name] < expected[name] / 2).any()
    assert_same(found.loc[LAST.index], expected.loc[LAST.index])
    assert_same(found.filter(like=".user_"), expected.filter(like=".user_"))


def test_a_spent_budget_raises_and_loses_nothing(store, ranker, follow):
    live = follow()
    fill(store, LATE)
    with pytest.raises(StoreError, match="not caught up"):
        live.live.catch_up(budget=0)
    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(lambda _: live.features(NEXT), range(4)):
            assert_same(found, ranker.features(NEXT, EVENTS))


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_a_process_that_trimming_has_overtaken_reloads_or_says_so(
    store, ranker, follow, has_snapshot
):
    sleeper, other = follow(), follow()
    fill(store, LATE)
    if has_snapshot:
        other.save()
    store.trim(store.status().last_position, END.timestamp())
    store.append(reported())
    sleeper.live.catch_up()  # as a request does
    sleeper.keeper.catch_up(store.status())
    sleeper.live = sleeper.keeper.activity
    if has_snapshot:
        assert_same(sleeper.features(NEXT), ranker.features(NEXT, EVENTS))
    assert any("has dropped traffic" in text for text in sleeper.keeper.problems) != has_snapshot
