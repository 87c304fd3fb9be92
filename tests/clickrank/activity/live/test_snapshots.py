import gzip
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from clickrank import Ranker
from clickrank.activity.live import origin, snapshots
from clickrank.traffic.erasures import key_of
from clickrank.traffic.journal import LONG_TIMEOUT
from clickrank.traffic.store import open_store
from tests.clickrank.activity.live.traffic import (
    END,
    EVENTS,
    LATE,
    NEXT,
    USER,
    Version,
    fill,
    reported,
    touch,
)
from tests.clickrank.activity.logs import assert_same, trained, write
from tests.helpers import ROOT

IS_FIRST_HALF = LATE["timestamp"] < LATE["timestamp"].median()


def drop_everything(store):
    store.trim(store.status(LONG_TIMEOUT).last_position, END.timestamp())


def test_a_start_applies_only_what_came_after_the_snapshot(store, ranker, follow):
    fill(store, LATE[IS_FIRST_HALF])
    follow().save()
    drop_everything(store)
    fill(store, LATE[~IS_FIRST_HALF])
    again = follow()
    assert again.live.n_events == (~IS_FIRST_HALF).sum()
    assert_same(again.features(NEXT), ranker.features(NEXT, EVENTS))
    assert again.keeper.problems == again.keeper.notes == []


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (flip_a_bit, "its checksum is wrong"),
        (lambda path: path.write_bytes(path.read_bytes()[:100_000]), "it is cut off"),
        (lambda path: path.write_bytes(b""), "its header is damaged"),
    ],
)
def test_a_damaged_snapshot_gives_way_to_the_one_before(store, ranker, follow, damage, reason):
    fill(store, LATE[IS_FIRST_HALF])
    live = follow()
    live.save()
    drop_everything(store)
    fill(store, LATE[~IS_FIRST_HALF])
    damage(newest := live.save())
    again = follow()
    assert_same(again.features(NEXT), ranker.features(NEXT, EVENTS))
    assert again.keeper.problems == []
    (note,) = again.keeper.notes
    assert f"{newest} is not used, as {reason}" in note
    again.keeper.save_if_due()
    assert follow().keeper.notes == []


def test_a_newer_format_is_left_alone(store, ranker, follow, monkeypatch):
    fill(store, LATE)
    follow().save()
    monkeypatch.setattr(snapshots, "FORMAT_VERSION", 0)
    again = follow()
    assert "needs a newer clickrank" in again.keeper.notes[0]
    assert_same(again.features(NEXT), ranker.features(NEXT, EVENTS))


def test_another_version_takes_over_the_state_behind_a_long_journal(
    store, ranker, follow, monkeypatch
):
    monkeypatch.setattr(origin, "FEW_RECORDS", 20)
    fill(store, LATE)
    follow().save()
    other = follow(digest="2")
    assert other.live.n_bytes == 0
    assert_same(other.features(NEXT), ranker.features(NEXT, EVENTS))


def test_a_version_trained_on_newer_traffic_starts_from_its_own_history(
    store, follow, tmp_path, monkeypatch
):
    monkeypatch.setattr(origin, "FEW_RECORDS", 20)
    monkeypatch.setattr("clickrank.pipeline.stages.activity.MAX_SINGLE_EVENTS", 100)
    fill(store, LATE)
    follow().save()
    # Training also saw an event that never reached the service.
    offline = pd.DataFrame([touch(None, event="image")]).assign(timestamp=LATE["timestamp"].min())
    log = pd.concat([EVENTS.drop(LATE.index[~IS_FIRST_HALF]), offline], ignore_index=True)
    newer = trained(write(tmp_path / "newer", log))[0]
    version = Version(store, newer, tmp_path, digest="2")
    assert 0 < version.live.n_bytes < sum(len(e.data) for e in store.read(0, 10_000)) * 0.8
    assert_same(version.features(NEXT), newer.features(NEXT, EVENTS))


def test_a_version_that_reads_events_otherwise_takes_over_nothing(store, ranker, follow, tmp_path):
    fill(store, LATE)
    follow().save()
    drop_everything(store)
    activity = ranker.bundle.activity
    spec = activity.spec.model_copy(update={"grades": activity.spec.grades | {"image": 1}})
    other = Ranker(replace(ranker.bundle, activity=activity._replace(spec=spec)))
    version = Version(store, other, tmp_path, digest="2")
    assert_same(version.features(NEXT), other.features(NEXT))
    assert "missing from the activity features" in version.keeper.problems[0]


def test_no_snapshot_keeps_an_erased_user(store, ranker, follow):
    fill(store, LATE)
    live = follow()
    before = live.save()
    store.erase(USER, "user_id")
    live.live.catch_up()
    live.keeper.save_if_due()
    assert not before.exists()
    drop_everything(store)
    assert follow().features(NEXT)["activity.user_all_touches"].sum() == 0


def test_a_snapshot_stays_until_there_is_one_without_the_erased_user(store, follow, monkeypatch):
    def fail(*_):
        raise OSError("Killed")

    fill(store, LATE)
    live = follow()
    before = live.save()
    drop_everything(store)
    store.erase(USER, "user_id")
    live.live.catch_up()
    with monkeypatch.context() as patch:
        patch.setattr(live.snapshots, "write", fail)
        live.keeper.save_if_due()
    assert before.exists()
    drop_everything(store)
    restarted = follow()
    assert restarted.features(NEXT)["activity.user_all_touches"].sum() == 0
    counts = [
        each.features(NEXT).filter(regex="item_(clicks|showings|visits)")
        for each in (restarted, live)
    ]
    assert_same(*counts)


def test_an_erasure_with_an_earlier_time_than_the_last_one_holds(store, follow):
    fill(store, LATE)
    store.erase("other", "user_id", when=4e9)
    follow().save()
    store.add_erasure(key_of(USER), 3e9)
    assert follow().features(NEXT)["activity.user_all_touches"].sum() == 0


def test_only_the_newest_snapshots_are_kept(follow):
    for digest in "1234":
        live = follow(digest=digest)
        for _ in range(3):
            live.save()
    assert [name.version for name in live.snapshots.names()] == [*"443322"]


def test_a_folder_that_cannot_be_written_is_a_problem_and_no_more(store, ranker, follow, tmp_path):
    (tmp_path / "snapshots").write_text("a file")
    fill(store, LATE)
    live = follow()
    with pytest.raises(IndexError):
        live.save()
    assert "No snapshot can be written" in live.keeper.problems[0]
    assert_same(live.features(NEXT), ranker.features(NEXT, EVENTS))


def test_a_state_outlives_a_server_that_lost_its_data(server, tmp_path, ranker):
    with closing(open_store(server.url, tmp_path, "shop")) as store:
        store.append(reported(first := touch(END)), LONG_TIMEOUT)
        live = Version(store, ranker, tmp_path)
        server.kill()
        server.start()
        store.append(reported(second := touch(END, event="add_to_cart")), LONG_TIMEOUT)
        live.keeper.catch_up(store.status(LONG_TIMEOUT))
        live.keeper.save_if_due()
        expected = ranker.features(NEXT, pd.DataFrame([first, second]))
        assert_same(Version(store, ranker, tmp_path).features(NEXT), expected)


@pytest.mark.parametrize("fixture", ["snapshot-1", "snapshot-2"])
def test_a_stored_snapshot_still_opens(tmp_path, fixture):
    stored = ROOT / "tests" / "stored"
    (packed,) = (stored / fixture).glob("*.gz")
    (tmp_path / "snapshots").mkdir()
    with gzip.open(packed) as source, (tmp_path / "snapshots" / packed.stem).open("wb") as target:
        shutil.copyfileobj(source, target)
    ranker = Ranker.load("stored", workdir=stored / "format-2")
    rows = pd.read_parquet(stored / "format-2" / "scored.parquet")[-40:]
    with closing(open_store(None, tmp_path, "stored")) as store:
        version = Version(store, ranker, tmp_path)
        scores = ranker.score_batch(ranker.reader.read(rows), version.live)
    assert version.keeper.notes == []
    np.testing.assert_allclose(scores, rows["score"], atol=1e-6)
    assert not np.allclose(ranker.score(rows), rows["score"], atol=1e-3)
