import itertools
import signal
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from clickrank.tuning import journal
from tests.helpers import booster_bytes, graded_rows, output, project, recomputed, start


def log(interaction):
    """Twenty noise columns; and colour and shape, which can matter together but never alone."""
    rows, random = graded_rows(900), np.random.default_rng(3)
    for number in range(20):
        noise = random.normal(size=len(rows)).round(2)
        rows[f"noise{number}"] = noise if number % 4 else [f"n{abs(int(3 * v))}" for v in noise]
    colour, shape = random.integers(12, size=(2, len(rows)))
    appeal = interaction * (-1.0) ** (colour + shape) + random.normal(size=len(rows))
    return rows.assign(
        colour=[f"c{n}" for n in colour], shape=[f"s{n}" for n in shape], grade=(appeal > 1) * 1
    )


@pytest.fixture
def tune(prefect_url):
    from flows.tune import tune as flow

    return lambda config, minutes, **more: flow(
        str(config), str(config.parent / "work"), minutes, **more
    )


def test_a_planted_interaction_is_found(tmp_path, tune, train):
    config = project(tmp_path, log(0.6))
    config.write_text("# my note\n" + config.read_text())
    result = tune(config, 0.1)
    text = Path(result["config"]).read_text()
    assert {"colour", "shape"} in [
        set(entry["columns"]) for entry in tomllib.loads(text)["features"]
    ]
    assert text.startswith("# my note")
    assert result["metrics"]["ndcg@10"] > result["metrics_before"]["ndcg@10"] + 0.03
    assert "kept" in set(pd.read_csv(result["trials"])["outcome"])
    trained = train(result["config"])
    assert (trained["metrics"], recomputed(trained)) == (result["metrics"], ["publish"])


def test_with_nothing_to_find_nothing_changes(tmp_path, tune):
    config = project(tmp_path, log(0))
    result = tune(config, 0.15)
    assert len(pd.read_csv(result["trials"])) >= 5
    assert Path(result["config"]).read_text() == config.read_text()


def test_the_search_never_sees_test_labels(tmp_path, tune, train, monkeypatch):
    # Each measurement takes one second of the budget, so both searches are equally long.
    monkeypatch.setattr(journal, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    rows = log(0.6)[["search", "item", "quality", "colour", "shape", "grade"]]
    first = project(tmp_path / "a", rows)
    split = train(first)
    held_out = output(split, "label")["search"][output(split, "split")["__split"] == "test"]
    rows.loc[rows["search"].isin(held_out), "grade"] = 1 - rows["grade"]
    results = [tune(c, 0.5) for c in (first, project(tmp_path / "b", rows))]
    trials = [pd.read_csv(result["trials"]) for result in results]
    assert {"kept", "explored"} <= set(trials[0]["outcome"])
    pd.testing.assert_frame_equal(*trials, check_exact=True)
    assert Path(results[0]["config"]).read_text() == Path(results[1]["config"]).read_text()
    assert results[0]["metrics"] != results[1]["metrics"]


def test_a_killed_search_resumes(tmp_path, tune, train, caplog):
    config = project(tmp_path, log(0.6))
    process = start("-m", "flows.tune", "--config", config, "--workdir", tmp_path / "work")
    while len(done := list(tmp_path.glob("work/cache/tuning-*/[!.]*.npz"))) < 6:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    written = [path.stat().st_mtime_ns for path in done]
    result = tune(config, 0.03, output=str(tmp_path / "elsewhere" / "tuned.toml"))
    assert "measurements from an earlier run" in caplog.text
    assert written == [path.stat().st_mtime_ns for path in done]
    assert booster_bytes(train(result["config"])) != booster_bytes(train(config))
