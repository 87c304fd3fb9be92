import hashlib

from clickrank.io.content import content_digest
from clickrank.pipeline.cache import module_files, packages_behind
from tests.helpers import ROOT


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


def test_a_stage_depends_on_the_packages_that_it_imports_and_on_no_later_ones():
    def behind(stage):
        module = ROOT / "clickrank" / "pipeline" / "stages" / f"{stage}.py"
        return {package.name for package in packages_behind(module)}

    assert behind("train") >= {"util", "config", "io", "data", "features", "model", "results"}
    assert behind("split") < behind("features") < behind("train") < behind("evaluate")
    assert not behind("evaluate") & {"pipeline", "gate", "reporting", "service"}
