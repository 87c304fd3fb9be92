import gzip
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from clickrank.traffic.log import LogWriter, read_log
from clickrank.util.errors import ClickrankError
from tests.clickrank.io.served import answer, event, write


def test_threads_and_writers_lose_nothing_across_rotations(tmp_path):
    writers = [LogWriter(tmp_path, max_file_bytes=5_000) for _ in range(2)]
    records = [answer(f"s{n}", query={"q": "é\n\u2028\x85"}) for n in range(300)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: writers[n % 2].append(records[n]), range(300)))
    assert sorted(read_log(tmp_path), key=lambda r: int(r.search_id[1:])) == records
    assert len(list(tmp_path.iterdir())) > 10
    for writer in writers:
        writer.close()


def test_a_record_that_does_not_fit_leaves_no_trace(tmp_path):
    writer = LogWriter(tmp_path)
    writer.append(answer("before"))
    (file,) = tmp_path.iterdir()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 40, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            writer.append(answer("lost"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    writer.append(answer("after"))
    writer.close()
    assert [record.search_id for record in read_log(tmp_path)] == ["before", "after"]
    assert len(file.read_text().splitlines()) == 2


def test_a_deleted_file_is_not_written_to(tmp_path):
    writer = LogWriter(tmp_path)
    writer.append(answer())
    next(tmp_path.iterdir()).unlink()
    writer.append(event())
    writer.close()
    assert list(read_log(tmp_path)) == [event()]


def test_a_file_may_be_saved_again_or_compressed(tmp_path):
    file = write(tmp_path, [answer(), event()])
    content = b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n").rstrip()
    file.write_bytes(content)
    file.with_name(f"other-{file.name}.gz").write_bytes(gzip.compress(content))
    assert list(read_log(tmp_path)) == [answer(), event()] * 2


def test_a_newer_format_is_refused(tmp_path):
    file = write(tmp_path, [answer()])
    file.write_text(file.read_text().replace('"format_version":3', '"format_version":4'))
    with pytest.raises(ClickrankError, match=r"format 4.*Upgrade"):
        list(read_log(tmp_path))
