"""Our own server. These tests cover the two Prefect internals for which its version is capped."""

import sqlite3
from contextlib import closing
from subprocess import PIPE

import psutil

from tests.helpers import ROOT, STAGES, python
from tests.processes import running


def test_the_whole_run_is_recorded_before_the_server_stops(shop, tmp_path, own_server):
    options, environment = ["--config", shop, "--workdir", tmp_path / "work"], own_server(tmp_path)
    # Slow batches, so that a server which stops with the flow would lose the last task states.
    environment["PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL"] = "5"
    done = python("-m", "flows.cli", "train", *options, env=environment)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    with closing(sqlite3.connect(tmp_path / "prefect" / "prefect.db")) as database:
        tasks = dict(database.execute("select name, state_type from task_run"))
        logs = [message for (message,) in database.execute("select message from log")]
        events = [event for (event,) in database.execute("select event from events")]
    assert set(tasks) >= {*STAGES, "publish", "gate"}
    assert set(tasks.values()) == {"COMPLETED"}
    assert any(done.stderr.strip().splitlines()[-1] in message for message in logs)
    assert sum(event.startswith("clickrank.model.") for event in events) == 1


def test_the_server_stops_when_its_command_is_killed(tmp_path, own_server):
    script = (
        "import time; from flows.server import prefect_server\n"
        "with prefect_server() as server:\n"
        "    server.wait_until_ready(); print('ready', flush=True); time.sleep(100)"
    )
    with running("-c", script, env=own_server(tmp_path), cwd=ROOT, stdout=PIPE) as command:
        assert command.stdout.readline() == "ready\n"
        (server,) = psutil.Process(command.pid).children()
        command.kill()
    assert psutil.wait_procs([server], timeout=60) == ([server], [])
