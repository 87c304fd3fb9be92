import json
import os
import shutil
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter

from clickrank import ClickrankError, Ranker
from clickrank.io.artifact import Artifact
from clickrank.simulation.shop import Shop, as_events
from tasks.stages import PrefectCache
from tests.helpers import (
    ROOT,
    STAGES,
    booster_bytes,
    edit,
    eventually,
    output,
    python,
    recomputed,
    stage,
    start,
)


def test_a_second_run_is_cached_in_prefect(shop, prefect_url):
    from flows.train import train

    first = train(str(shop), str(shop.parent / "work"))
    state = train(str(shop), str(shop.parent / "work"), return_state=True)
    assert set(STAGES) <= set(recomputed(first))
    assert not set(STAGES) & set(recomputed(state.result()))
    assert state.result()["metrics"] == first["metrics"]

    def cached():
        own = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})
        with get_client(sync_client=True) as client:
            runs = client.read_task_runs(flow_run_filter=own)
        return {run.name for run in runs if run.state_name == "Cached"}

    assert eventually(lambda: set(STAGES) <= cached())


def test_a_changed_section_reruns_from_the_stage_that_reads_it(shop, train):
    train(shop)
    assert recomputed(train(edit(shop, train={"rounds": 12}))) == ["train", "evaluate", "publish"]
    assert recomputed(train(edit(shop, split={"test": 0.2})))[0] == "split"


def test_one_new_file_is_the_only_one_ingested(shop, train):
    before = stage(train(shop), "ingest")["outputs"]
    written = {path: (Path(path) / "_manifest.json").stat().st_mtime_ns for path in before}
    day = Shop(items=160, users=60, list_length=8).searches(100, day=3)
    as_events(day).to_csv(shop.parent / "logs" / "day-03.csv", index=False)
    after = stage(train(shop), "ingest")["outputs"]
    assert len(set(after) - set(before)) == 1
    assert written == {p: (Path(p) / "_manifest.json").stat().st_mtime_ns for p in before}


def test_changed_content_recomputes_even_at_the_same_size_and_time(shop, train):
    first, log = train(shop), shop.parent / "logs" / "day-00.csv"
    stat = log.stat()
    log.write_text(log.read_text().replace("phone,", "watch,"))
    os.utime(log, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    second = train(shop)
    assert "watch" not in set(output(first, "label")["device"])
    assert "watch" in set(output(second, "label")["device"])


def test_touching_a_file_recomputes_nothing(shop, train):
    train(shop)
    (shop.parent / "logs" / "day-00.csv").touch()
    assert not set(STAGES) & set(recomputed(train(shop)))


def test_changed_code_recomputes_from_its_layer_on(shop, train, tmp_path):
    first, source = train(shop), tmp_path / "source"
    for package in ("encoders", "clickrank", "tasks", "flows"):
        shutil.copytree(ROOT / package, source / package)
    helper = source / "clickrank" / "model" / "params.py"
    helper.write_text(helper.read_text().replace('"max_depth": 4', '"max_depth": 1'))
    (source / "clickrank" / "reporting" / "report.css").write_text("")
    arguments = ["--config", shop, "--workdir", tmp_path / "work", "--json"]
    second = json.loads(python("-m", "flows.train", *arguments, cwd=source).stdout)
    assert recomputed(second) == ["train", "evaluate", "publish"]
    assert second["metrics"] != first["metrics"]


def test_deleted_and_truncated_artifacts_heal(shop, train):
    first = train(shop)
    model = booster_bytes(first)
    shutil.rmtree(stage(first, "ingest")["outputs"][0])
    shutil.rmtree(stage(first, "split")["outputs"][0])
    part = next(Path(stage(first, "target_encode")["outputs"][0]).glob("part-*"))
    part.write_bytes(part.read_bytes()[:100])
    (Path(first["model"]) / "booster.ubj").write_bytes(b"")
    second = train(shop)
    assert {"ingest", "split", "target_encode"} <= set(recomputed(second))
    assert booster_bytes(second) == model
    assert len(pd.read_parquet(part))


def test_a_moved_workdir_still_works(shop, train, tmp_path):
    first = train(shop)
    (tmp_path / "work").rename(tmp_path / "moved")
    assert train(shop, tmp_path / "moved")["metrics"] == first["metrics"]


def test_a_run_after_kill_9_succeeds(shop, train, tmp_path):
    edit(shop, train={"rounds": 100_000, "early_stopping": 0})
    process = start("-m", "flows.train", "--config", shop, "--workdir", tmp_path / "work")
    while not list(tmp_path.glob("work/cache/.train-*.draft")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    result = train(edit(shop, train={"rounds": 20}))
    assert recomputed(result)[0] == "train"
    assert Ranker.load(result["model"]).required_columns


def test_two_runs_at_once_share_a_workdir(shop, train, tmp_path):
    arguments = ["-m", "flows.train", "--config", shop, "--workdir", tmp_path / "work", "--json"]
    processes = [start(*arguments), start(*arguments)]
    first, second = (json.loads(process.communicate()[0]) for process in processes)
    assert first["metrics"] == second["metrics"]
    assert first["model"] == second["model"]
    assert not set(STAGES) & set(recomputed(train(shop)))


@pytest.mark.parametrize(("fault", "attempts"), [(ConnectionResetError, 2), (ClickrankError, 1)])
def test_only_passing_faults_are_retried(prefect_url, tmp_path, fault, attempts):
    calls = []

    def flaky(out, workers) -> Artifact:
        calls.append(out)
        if len(calls) == 1:
            raise fault("gone")
        return Artifact(out)

    @flow
    def run():
        with PrefectCache.open(tmp_path) as cache:
            cache.cached("flaky", flaky)()

    assert run(return_state=True).is_completed() == (attempts == 2)
    assert len(calls) == attempts
