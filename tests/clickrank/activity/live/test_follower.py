import json
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from clickrank.activity.live import LiveActivity, StoreError, follower, open_store
from clickrank.io.fields import ACTIVITY
from clickrank.pipeline.stages import activity as stage
from clickrank.serving.activity import activity_of
from clickrank.traffic.records import Answer, Reported, now
from clickrank.traffic.store import decoded
from tests.clickrank.activity.logs import SHOP, assert_same, every_event, trained, write

SEARCHES, PAGES = SHOP.log(sessions=400, days=3)
EVENTS = every_event(SEARCHES, PAGES).sort_values("timestamp", kind="stable")
CANDIDATES = SEARCHES.drop(columns=["grade", "relevance"])
CUT = CANDIDATES["timestamp"].quantile(0.7, interpolation="lower")
EARLY, LATE = EVENTS[EVENTS["timestamp"] < CUT], EVENTS[EVENTS["timestamp"] >= CUT]
NEW = CANDIDATES[CANDIDATES["timestamp"] >= CUT]
END = EVENTS["timestamp"].max()
LAST = NEW[NEW["search_id"] == NEW["search_id"].iloc[-1]]
NEXT = LAST.assign(search_id="next", timestamp=END + pd.Timedelta("1min"))
USER, ITEM = NEXT["user_id"].iloc[0], NEXT["product_id"].iloc[0]


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "MAX_SINGLE_EVENTS", 2_000)
        return trained(write(tmp_path_factory.mktemp("live"), EARLY))[0]


@pytest.fixture(autouse=True)
def frequent_folds(monkeypatch):
    monkeypatch.setattr(follower, "FOLD_EVENTS", 100)


def follow(store, ranker, spec=None):
    bundle = ranker.bundle
    kept = bundle.activity
    live = LiveActivity(store, spec or kept.spec, kept.history, bundle.columns, bundle.schema)
    live.catch_up()
    return live


def features(ranker, live, frame, passed=None):
    batch = ranker.reader.read(frame)
    live.catch_up(budget=60)
    events = None if passed is None else activity_of(ranker.bundle, passed)[0]
    ranker.add_activity(batch, live.memory(events))
    found = {n: v.to_numpy() for n, v in batch.columns.items() if n.startswith(ACTIVITY)}
    return pd.DataFrame(found, frame.index)


def as_records(events):
    """Showings as answers. A click names only its search."""
    rows = json.loads(events.to_json(orient="records", date_format="iso", date_unit="us"))
    answers, found = {}, []
    for row in ({n: v for n, v in row.items() if v is not None} for row in rows):
        search = row.get("search_id")
        if search is None or row["event"] != "view":
            own = ["search_id", "timestamp", "product_id", "event", "price"] if search else row
            found.append(reported({name: row[name] for name in own}))
            continue
        if search not in answers:
            query = {n: v for n, v in row.items() if n not in ("product_id", "event", "position")}
            answers[search] = Answer(
                time=now(),
                search_id=str(search),
                model="v1",
                query=query,
                items=[],
                engine_ranks=[],
            )
            found.append(answers[search])
        answers[search].items.append(row["product_id"])
        answers[search].engine_ranks.append(len(answers[search].items))
    return found


def reported(*events):
    return Reported(time=now(), events=list(events))


def touch(time, **more):
    when = {} if time is None else {"timestamp": pd.Timestamp(time).isoformat()}
    return {"user_id": USER, "product_id": ITEM, "event": "click"} | when | more


def fill(store, events):
    for record in as_records(events):
        store.append(record)


def test_a_replay_has_the_features_of_the_whole_log_across_a_restart(store, ranker):
    expected, found = ranker.features(NEW, EVENTS), []
    live, records = follow(store, ranker), as_records(LATE)
    for number, record in enumerate(records):
        if number == len(records) // 2:
            live.close()
            live = follow(store, ranker)
        if isinstance(record, Answer) and number % 2:
            search = NEW[NEW["search_id"].astype(str) == record.search_id]
            found.append(features(ranker, live, search))
        store.append(record)
        if number % 7 == 0:
            store.append(records[number // 2])  # a retry
    found = pd.concat(found)
    assert found["activity.user_touch_count"].sum() > 20
    assert_same(found, expected.loc[found.index])
    assert live.problem is None


def test_the_training_period_counts_once_and_late_searches_see_no_future(store, ranker):
    fill(store, EVENTS)
    live = follow(store, ranker)
    assert_same(features(ranker, live, NEXT), ranker.features(NEXT, EVENTS))
    assert_same(features(ranker, live, NEW), ranker.features(NEW, EVENTS))
    again = LAST.assign(timestamp=END + pd.Timedelta("1min"))  # it has events of its own
    assert_same(features(ranker, live, again), ranker.features(again, EVENTS))


def test_passed_events_count_once(store, ranker):
    fill(store, LATE[LATE["timestamp"] < LATE["timestamp"].median()])
    found = features(ranker, follow(store, ranker), NEXT, passed=EVENTS)
    assert_same(found, ranker.features(NEXT, EVENTS))


def test_a_busy_visitor_is_remembered_as_in_training(store, ranker):
    items = NEXT["product_id"].tolist()
    events = [
        touch(END - pd.Timedelta(seconds=i // 7), product_id=items[i % 7]) for i in range(300)
    ]
    store.append(reported(*events))
    expected = ranker.features(NEXT, pd.DataFrame(events))
    assert_same(features(ranker, follow(store, ranker), NEXT), expected)


def test_a_retry_without_a_time_counts_once_if_it_has_an_id(store, ranker):
    live = follow(store, ranker)
    events = [touch(None, event_id="a"), touch(None, event="cart", search_id="s")]
    for _ in range(2):
        store.append(reported(*events, touch(None, event="image")))
        live.catch_up()
    store.append(reported(touch(None, event_id="b")))
    search = NEXT.assign(timestamp=pd.Timestamp.now("UTC") + pd.Timedelta("1s"))
    for each in (live, follow(store, ranker)):
        assert features(ranker, each, search)["activity.user_touch_count"].iloc[0] == 5


def test_wrong_clocks_and_bad_records_change_nothing(store, ranker):
    bad = [
        reported(*(touch(f"2099-01-01 00:00:{i % 60}", event=f"e{i}") for i in range(300))),
        reported(touch("1970-01-01")),
        reported(touch(END, product_id=["a", "list"]), touch(None, timestamp="soon"), {}),
        reported(),
        Answer(time="?", search_id="x", model=None, query={}, items=[1, 2], engine_ranks=[]),
    ]
    live = follow(store, ranker)
    for number, record in enumerate(as_records(LATE)):
        if number % 60 == 0:
            for each in bad:
                store.append(each)
                live.catch_up()
        store.append(record)
    store._quick.append(b"{not json")
    store.append(reported(touch(END), touch(END, product_id={"a": [1]}), touch(END, user_id=[1])))
    expected = ranker.features(
        NEXT, pd.concat([EVENTS, pd.DataFrame([touch(None)]).assign(timestamp=END)])
    )
    for each in (live, follow(store, ranker)):
        assert_same(features(ranker, each, NEXT), expected)
        assert each.n_unreadable > 5
        assert each.problem is None


def test_an_erased_user_is_gone_from_the_history_too_and_stays_gone(store, ranker):
    fill(store, LATE)
    live = follow(store, ranker)
    before = features(ranker, live, NEXT)
    other = NEXT.assign(user_id=next(u for u in NEW["user_id"] if u != USER), session_id="other")
    others = features(ranker, live, other).filter(like="activity.user_")
    assert (EARLY["user_id"] == USER).any()
    assert before["activity.session_shown_count"].sum() > 0
    store.erase(USER, "user_id")
    stranger = ranker.features(NEXT.assign(user_id="new", session_id="new"))
    for each in (live, follow(store, ranker)):
        assert_same(features(ranker, each, NEXT), stranger.filter(regex="user_|session_"))
        assert_same(features(ranker, each, other), others)
    store.append(reported(touch(END)))
    for each in (live, follow(store, ranker)):
        assert features(ranker, each, NEXT)["activity.user_all_touches"].iloc[0] == 1


def test_old_traffic_expires_by_the_events_times_and_the_gap_is_told(store, ranker):
    live = follow(store, ranker)
    for step in range(400):
        store.append(reported(touch(END + pd.Timedelta(hours=6 * step), user_id=f"u{step}")))
        live.catch_up()
    first = decoded(store.read()[0]).events[0]
    assert 200 < int(first["user_id"][1:]) < 400 - 4 * 30
    assert live._db.execute("select count(*) from runs").fetchone()[0] < 200
    assert "Train on a newer log" in live.problem
    assert follow(store, ranker).problem == live.problem


def test_a_full_scratch_database_forgets_its_oldest_events(store, ranker, monkeypatch):
    monkeypatch.setattr(follower, "MAX_SCRATCH_BYTES", 300_000)
    live = follow(store, ranker)
    for step in range(120):
        time = "2099-01-01" if step % 3 == 0 else END - pd.Timedelta(seconds=120 - step)
        store.append(reported(*(touch(time, user_id=f"{step}-{i}") for i in range(100))))
        live.catch_up()
    assert follower.used_bytes(live._db) < 350_000
    for user, touches in (("1-0", 0), ("119-0", 1)):
        found = features(ranker, live, NEXT.assign(user_id=user))
        assert found["activity.user_all_touches"].iloc[0] == touches


def test_a_spent_budget_raises_and_loses_nothing(store, ranker):
    live = follow(store, ranker)
    fill(store, LATE)
    with pytest.raises(StoreError, match="not caught up"):
        live.catch_up(budget=0)
    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(lambda _: features(ranker, live, NEXT), range(4)):
            assert_same(found, ranker.features(NEXT, EVENTS))
    live.close()
    with pytest.raises(StoreError):
        features(ranker, live, NEXT)


def test_a_follower_goes_on_after_the_server_lost_its_data(server, tmp_path, ranker):
    store = open_store(server.url, tmp_path, "shop")
    store.append(reported(touch(END)), timeout=3)
    live = follow(store, ranker)
    server.kill()
    server.start()
    store.append(reported(touch(END, event="cart")), timeout=3)
    live.catch_up()
    assert live.n_events == 2
