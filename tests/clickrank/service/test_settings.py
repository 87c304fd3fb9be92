import shutil

import pytest

from clickrank.service.settings import Settings
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("model", "follows_promotions"),
    [("stored", True), ("stored@v1", False), ("v1", False), ("./v1", False), ("~/v1", False)],
)
def test_every_way_to_name_a_version_shares_its_models_store(
    tmp_path, monkeypatch, model, follows_promotions
):
    shutil.copytree(ROOT / "tests/stored/format-2/models", tmp_path / "models")
    monkeypatch.chdir(folder := tmp_path / "models" / "stored")
    monkeypatch.setenv("HOME", str(folder))
    settings = Settings(model=model, workdir=str(tmp_path))
    assert settings.name == "stored"
    assert (settings.registry is not None) == follows_promotions
