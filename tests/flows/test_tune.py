import signal
import time
from pathlib import Path

import pandas as pd

from clickrank.config import load_config
from tests.clickrank.tuning import logs
from tests.helpers import recomputed, start


def test_a_killed_search_resumes_and_its_config_trains(tmp_path, prefect_url, train, caplog):
    from flows.tune import tune

    config = logs.cross(tmp_path)
    config.write_text("# my note\n" + config.read_text())
    process = start("-m", "flows.tune", "--config", config, "--workdir", tmp_path / "work")
    while len(done := list(tmp_path.glob("work/cache/tuning-*/[!.]*.npz"))) < 4:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    written = [path.stat().st_mtime_ns for path in done]

    # However short the time, one trial is finished.
    output = tmp_path / "elsewhere" / "tuned.toml"
    result = tune(str(config), str(tmp_path / "work"), 1e-6, str(output))
    assert "measurements from an earlier run" in caplog.text
    assert written == [path.stat().st_mtime_ns for path in done]
    assert Path(result["config"]).read_text().startswith("# my note")
    assert [set(entry.columns) for entry in load_config(output).features] == [{"colour", "shape"}]
    assert list(pd.read_csv(result["trials"])["outcome"]) == ["kept", "confirmed"]
    assert len(result["kept"]) == 1
    assert result["metrics"]["ndcg@10"] > result["metrics_before"]["ndcg@10"] + 0.03
    trained = train(output, tmp_path / "work")
    assert (trained["metrics"], recomputed(trained)) == (result["metrics"], ["publish"])
