import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError, Ranker
from clickrank.config import load_config
from clickrank.evaluation.metrics import NDCG, WEIGHTED, Metrics
from clickrank.model.manifest import FORMAT_VERSION, checked_manifest
from clickrank.model.registry import Registry, Version
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from flows.cli.main import main
from tests.helpers import ROOT, edit, promote, python, roll_back
from tests.nights import Nights

STORED = ROOT / "tests" / "stored"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, train):
    nights = Nights(tmp_path_factory.mktemp("nights"))
    edit(nights.config, gate={"enabled": False})
    for _ in range(4):
        nights.next()
        train(nights.config)
    return nights


@pytest.fixture
def registry(trained, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "CLICKRANK_WORKDIR", str(shutil.copytree(trained.workdir, tmp_path / "work"))
    )
    return Registry(tmp_path / "work", "shop")


def test_versions_are_listed_compared_promoted_and_rolled_back(registry, capsys):
    def models(*arguments):
        assert main(["models", *arguments]) == 0
        return capsys.readouterr().out

    last = models().splitlines()[-1]
    assert (last.split()[0], last.split()[-1]) == ("v4", "current")
    assert "logs/day-02.csv, logs/day-03.csv" in models("compare", "shop", "v1", "v3")
    assert models("promote", "shop", "v2").startswith("shop@v2 is now the current model.")
    assert models("rollback", "shop").startswith("shop@v4 ")
    assert models("rollback", "shop").startswith("shop@v3 ")
    assert main(["models", "promote", "shop", "v9"]) == 1
    with pytest.raises(ClickrankError, match="Did you mean 'shop'"):
        Ranker.load("shpo")


def test_a_rollback_outlasts_a_night_without_new_data(registry, trained, train, caplog):
    roll_back(registry)
    assert train(trained.config, registry.folder.parents[1])["gate"]["outcome"] == "unchanged"
    assert registry.current().number == 3
    assert "since shop@v4, so there is no new version. The current model is shop@v3." in caplog.text


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"format_version": 1, "history": "x"}'])
def test_a_promotion_mends_a_damaged_pointer(registry, capsys, content):
    (registry.folder / "current.json").write_text(content)
    assert main(["models", "rollback", "shop"]) == 1
    assert "clickrank models promote shop VERSION" in capsys.readouterr().err
    assert main(["models"]) == 0
    assert "v4" in capsys.readouterr().out
    assert main(["models", "promote", "shop", "v2"]) == 0
    assert (registry.current().number, registry.pointer().highest_promoted) == (2, 4)


def test_a_pointer_of_a_newer_format_is_not_replaced(registry, capsys):
    (registry.folder / "current.json").write_text('{"format_version": 99}')
    assert main(["models", "promote", "shop", "v2"]) == 1
    assert "Upgrade clickrank" in capsys.readouterr().err


def test_a_rollback_passes_over_a_damaged_version(registry):
    (registry.folder / "v3" / "booster.ubj").write_text("")
    roll_back(registry)
    assert registry.current().number == 2


def test_each_column_of_the_list_has_one_metric(registry, capsys):
    path = registry.folder / "v1" / "lineage.json"
    lineage = json.loads(path.read_text())
    path.write_text(json.dumps(lineage | {"fair_metric": NDCG}))
    assert main(["models"]) == 0
    for version, line in zip(
        registry.versions(), capsys.readouterr().out.splitlines()[-4:], strict=True
    ):
        assert line.split()[4:6] == [
            f"{version.lineage['metrics'][m]:.3f}" for m in (NDCG, WEIGHTED)
        ]


def test_the_lineage_names_the_data_and_the_libraries(registry, trained):
    lineage, log = registry.current().lineage, trained.folder / "logs" / "day-04.csv"
    assert lineage["data"]["logs/day-04.csv"] == hashlib.sha256(log.read_bytes()).hexdigest()
    assert lineage["versions"]["pandas"] == pd.__version__


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_during_promotion_leaves_a_valid_current_model(registry, trained, moment):
    script = f"""
import os, sys
from flows.cli.main import main
replace = os.replace
def fatal(*paths):
    if {moment!r} == "after":
        replace(*paths)
    os.kill(os.getpid(), 9)
os.replace = fatal
main(["models", "promote", "shop", "v1"])
"""
    assert python("-c", script).returncode == -9
    assert registry.current().number == {"before": 4, "after": 1}[moment]
    assert len(Ranker.load("shop").score(trained.candidates())) == 8
    assert main(["models", "promote", "shop", "v2"]) == 0


def test_pruning_spares_the_current_model_and_what_a_run_uses(registry, trained):
    promote(registry, "v1")
    workdir, config = registry.folder.parents[1], load_config(trained.config)
    with Cache.open(workdir) as cache:
        logs = Pipeline(config, cache).ingest()
        assert main(["prune", "--days", "0", "--versions", "1"]) == 0
        assert set(workdir.glob("cache/[!.]*-*")) == {logs.path, *logs.members}
    assert [version.number for version in registry.versions()] == [1, 4]
    assert main(["prune"]) == 0
    assert logs.is_intact()
    assert main(["prune", "--days", "0"]) == 0
    assert not list(workdir.glob("cache/[!.]*-*"))
    assert len(Ranker.load("shop").score(trained.candidates())) == 8


def test_a_full_disk_is_named_and_leaves_the_current_model(registry, trained, train, tmp_path):
    (small := tmp_path / "small").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", small]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Making a small disk takes the right to mount one.")
    try:
        shutil.copytree(registry.folder, small / "models" / "shop")
        (small / "ballast").write_bytes(bytes(shutil.disk_usage(small).free - 300_000))
        with pytest.raises(ClickrankError, match="is full"):
            train(trained.config, small)
        assert len(Ranker.load("shop", workdir=small).score(trained.candidates())) == 8
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)


@pytest.mark.parametrize("workdir", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_what_an_earlier_release_stored_opens_and_scores_alike(workdir, capsys):
    rows, events = pd.read_parquet(workdir / "scored.parquet"), workdir / "activity.parquet"
    activity = pd.read_parquet(events) if events.exists() else None
    np.testing.assert_allclose(
        Ranker.load("stored", workdir=workdir).score(rows, activity), rows["score"], atol=1e-6
    )
    assert load_config(workdir / "config.toml").name == "stored"
    assert main(["models", "--workdir", str(workdir)]) == 0
    assert "current" in capsys.readouterr().out
    assert main(["models", "compare", "stored", "v1", "v1", "--workdir", str(workdir)]) == 0


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("*/models/*/v*")), ids=lambda path: str(path.relative_to(STORED))
)
def test_a_stored_version_is_read_as_one_of_today(folder, registry):
    newest = registry.current()
    assert checked_manifest(newest.path)["format_version"] == FORMAT_VERSION
    assert checked_manifest(folder).keys() == checked_manifest(newest.path).keys()
    assert {"demo", "required_columns"} <= Version(folder).lineage.keys()
    stored = json.loads((folder / "lineage.json").read_text())["metrics"]
    assert json.loads(json.dumps(Metrics(**stored).as_json())) == stored


def test_the_first_releases_full_paths_are_read_as_names_and_tell_the_demo(tmp_path):
    lineage = json.loads((STORED / "format-1/models/stored/v1/lineage.json").read_text())
    lineage.pop("demo", None)
    (folder := tmp_path / "models" / "shop" / "v1").mkdir(parents=True)
    for name in ("demo", "real"):
        lineage["config"]["data"]["interactions"] = [str(tmp_path / name / "logs")]
        lineage["data"] = {str(tmp_path / name / "logs" / "a.csv"): "digest"}
        (folder / "lineage.json").write_text(json.dumps(lineage))
        read = Version(folder).lineage
        assert (list(read["data"]), read["demo"]) == (["logs/a.csv"], name == "demo")
