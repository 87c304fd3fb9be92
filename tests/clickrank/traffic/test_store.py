import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from clickrank import ClickrankError
from clickrank.traffic import store as stores
from clickrank.traffic.journal import StoreError
from clickrank.traffic.records import Answer, Reported
from clickrank.traffic.store import Erasure, decoded, open_store

TIME = "2026-03-01T12:00:00+00:00"
STORED = Path(__file__).parents[2] / "stored" / "store-1"


def reported(*events):
    return Reported(time=TIME, events=list(events))


def answer(search, **query):
    items = {"items": ["007", 7], "engine_ranks": [2, 1], "values": {"price": [1.5, None]}}
    return Answer(time=TIME, search_id=search, model="v1", query=query, **items)


def records(store):
    return [decoded(entry) for entry in store.read(limit=100_000, patient=True)]


def test_records_come_back_in_order_and_each_model_has_its_own(store, place):
    written = [answer("s", q="café: 靴"), reported({"item": 2**70, "more": {"a": [None]}})]
    first, second = (store.append(record) for record in written)
    assert records(store) == written
    assert [entry.position for entry in store.read(first)] == [second]
    with closing(open_store(*place[:2], "other")) as other:
        assert records(other) == []


def test_positions_rise_after_everything_was_trimmed(store):
    store.trim([first := store.append(reported())], 5.0)
    store.trim([first], 3.0)
    assert (records(store), store.trimmed_until()) == ([], 5.0)
    assert store.append(reported()) > first


def write_until_killed(place, writer, done):
    store = open_store(*place)
    for number in count():
        store.append(reported({"writer": writer, "number": number}), patient=True)
        done.value = number + 1


def test_what_several_processes_appended_survives_their_kill(place):
    spawn = multiprocessing.get_context("spawn")
    done = [spawn.RawValue("q") for _ in range(2)]
    writers = [spawn.Process(target=write_until_killed, args=(place, *w)) for w in enumerate(done)]
    for writer in writers:
        writer.start()
    while min(each.value for each in done) < 300 and all(w.is_alive() for w in writers):
        writers[0].join(0.01)
    for writer in writers:
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
    with closing(open_store(*place)) as store:
        events = [decoded(entry).events[0] for entry in store.read(limit=10**8)]
    for writer, answered in enumerate(done):
        numbers = [event["number"] for event in events if event["writer"] == writer]
        assert numbers in (list(range(answered.value)), list(range(answered.value + 1)))


def test_the_oldest_records_make_room(place):
    with closing(open_store(*place, max_bytes=200_000)) as store:
        for number in range(1_000):
            store.append(reported({"number": number, "text": "x" * 900}))
        numbers = [record.events[0]["number"] for record in records(store)]
        assert 120 < len(numbers) < 210
        assert numbers == list(range(1_000 - len(numbers), 1_000))
        assert store.trimmed_until() == 1_772_366_400


def test_erasing_removes_a_user_and_the_clicks_of_their_searches(store, place):
    kept = [{"User ID": "04711", "item": "a"}, {"search_id": "theirs", "item": 4711}]
    gone = [{"User ID": 4711.0, "item": "secret"}, {"list": "secret-search", "item": "secret"}]
    store.append(answer("secret-search", user_id="4711", q="secret"))
    store.append(answer("theirs", user_id="47110"))
    store.append(reported(gone[0], kept[0], gone[1], kept[1]))
    store.append(reported({"search_id": "secret-search"}))
    assert store.erase(4711, "user_id", search_column="list") == 3
    *left, erasure = records(store)
    assert left == [answer("theirs", user_id="47110"), reported(*kept)]
    assert store.erasures() == dict([erasure])
    assert not any(b"secret" in path.read_bytes() for path in place[1].glob("*"))
    with pytest.raises(ClickrankError, match="not a user id"):
        store.erase(" ", "user_id")


def test_text_that_is_not_unicode_is_refused_and_the_store_goes_on(store):
    with pytest.raises(StoreError, match="cannot be stored"):
        store.append(reported({"item": "\ud800"}))
    store.append(reported())
    assert records(store) == [reported()]


def test_a_newer_format_is_refused(store, place):
    store.append(reported())
    if place[0]:
        store._quick._client.hset("clickrank:{shop}:facts", "format_version", 2)
    else:
        with closing(sqlite3.connect(place[1] / "shop.sqlite")) as db:
            db.execute("pragma user_version = 2")
    with pytest.raises(ClickrankError, match=r"has format 2.*Upgrade"):
        open_store(*place)


def test_a_locked_file_raises_and_is_then_left_alone_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "REST_SECONDS", 600)
    with closing(open_store(None, tmp_path, "shop")) as store:
        with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as other:
            other.execute("begin immediate")
            with pytest.raises(StoreError, match="locked"):
                store.append(reported())
        with pytest.raises(StoreError, match="locked"):
            store.read()
        store.append(reported(), patient=True)
        assert len(store.read()) == 1


def test_a_full_disk_raises_and_loses_nothing_earlier(tmp_path):
    with closing(open_store(None, tmp_path, "shop")) as store:
        store.append(reported())
        with store._quick._connection() as db:
            db.execute("pragma max_page_count = 1")
        with pytest.raises(StoreError, match="full"):
            store.append(reported({"text": "x" * 100_000}))
        assert records(store) == [reported()]


def test_a_stalled_or_dead_server_raises_without_the_password(server, tmp_path):
    server.kill()
    with closing(open_store(server.url, tmp_path, "shop")) as store:
        with pytest.raises(StoreError, match=f"127.0.0.1:{server.port}") as dead:
            store.append(reported())
        server.start()
        store.append(reported(), patient=True)
        os.kill(server.process.pid, signal.SIGSTOP)
        with pytest.raises(StoreError, match="Timeout") as stalled:
            store.read()
        os.kill(server.process.pid, signal.SIGCONT)
        assert records(store) == [reported()]
    wrong = open_store(server.url.replace(server.password, server.password + "2"), tmp_path, "shop")
    with closing(wrong), pytest.raises(StoreError) as refused:
        wrong.read(patient=True)
    assert not any(server.password in str(each.value) for each in (dead, stalled, refused))


@pytest.mark.parametrize(
    "url", ["http://:pw9@127.0.0.1", "redis://:pw9/x@127.0.0.1", "redis://:pw9", "store.db"]
)
def test_a_bad_url_is_refused_without_its_password(url, tmp_path):
    pytest.importorskip("redis")
    with pytest.raises(ClickrankError, match="must be like redis://") as error:
        open_store(url, tmp_path, "shop")
    assert "pw9" not in str(error.value)


def test_a_stored_journal_of_format_1_still_opens(tmp_path):
    shutil.copy(STORED / "shop.sqlite", tmp_path)
    with closing(open_store(None, tmp_path, "shop")) as store:
        store.append(reported())
        first, second, erasure, new = records(store)
        assert first == answer("s1", user_id="u1")
        assert second == reported({"search_id": "s1", "item": "007", "event": "click"})
        assert isinstance(erasure, Erasure)
        assert (new, store.trimmed_until()) == (reported(), 5.0)
        store.erase("u2", "user_id")
        assert list(store.erasures()) == [erasure.user]
