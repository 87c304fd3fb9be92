"""A folder in a bucket, as several machines see it."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import Timeout

from clickrank import ClickrankError
from clickrank.io import bucket, folders
from clickrank.io.bucket import Bucket, Lease
from clickrank.io.folders import BucketFolder
from clickrank.io.remote import UnreachableError
from clickrank.util.files import write_text


@pytest.fixture
def machine(s3, tmp_path):
    def folder(name):
        return BucketFolder(tmp_path / name, Bucket(s3.url), lambda own: own.endswith(".big"))

    return folder


def contents(folder):
    paths = (path for path in folder.path.rglob("*") if ".copy" not in path.parts)
    return {str(p.relative_to(folder.path)): p.read_text() for p in paths if p.is_file()}


def count_up(draft):
    path = draft / "count"
    write_text(path, str(int(path.read_text()) + 1 if path.exists() else 1))


def test_writers_at_once_lose_no_update_and_leave_no_file_behind(machine, s3):
    def write(name):
        for _ in range(4):
            machine(name).change(count_up)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(write, "abc"))
    (reader := machine("reader")).pull()
    assert contents(reader) == {"count": "12"}
    assert (len(s3.keys("records")), len(s3.keys("files"))) == (12, 1)


def test_a_write_whose_reply_was_lost_is_recognised_and_not_made_again(machine, s3):
    s3.loses_reply_to = "records/"
    (folder := machine("a")).change(count_up)
    assert s3.loses_reply_to is None
    assert contents(folder) == {"count": "1"}


def test_a_change_that_the_bucket_did_not_take_is_seen_by_nobody(machine, s3):
    def cut_off(draft):
        count_up(draft)
        s3.is_down = True

    (folder := machine("a")).change(count_up)
    with pytest.raises(UnreachableError, match=s3.url):
        folder.change(cut_off)
    assert contents(folder) == {"count": "1"}


def test_a_large_file_comes_only_when_it_is_asked_for_and_goes_with_its_folder(machine, s3):
    writer, reader = machine("writer"), machine("reader")
    writer.change(lambda draft: [write_text(draft / "v1" / n, n) for n in ("a", "b.big")])
    reader.change(count_up)
    assert (reader.has("v1"), contents(reader)) == (False, {"count": "1", "v1/a": "a"})

    writer.write("v1/b.big", "new")  # the reader's record now names a file that is gone
    reader.fetch("v1")
    assert (reader.has("v1"), contents(reader)["v1/b.big"]) == (True, "new")

    machine("third").change(lambda draft: (draft / "v1" / "a").unlink())
    reader.pull()
    assert contents(reader) == {"count": "1"}
    assert not (reader.path / "v1").exists()
    assert len(s3.keys("files")) == 1


def test_a_pull_that_was_killed_leaves_nothing_that_a_later_change_removed(machine, monkeypatch):
    writer, reader = machine("writer"), machine("reader")
    writer.write("experiment", "on")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(reader, "_remove", sys.exit)
        reader.pull()
    writer.change(lambda draft: (draft / "experiment").unlink())
    (restarted := machine("reader")).pull()
    assert contents(restarted) == {}


def test_an_idle_reader_makes_one_cheap_call(machine, s3):
    (folder := machine("a")).change(count_up)
    s3.calls.clear()
    folder.pull()
    assert [method for method, _ in s3.calls] == ["HEAD"]


def test_damage_is_named_and_the_copy_stays(machine, s3):
    (folder := machine("a")).change(count_up)
    (key,) = s3.keys("files")
    folder.bucket.write(f"files/{key}", b"7")
    with pytest.raises(ClickrankError, match="which is count, has changed"):
        machine("b").pull()
    folder.bucket.delete(s3.keys(""))
    with pytest.raises(ClickrankError, match="has been emptied"):
        machine("a").pull()
    assert contents(folder) == {"count": "1"}


def test_old_records_and_a_killed_writers_files_are_swept_up(tmp_path):
    folder = BucketFolder(tmp_path / "copy", Bucket(f"file://{tmp_path}/bucket"))
    folder.write("kept", "old")
    folder.bucket.write("files/orphan", b"")
    for path in (tmp_path / "bucket").rglob("*"):
        os.utime(path, (0, 0))
    folder.change(count_up)
    assert [own.key for own in folder.bucket.objects("records")] == [folders._key(2)]
    (reader := BucketFolder(tmp_path / "other", folder.bucket)).pull()
    assert contents(reader) == {"kept": "old", "count": "1"}
    assert len(folder.bucket.objects("files")) == 2


def test_a_bucket_that_ignores_conditions_or_is_missing_is_refused(machine, s3):
    with pytest.raises(ClickrankError, match="Check the address") as missing:
        Bucket("s3://absent").require_conditions()
    assert not isinstance(missing.value, UnreachableError)
    s3.ignores_conditions = True
    with pytest.raises(ClickrankError, match="ignores conditional writes"):
        machine("a").change(count_up)
    assert s3.keys("records") == []


def test_appends_at_once_are_all_kept(s3):
    lines = [b"%d\n" % number for number in range(10, 18)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda line: Bucket(s3.url).append("list", line), lines))
    assert sorted(Bucket(s3.url).read("list").splitlines(True)) == lines


def test_a_lease_keeps_others_out_until_it_is_given_back_or_lapses(s3, monkeypatch):
    lease = Lease(Bucket(s3.url), "training")
    with lease.acquire(0), pytest.raises(Timeout):
        lease.acquire(0)
    killed = lease.acquire(0)
    monkeypatch.setattr(bucket, "LEASE_SECONDS", 0.5)
    with lease.acquire(60):
        assert killed.key not in s3.keys("")
