"""Two hosts, as network namespaces that are joined by one cable and have no other route."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from clickrank.simulation.shop import Shop
from tests.helpers import ROOT, edit, eventually, pipeline

ADDRESSES = {"near": "10.77.0.1", "far": "10.77.0.2"}
SCHEDULER = f"tcp://{ADDRESSES['near']}:8786"
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",  # the least that Dask accepts
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s",
}
RUN = """
import json, sys
from pathlib import Path
from clickrank.config import load_config
from clickrank.model import cluster
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.util.errors import ClickrankError

def run(config):
    with Cache.open(config.parent / "work", load_config(config).cluster) as cache:
        cache.workers.client.wait_for_workers(workers, timeout=120)
        fit = Pipeline(load_config(config), cache).fit()
    computed = [record.name for record in cache.records if not record.cached]
    return {"computed": computed, "features": str(fit.features.path), "rounds": fit.trained.rounds}

cluster.PEER_SECONDS = 12  # longer than Dask takes to notice, as by default
for line in sys.stdin:
    config, workers = json.loads(line)
    try:
        result = run(Path(config))
    except ClickrankError as error:
        result = {"error": str(error)}
    Path(config).with_suffix(".draft").write_text(json.dumps(result))
    Path(config).with_suffix(".draft").rename(Path(config).with_suffix(".json"))
"""


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True)


class Hosts:
    """The near one has the scheduler, a worker and the runs. The far one has a worker."""

    def __init__(self, stack):
        self.stack = stack
        self.names = {host: f"clickrank-{os.getpid()}-{host}" for host in ADDRESSES}
        for name in self.names.values():
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        near, far = self.names.values()
        ip("-n", near, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", far)
        for host, name in self.names.items():
            ip("-n", name, "address", "add", f"{ADDRESSES[host]}/24", "dev", "cable")
            ip("-n", name, "link", "set", "lo", "up")
            ip("-n", name, "link", "set", "cable", "up")

    def start(self, host, *arguments, **options):
        command = ["ip", "netns", "exec", self.names[host], sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=ROOT, env=os.environ | IMPATIENT, **options)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def dask(self, host, *arguments):
        own = ["--host", ADDRESSES[host], "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return self.start(host, "-m", "dask", *arguments, *own)

    def worker(self, host):
        return self.dask(host, "worker", SCHEDULER, "--nthreads", "1", "--no-nanny")

    def set_cable(self, state):
        ip("-n", self.names["far"], "link", "set", "cable", state)


@pytest.fixture
def hosts():
    if not shutil.which("ip"):
        pytest.skip("Network namespaces need `ip`, from iproute2 on Linux.")
    with ExitStack() as stack:
        try:
            made = Hosts(stack)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"No rights to make network namespaces: {error.stderr.strip()}")
        yield made


def packets_received(process):
    lines = Path(f"/proc/{process.pid}/net/dev").read_text().splitlines()
    return next(int(line.split()[2]) for line in lines if "cable:" in line)


def test_a_host_is_cut_off_during_preparation_and_during_training(hosts, tmp_path):
    hosts.dask("near", "scheduler", "--port", "8786")
    hosts.worker("near")
    far = hosts.worker("far")
    runs = hosts.start("near", "-c", RUN, stdin=subprocess.PIPE, text=True)
    config = Shop(items=160, users=60, list_length=8).write(tmp_path, 1_200, 3)
    edit(config, train={"rounds": 5, "early_stopping": 0}, limits={"part_rows": 3_000})
    edit(config, cluster={"scheduler": SCHEDULER})
    answer = config.with_suffix(".json")

    def begin(workers):
        answer.unlink(missing_ok=True)
        print(json.dumps([str(config), workers]), file=runs.stdin, flush=True)

    def outcome():
        eventually(lambda: answer.exists() or runs.poll() is not None, pause=0.05)
        return json.loads(answer.read_text())

    def reach(stage):
        draft = f"work/cache/.{stage}-*.draft"
        eventually(lambda: list(tmp_path.glob(draft)) or runs.poll() is not None, pause=0.005)

    begin(workers=2)
    reach("label")
    hosts.set_cable("down")
    prepared = outcome()
    assert prepared.get("rounds") == 5, prepared

    far.kill()
    hosts.set_cable("up")
    far = hosts.worker("far")
    edit(config, train={"rounds": 200})
    begin(workers=2)
    reach("train")
    before = packets_received(far)  # only boosting sends hundreds
    eventually(lambda: packets_received(far) > before + 500, pause=0.005)
    hosts.set_cable("down")
    error = outcome().get("error", "")
    assert ADDRESSES["far"] in error and "during training" in error and "Run again" in error

    begin(workers=1)
    assert outcome() == prepared | {"computed": ["train"], "rounds": 200}
    found = pd.read_parquet(prepared["features"])
    shutil.rmtree(tmp_path / "work")
    with pipeline(config) as alone:
        pd.testing.assert_frame_equal(
            found, pd.read_parquet(alone.target_encode().path), check_exact=True
        )
