import fcntl
import gzip
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from clickrank.config import Dialect
from clickrank.io import sources
from clickrank.io.content import as_it_stands, content_digest
from clickrank.io.context import ReadContext, Rejection
from clickrank.io.sources import find_sources
from clickrank.traffic import log
from clickrank.traffic import log as log_module
from clickrank.traffic.log import LogWriter, numbered_records, read_log, tidy_log
from clickrank.util.errors import ClickrankError
from tests.clickrank.io.served import answer, served, simulated, write
from tests.helpers import pipeline


def aged(file, hours=3):
    """Named as if it had been started that long ago."""
    start = datetime.now(UTC) - timedelta(hours=hours)
    return file.rename(file.with_name(f"{start:%Y%m%dT%H}{file.name[11:]}"))


def old_file(folder, search="s", hours=3):
    return aged(write(folder, [answer(search)]), hours)


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_past_hours_are_compressed_and_read_as_before(tmp_path):
    old = old_file(tmp_path)
    old.write_bytes(content := old.read_bytes() + b'{"cut off \xc3')
    current = write(tmp_path, [answer("now")])
    before = list(read_log(tmp_path))
    tidy_log(tmp_path)
    assert names(tmp_path) == {f"{old.name}.gz", current.name}
    assert gzip.decompress(Path(f"{old}.gz").read_bytes()) == content
    assert list(read_log(tmp_path)) == before
    assert [isinstance(record, Rejection) for record in before] == [False, True, False]


def test_only_the_services_own_old_files_are_deleted(tmp_path):
    old_file(tmp_path, hours=60)
    tidy_log(tmp_path)
    plain = old_file(tmp_path, hours=55)
    others = {f"{plain.name}.bak", f"copy-{plain.name}", "notes.clickrank.jsonl"}
    for name in [*others, f".{plain.name}.gz.draft"]:
        (tmp_path / name).touch()
    kept = aged(write(tmp_path / "new", [answer()]), 47)
    kept.rename(tmp_path / kept.name)
    tidy_log(tmp_path, days=2)
    assert names(tmp_path) == {*others, "new", f"{kept.name}.gz"}
    tidy_log(tmp_path / "missing", days=2)


def test_a_paused_writer_keeps_its_file_and_a_later_one_starts_another(tmp_path, monkeypatch):
    monkeypatch.setattr(log_module, "SETTLE_SECONDS", -7_200)
    writer = LogWriter(tmp_path)
    writer.append(answer("1"))
    locked_file = writer._locked_file

    def pausing():
        file = locked_file()
        tidy_log(tmp_path)
        return file

    with monkeypatch.context() as patch:
        patch.setattr(writer, "_locked_file", pausing)
        writer.append(answer("2"))
    with next(tmp_path.iterdir()).open("rb") as compressing:
        fcntl.flock(compressing, fcntl.LOCK_EX | fcntl.LOCK_NB)
        writer.append(answer("3"))
    tidy_log(tmp_path)
    writer.append(answer("4"))
    writer.close()
    assert [record.search_id for record in read_log(tmp_path)] == ["1", "2", "3", "4"]
    assert len(names(tmp_path)) == 3


def tidy_until_killed(folder, step):
    owner = gzip.GzipFile if step == "write" else Path
    setattr(owner, step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
    tidy_log(folder)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("step", ["write", "replace", "unlink"])
def test_a_kill_at_any_step_loses_and_doubles_nothing(tmp_path, step):
    file = old_file(tmp_path)
    process = multiprocessing.get_context("fork").Process(
        target=tidy_until_killed, args=(tmp_path, step)
    )
    process.start()
    process.join(60)
    assert (process.exitcode, len(names(tmp_path))) == (-signal.SIGKILL, 2)
    assert list(read_log(tmp_path)) == [answer("s")]
    for pattern in (tmp_path, tmp_path / "*"):
        found = find_sources([str(pattern)], "key", left_out := {})
        assert ([source.url for source in found], left_out) == ([str(file)], {})
    tidy_log(tmp_path)
    assert names(tmp_path) == {f"{file.name}.gz"}


def test_a_stop_or_a_failure_leaves_the_file_plain(tmp_path, monkeypatch):
    first, second = old_file(tmp_path, hours=4), old_file(tmp_path)
    stop = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(log_module, "_STEP_BYTES", 10)
        patch.setattr(gzip.GzipFile, "write", lambda *_: stop.set())
        tidy_log(tmp_path, stop=stop)
    assert names(tmp_path) == {first.name, second.name}
    Path(f"{first}.gz").mkdir()
    with pytest.raises(IsADirectoryError):
        tidy_log(tmp_path)
    assert names(tmp_path) == {first.name, f"{first.name}.gz", f"{second.name}.gz"}


def test_readers_see_each_record_once_while_several_workers_tidy(tmp_path):
    searches = {str(number) for number in range(40)}
    for search in searches:
        old_file(tmp_path, search)
    with ThreadPoolExecutor(3) as threads:
        workers = [threads.submit(tidy_log, tmp_path) for _ in range(3)]
        is_done = False
        while not is_done:
            is_done = all(worker.done() and not worker.result() for worker in workers)
            assert len(find_sources([str(tmp_path)], "key")) == 40
            assert sorted(record.search_id for record in read_log(tmp_path)) == sorted(searches)
    assert all(name.endswith(".gz") for name in names(tmp_path))


@pytest.mark.parametrize("moment", range(4))
def test_a_file_may_be_compressed_between_any_steps_of_a_reader(tmp_path, moment):
    file = old_file(folder := tmp_path / "log")
    expected = content_digest(str(file), tmp_path / "other")

    def reached(step):
        if step == moment:
            tidy_log(folder)

    reached(0)
    (source,) = find_sources([str(folder)], "key")
    reached(1)
    source = as_it_stands(source)
    reached(2)
    assert content_digest(source.url, tmp_path / "digests", source.length) == expected
    reached(3)
    assert list(numbered_records(ReadContext(source, Dialect(), 0))) == [(1, answer("s"))]
    assert content_digest(source.url, tmp_path / "digests", source.length) == expected


def test_a_listing_that_misses_both_names_loses_no_file(tmp_path, monkeypatch):
    files = sorted(str(old_file(tmp_path)) for _ in range(2))
    listings = iter([files[:1], [files[0], f"{files[1]}.gz"]])
    monkeypatch.setattr(sources, "_walk", lambda _: next(listings))
    assert [source.url for source in find_sources([str(tmp_path)], "key")] == files


def test_a_file_that_is_deleted_after_the_listing_is_passed_over(tmp_path):
    old_file(tmp_path, "first", hours=4)
    second = old_file(tmp_path)
    records = log.read_log(tmp_path)
    assert next(records) == answer("first")
    second.unlink()
    assert list(records) == []


@pytest.mark.parametrize("pattern", ["*.clickrank.jsonl", "*.jsonl", "2*", "**/*.jsonl", "{}"])
def test_a_path_or_a_glob_finds_the_same_files_after_compression(tmp_path, pattern):
    file = old_file(tmp_path)
    write(tmp_path, [answer()])
    patterns = [str(tmp_path / pattern.format(file.name))]
    before = find_sources(patterns, "key")
    tidy_log(tmp_path)
    assert find_sources(patterns, "key") == before


def test_a_damaged_compressed_file_is_named(tmp_path):
    file = old_file(folder := tmp_path / "log")
    tidy_log(folder)
    os.truncate(f"{file}.gz", 30)
    with pytest.raises(ClickrankError, match=f"Cannot read {file}"):
        content_digest(str(file), tmp_path / "digests")


def test_training_takes_a_compressed_log_for_the_same_data(tmp_path):
    config = served(tmp_path, simulated(20))
    file = aged(next((tmp_path / "log").iterdir()))
    file.write_bytes(file.read_bytes() + b'{"cut off')
    with pipeline(config) as stages:
        before = stages.ingest()
    tidy_log(tmp_path / "log")
    assert not file.exists()
    with pipeline(config) as stages:
        assert stages.ingest() == before
