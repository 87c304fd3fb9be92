import hashlib

from clickrank.io.content import content_digest
from clickrank.pipeline.digests import module_files


def test_a_truncated_record_of_a_digest_is_not_trusted(tmp_path):
    log, memory = tmp_path / "log.csv", tmp_path / "digests"
    log.write_bytes(b"a,b\n")
    expected = hashlib.sha256(b"a,b\n").hexdigest()
    assert content_digest(str(log), memory) == expected
    (record,) = memory.iterdir()
    record.write_text(record.read_text()[:-10])
    assert content_digest(str(log), memory) == expected


def test_the_helpers_beside_a_users_module_count_as_its_source(tmp_path, monkeypatch):
    files = [tmp_path / "own_encoder.py", tmp_path / "own_helper.py"]
    for file in files:
        file.touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert module_files("own_encoder") == list(map(str, files))
