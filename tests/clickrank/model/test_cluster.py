import os
import signal
import subprocess
import threading

import pandas as pd
import pytest
from distributed import Client

from clickrank import Ranker
from clickrank.model import trainer
from clickrank.simulation.shop import Shop
from tests.helpers import booster_bytes, edit, eventually, free_port, output, start

SHOP = Shop(items=160, users=60, list_length=8)
ON_DASK = 0.15  # of the scores' spread: workers find their own bin edges and add in another order
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    config = SHOP.write(tmp_path_factory.mktemp("dask"), 6_000, 3)
    return edit(config, train={"refit": False, "rounds": 60}, limits={"part_rows": 9_000})


@pytest.fixture(scope="module")
def alone(config, train):
    return train(config)


@pytest.fixture
def cluster():
    """A scheduler and two worker processes."""
    port = free_port()
    address, loopback = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    loopback += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["-m", "dask", "worker", address, "--nthreads", "1", "--no-nanny", *loopback]
    processes = [start("-m", "dask", "scheduler", "--port", port, *loopback, **QUIET)]
    processes += [start(*worker, **QUIET), start(*worker, **QUIET)]
    try:
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def on(cluster, config, folder):
    copy = config.with_name(f"{folder.name}.toml")
    copy.write_text(config.read_text())
    return edit(copy, cluster=cluster), folder


def scores(result):
    """Of new searches, less each search's mean, which has no bearing on the order."""
    rows = SHOP.searches(300, day=9).drop(columns=["position", "grade"])
    found = pd.Series(Ranker.load(result["model"]).score(rows))
    return found - found.groupby(rows["search_id"]).transform("mean")


def assert_alike(result, alone, tolerance=0.01):
    pd.testing.assert_frame_equal(
        output(result, "target_encode"), output(alone, "target_encode"), check_exact=True
    )
    expected = scores(alone)
    assert (scores(result) - expected).std() < tolerance * expected.std()


def test_a_cluster_gives_the_same_features_and_as_good_a_model(
    cluster, config, alone, train, tmp_path
):
    assert_alike(
        train(*on({"scheduler": cluster.scheduler.address}, config, tmp_path)), alone, ON_DASK
    )
    done = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(done.values()) > 5


def test_a_worker_killed_during_preparation_costs_only_time(
    cluster, config, alone, train, tmp_path
):
    victim = min(cluster.run(os.getpid).values())

    def kill():
        eventually(lambda: list(tmp_path.glob("cache/.label-*.draft/*")), pause=0.005)
        os.kill(victim, signal.SIGKILL)

    (killer := threading.Thread(target=kill)).start()
    result = train(*on({"scheduler": cluster.scheduler.address}, config, tmp_path))
    killer.join()
    assert len(cluster.nthreads()) == 1
    assert_alike(result, alone, ON_DASK)


def test_a_local_cluster_starts_from_the_config(config, alone, train, tmp_path):
    assert_alike(train(*on({"workers": 1}, config, tmp_path)), alone, ON_DASK)


def test_external_memory_trains_as_good_a_model(config, alone, train, tmp_path):
    copy, _ = on({}, config, tmp_path)
    result = train(edit(copy, train={"external_memory": True}))
    assert_alike(result, alone)


@pytest.mark.parametrize("on_disk", [False, True])
def test_filled_gaps_train_as_good_a_model(config, alone, train, tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(trainer, "MIN_ROWS", 0)
    copy, _ = on({}, config, tmp_path)
    result = train(edit(copy, train={"external_memory": on_disk}), tmp_path)
    assert_alike(result, alone)
    assert booster_bytes(result) != booster_bytes(alone)
