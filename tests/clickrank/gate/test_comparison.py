"""`clickrank models compare`."""

import shutil

import numpy as np
import pandas as pd
import pytest

from clickrank.gate.comparison import compare
from clickrank.model.registry import Registry
from flows.cli.main import main
from tests.helpers import edit

pytestmark = pytest.mark.xdist_group("comparison")


@pytest.fixture(scope="module")
def registry(tmp_path_factory, train):
    """v1 knows that phones want small items; v2, a trial, is not told the device."""
    folder = tmp_path_factory.mktemp("devices")
    random = np.random.default_rng(0)
    log = pd.DataFrame({"search_id": np.repeat(np.arange(1_500), 8)})
    log["device"] = np.where(log["search_id"] % 4, "desktop", "phone")
    log["item_id"] = [f"item {n}" for n in random.integers(5_000, size=len(log))]
    log["size"] = random.random(len(log))
    appeal = np.where(log["device"] == "phone", 1 - log["size"], log["size"])
    log["clicked"] = (random.random(len(log)) < appeal**3).astype(int)
    log.to_csv(folder / "log.csv", index=False)
    config = folder / "shop.toml"
    config.write_text('name = "shop"\n[data]\ninteractions = "log.csv"\n')
    columns = {"search": "search_id", "item": "item_id", "label": "clicked"}
    edit(config, columns=columns | {"query": ["device"]})
    train(config)
    features = [{"encoder": "number", "columns": ["size"]}]
    edit(config, gate={"promote": False}, features=features, default_features=False)
    train(config)
    return Registry(folder / "work", "shop")


def printed(workdir, capsys, versions=("v1", "v2")):
    assert main(["models", "compare", "shop", *versions, "--workdir", str(workdir)]) == 0
    return capsys.readouterr().out


def test_the_figures_are_those_that_each_run_measured_on_the_same_queries(registry):
    first, second = registry.versions()
    paired = compare(registry.workdir, first, second, []).metrics["ndcg@10"]
    own = [version.lineage["metrics"] for version in (first, second)]
    assert paired.queries == own[0]["queries"] == own[1]["queries"]
    assert [paired.first, paired.second] == pytest.approx([m["ndcg@10"] for m in own])
    assert paired.difference.low < paired.second - paired.first < paired.difference.high < 0


def test_only_segments_that_got_worse_are_named(registry, capsys):
    assert "device: phone" in printed(registry.workdir, capsys)
    assert "device: " not in printed(registry.workdir, capsys, ("v2", "v1"))


def test_without_the_cache_it_says_that_the_figures_are_not_paired(registry, capsys, tmp_path):
    shutil.copytree(registry.workdir, tmp_path / "work", ignore=shutil.ignore_patterns("cache"))
    text = " ".join(printed(tmp_path / "work", capsys).split())
    assert "could not be scored on the same queries" in text
    assert "difference" not in text
