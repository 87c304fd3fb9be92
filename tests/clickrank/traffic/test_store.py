import math
import multiprocessing
import os
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

from clickrank import ClickrankError
from clickrank.traffic import journal, sqlite_journal
from clickrank.traffic.erasures import key_of
from clickrank.traffic.journal import LONG_TIMEOUT, Kept, StoreError
from clickrank.traffic.records import RECORD, Answer, Reported
from clickrank.traffic.store import Erasure, SessionErasure, decoded, open_store
from tests.clickrank.stores import Server
from tests.helpers import eventually

TIME = "2026-03-01T12:00:00+00:00"
STORED = Path(__file__).parents[2] / "stored" / "store-1"


def reported(*events):
    return Reported(time=TIME, events=list(events))


def answer(search, **query):
    items = {"items": ["007", 7], "engine_ranks": [2, 1], "values": {"price": [1.5, None]}}
    return Answer(time=TIME, search_id=search, model="v1", query=query, **items)


def command(url, *words):
    with pytest.importorskip("redis").Redis.from_url(url) as client:
        return client.execute_command(*words)


def records(store):
    return [decoded(entry) for entry in store.read(limit=100_000, timeout=LONG_TIMEOUT)]


def test_records_come_back_in_order_and_each_model_has_its_own(store, place):
    written = [answer("s", q="café: 靴"), reported({"item": 2**70, "more": {"a": [None]}})]
    first, second = (store.append(record) for record in written)
    assert records(store) == written
    assert [entry.position for entry in store.read(first)] == [second]
    with closing(open_store(*place[:2], "other")) as other:
        assert records(other) == []


def test_positions_rise_after_everything_was_trimmed(store):
    store.trim(store.append(reported()), 5.0)
    store.trim(first := store.append(reported()), 3.0)
    assert (records(store), store.status().dropped_until) == ([], 5.0)
    assert store.append(reported()) > first


def write_until_killed(place, writer, done):
    store = open_store(*place)
    for number in count():
        store.append(reported({"writer": writer, "number": number}), timeout=LONG_TIMEOUT)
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
        store.keep_within_bound()
        numbers = [record.events[0]["number"] for record in records(store)]
        assert 120 < len(numbers) < 210
        assert numbers == list(range(1_000 - len(numbers), 1_000))
        assert store.status().dropped_until == 1_772_366_400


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


def test_a_stored_erasure_of_a_session_is_still_read(tmp_path):
    shutil.copy(STORED.with_name("erasures-1") / "shop.sqlite", tmp_path)
    with closing(open_store(None, tmp_path, "shop")) as store:
        assert [(type(each), *each) for each in records(store)] == [
            (Erasure, key_of("ann"), 1.8e9),
            (SessionErasure, key_of("s"), 1.8e9),
        ]


def test_a_newer_format_is_refused(store, place):
    store.append(reported())
    if place[0]:
        command(place[0], "hset", "clickrank:{shop}:facts", "format_version", 2)
    else:
        with closing(sqlite3.connect(place[1] / "shop.sqlite")) as db:
            db.execute("pragma user_version = 2")
    with pytest.raises(ClickrankError, match=r"has format 2.*Upgrade"):
        open_store(*place)


def test_a_locked_file_raises_and_is_then_left_alone_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "REST_SECONDS", 600)
    with closing(open_store(None, tmp_path, "shop")) as store:
        with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as other:
            other.execute("begin immediate")
            with pytest.raises(StoreError, match="locked"):
                store.append(reported())
        with pytest.raises(StoreError, match="locked"):
            store.read()
        store.append(reported(), timeout=LONG_TIMEOUT)
        assert len(store.read()) == 1


def test_a_full_disk_raises_and_loses_nothing_earlier(tmp_path):
    with closing(open_store(None, tmp_path, "shop")) as store:
        store.append(reported())
        store._call(0, lambda journal: journal._db.execute("pragma max_page_count = 1").fetchall())
        with pytest.raises(StoreError, match="full"):
            store.append(reported({"text": "x" * 100_000}))
        assert records(store) == [reported()]


def test_a_stalled_or_dead_server_raises_without_the_password(server, tmp_path):
    server.kill()
    with closing(open_store(server.url, tmp_path, "shop")) as store:
        with pytest.raises(StoreError, match=f"127.0.0.1:{server.port}") as dead:
            store.append(reported())
        server.start()
        store.append(reported(), timeout=LONG_TIMEOUT)
        os.kill(server.process.pid, signal.SIGSTOP)
        with pytest.raises(StoreError, match="Timeout") as stalled:
            store.read()
        os.kill(server.process.pid, signal.SIGCONT)
        assert records(store) == [reported()]
    wrong = open_store(server.url.replace(server.password, server.password + "2"), tmp_path, "shop")
    with closing(wrong), pytest.raises(StoreError) as refused:
        wrong.read(timeout=LONG_TIMEOUT)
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
        assert first == answer("s1", user_id="u1").model_copy(update={"format_version": 1})
        assert second.events == [{"search_id": "s1", "item": "007", "event": "click"}]
        assert isinstance(erasure, Erasure)
        assert (new, store.status().dropped_until) == (reported(), 5.0)
        store.erase("u2", "user_id")
        assert list(store.erasures()) == [erasure.user]


def test_the_status_follows_appends_and_trimming_but_not_erasing(store, place):
    identity, *rest = store.status()
    assert rest == [0, 0, -math.inf]
    first = store.append(RECORD.dump_json(answer("s", user_id="kept")))
    store.append(answer("t", user_id="gone"))
    store.erase("gone", "user_id")
    last = store.append(reported())
    assert records(store)[0] == answer("s", user_id="kept")
    assert store.status() == (identity, last, 0, -math.inf)
    assert [store.count_after(first, limit) for limit in (1, 9)] == [1, 2]
    store.trim(first, 7.0)
    with closing(open_store(*place)) as other:
        assert other.status() == (identity, last, first, 7.0)
    store.trim(last + 10**9, 8.0)
    assert store.status() == (identity, last, last, 8.0)


@pytest.mark.parametrize(("size", "count", "step"), [(10, 600, 256), (400_000, 8, 3)])
def test_trimming_goes_in_bounded_steps(store, size, count, step):
    positions = [store.append(b"x" * size) for _ in range(count)]
    assert store._call(0, lambda journal: journal.drop_oldest(positions[-2], 1.0))
    assert store.status().dropped_position == positions[step - 1]
    store.trim(positions[-2], 1.0)
    assert [entry.position for entry in store.read()] == positions[-1:]


@pytest.mark.parametrize("how", ["flush", "restart"])
def test_a_server_that_lost_its_data_has_another_identity(server, tmp_path, how):
    with closing(open_store(server.url, tmp_path, "shop")) as store:
        before = store.status(LONG_TIMEOUT).identity
        if how == "flush":
            command(server.url, "flushall")
        else:
            server.kill()
            server.start()
        store.append(reported(), LONG_TIMEOUT)
        assert store.status(LONG_TIMEOUT).identity not in ("", before)


@pytest.mark.parametrize("how", ["folder", "file", "restore"])
def test_a_deleted_or_replaced_file_is_noticed_by_every_store(tmp_path, how):
    folder = tmp_path / "store"
    with closing(open_store(None, folder, "shop")) as store:
        store.append(b"saved", LONG_TIMEOUT)
    shutil.copy(folder / "shop.sqlite", tmp_path / "copy")
    stores = [open_store(None, folder, "shop") for _ in range(2)]
    stores[0].append(b"lost", LONG_TIMEOUT)
    before = stores[0].status(LONG_TIMEOUT).identity
    if how == "folder":
        shutil.rmtree(folder)
    elif how == "file":
        (folder / "shop.sqlite").unlink()
    else:
        (tmp_path / "copy").replace(folder / "shop.sqlite")
    for store in stores:
        store.append(b"new", LONG_TIMEOUT)
    (identity,) = {store.status(LONG_TIMEOUT).identity for store in stores}
    assert identity != before
    for store in stores:
        found = [entry.data for entry in store.read(timeout=LONG_TIMEOUT)]
        assert found == [b"saved"] * (how == "restore") + [b"new", b"new"]
        store.close()


def test_appends_leave_the_checkpoint_to_upkeep_up_to_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_journal, "WAL_BYTES", 1 << 20)
    monkeypatch.setattr(sqlite_journal, "MAX_WAL_BYTES", 7_000_000)
    file, wal = tmp_path / "shop.sqlite", tmp_path / "shop.sqlite-wal"
    with closing(open_store(None, tmp_path, "shop")) as store:
        for _ in range(50):
            store.append(b"x" * 100_000)
        assert file.stat().st_size < 100_000
        store.keep_within_bound()
        assert wal.stat().st_size <= 1 << 20 < file.stat().st_size
        for _ in range(120):
            store.append(b"x" * 100_000)
            assert wal.stat().st_size < 9_000_000


def test_after_a_failure_one_call_probes_and_the_others_fail_at_once(server, tmp_path, monkeypatch):
    with closing(open_store(server.url, tmp_path, "shop")) as store, ThreadPoolExecutor() as pool:
        os.kill(server.process.pid, signal.SIGSTOP)
        with pytest.raises(StoreError):
            store.read()
        connect, is_probing = store._connections._connect, threading.Event()

        def noting(timeout):
            is_probing.set()
            return connect(timeout)

        monkeypatch.setattr(store._connections, "_connect", noting)
        probe = pool.submit(store.append, reported(), 600)
        assert is_probing.wait(60)
        with pytest.raises(StoreError, match="Timeout"):
            store.append(reported(), 600)
        os.kill(server.process.pid, signal.SIGCONT)
        probe.result()
        assert records(store) == [reported()]


def test_after_a_failover_reads_and_writes_follow_the_name(server, tmp_path, monkeypatch):
    from redis import Connection

    promoted, connect = Server(tmp_path), Connection._connect

    def to_the_promoted(connection):
        connection.port = promoted.port
        return connect(connection)

    try:
        with closing(open_store(server.url, tmp_path, "shop")) as store:
            store.read(timeout=60)
            command(server.url, "replicaof", "127.0.0.1", promoted.port)
            monkeypatch.setattr(Connection, "_connect", to_the_promoted)
            with pytest.raises(StoreError, match="read only"):
                store.append(reported(), LONG_TIMEOUT)
            store.append(reported(), LONG_TIMEOUT)
            os.kill(server.process.pid, signal.SIGSTOP)
            assert len(store.read(timeout=60)) == 1
    finally:
        promoted.kill()


@pytest.mark.parametrize(
    "option",
    ["pasword=pw9", "db=pw9", "socket_timeout=-1", "protocol=7", "retry=3", "ssl_ca_certs=pw9"],
)
def test_a_bad_option_is_named_without_the_password(server, option, tmp_path):
    with pytest.raises(ClickrankError, match=f"option,? '{option.split('=')[0]}'") as error:
        open_store(f"{server.url}?{option}", tmp_path, "shop")
    assert "pw9" not in str(error.value)
    assert server.password not in str(error.value)


def test_good_options_are_taken(server, tmp_path):
    url = f"{server.url}?protocol=3&client_name=a&max_connections=9&health_check_interval=5"
    with closing(open_store(url, tmp_path, "shop")) as store:
        store.erase("u", "user_id")
        assert len(store.erasures(LONG_TIMEOUT)) == store.count_after(0, 9, LONG_TIMEOUT) == 1


def test_kept_values_reach_other_processes_and_expire(store, place):
    store.append(reported(), kept=[Kept(b"a", b"1", 600), Kept(b"b", b"\0\xff", 600)])
    store.append(reported(), kept=[Kept(b"a", b"2", 2)])
    with closing(open_store(*place)) as other:
        assert [other.recall(key) for key in (b"a", b"b", b"c")] == [b"2", b"\0\xff", None]
        assert eventually(lambda: other.recall(b"a") is None, pause=0.1)


def test_kept_values_have_a_bound_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_journal, "MAX_KEPT_BYTES", 2_000_000)
    with closing(open_store(None, tmp_path, "shop", max_bytes=1_500_000)) as store:
        store.append(reported())
        for number in range(300):
            store.append(b"x", kept=[Kept(b"%d" % number, bytes(10_000), 600)])
        store.keep_within_bound()
        assert (store.recall(b"90"), len(store.recall(b"110"))) == (None, 10_000)
        assert len(store.read(limit=400)) == 301


def test_no_writer_starts_the_write_ahead_log_anew_during_a_checkpoint(tmp_path, monkeypatch):
    """That is the moment at which SQLite before 3.51.3 can lose commits."""
    monkeypatch.setattr(sqlite_journal, "WAL_BYTES", 0)
    path = tmp_path / "shop.sqlite"
    ours, writer = (sqlite_journal.SqliteJournal(path, 0.05) for _ in range(2))
    salts = []

    def salt():
        """It changes whenever the log is started anew."""
        return (tmp_path / "shop.sqlite-wal").read_bytes()[16:24]

    def as_a_checkpoint_begins(statement):
        if "wal_checkpoint" in statement:
            writer._db.execute("pragma wal_checkpoint(passive)")  # as another worker does
            before = salt()
            with suppress(sqlite3.OperationalError):
                writer.append(b"x", ())
            salts.append((before, salt()))

    ours.append(b"first", ())
    ours._db.set_trace_callback(as_a_checkpoint_begins)
    ours.checkpoint()
    assert len(salts) == 2
    assert all(before == after for before, after in salts)
    for connection in (ours, writer):
        connection.close()
