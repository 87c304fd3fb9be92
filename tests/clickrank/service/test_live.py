import shutil

import pytest

from clickrank.service.metrics import Metrics
from clickrank.service.models import live
from clickrank.service.models.live import LiveModel
from clickrank.service.recorder import Recorder
from clickrank.service.settings import Settings


def following(bundle):
    settings = Settings(model=str(bundle))
    return LiveModel(settings, Recorder(settings, Metrics()))


def test_another_model_under_the_same_path_is_loaded(result, dated, tmp_path):
    path = shutil.copytree(result["model"], tmp_path / "shop" / "v1")
    model = following(path)
    first = model.active.current
    model.refresh()
    assert (model.active.current, model.problem) == (first, None)
    shutil.rmtree(path)
    model.refresh()
    assert model.active.current is first
    assert "has no bundle.json" in model.problem
    shutil.copytree(dated, path)
    model.refresh()
    assert (model.active.current.ranker.required_columns, model.problem) == (["item"], None)
    assert model.active.current.digest != first.digest


@pytest.mark.parametrize("manifest", ["[]", '{"format_version": 1}', '{"format_version": "x"}'])
def test_any_failure_is_reported_and_outlived(dated, tmp_path, manifest):
    path = shutil.copytree(dated, tmp_path / "v1")
    model, whole = following(path), (path / "bundle.json").read_bytes()
    (path / "bundle.json").write_text(manifest)
    model.refresh()
    assert model.problem
    (path / "bundle.json").write_bytes(whole)
    model.refresh()
    assert model.problem is None


def test_checks_that_have_stopped_are_a_problem(dated, monkeypatch):
    model = following(dated)
    monkeypatch.setattr(live, "OVERDUE_SECONDS", -1)
    assert "No check for a new version" in model.problem
