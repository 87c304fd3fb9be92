"""`clickrank schedule` and `deploy`. The server that `schedule` starts also hosts the work pool."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import httpx
import pandas as pd
import psutil
import pytest

from clickrank.model.registry import Registry
from tests.helpers import ROOT, edit, eventually, free_port, python
from tests.nights import Nights
from tests.processes import running

ZONE = "Asia/Tokyo"
LEAP_DAY = "0 0 29 2 *"


@contextmanager
def serving(nights, environment, *options, program=("-m", "flows.cli")):
    """Runs `clickrank schedule` until it polls for runs."""
    port, log_file = free_port(), nights.folder / "serve.log"
    environment = environment | {
        "PREFECT_RUNNER_POLL_FREQUENCY": "2",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
    }
    api_url = environment.get("PREFECT_API_URL", f"http://127.0.0.1:{port}/api")
    command = ["-P", *program, "schedule", *options, "--port", port]
    command += ["--config", nights.config, "--workdir", nights.workdir]
    with (
        log_file.open("w") as log,
        httpx.Client(base_url=api_url, trust_env=False, timeout=60) as api,
        running(
            *command,
            env=environment,
            stdout=log,
            stderr=log,
            cwd=nights.folder,
            start_new_session=True,
        ) as process,
    ):
        environment["PREFECT_API_URL"] = api_url
        served = SimpleNamespace(
            nights=nights, api=api, process=process, env=environment, port=port, log=log_file
        )
        eventually(
            lambda: (
                process.poll() is not None
                or deployment(served, "score/shop").get("status") == "READY"
            )
        )
        assert process.poll() is None, log_file.read_text()
        yield served


@pytest.fixture(scope="module")
def served(tmp_path_factory, own_server):
    nights = Nights(tmp_path_factory.mktemp("served"))
    edit(nights.config, gate={"enabled": False})
    (nights.folder / "tasks.py").write_text("raise SystemExit('the user has a tasks.py')")
    # Every minute of this hour and the next in that zone, which is never the case in UTC.
    now = datetime.now(ZoneInfo(ZONE))
    cron = f"* {now.hour},{(now + timedelta(hours=1)).hour} * * *"
    with serving(nights, own_server(nights.folder), "--cron", cron, "--timezone", ZONE) as served:
        yield served
    assert "Traceback" not in served.log.read_text()


@pytest.fixture(scope="module")
def scheduled_run(served):
    """The first training run. The schedule is paused after it."""
    run = finished_run(served, "train/shop")
    served.api.post(f"/deployments/{run['deployment_id']}/pause_deployment")
    return run


def deployment(served, name):
    return served.api.get(f"/deployments/name/clickrank-{name}").json()


def finished_run(served, name):
    wanted = {
        "deployments": {"id": {"any_": [deployment(served, name)["id"]]}},
        "flow_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}},
        "sort": "START_TIME_ASC",
    }
    return eventually(lambda: served.api.post("/flow_runs/filter", json=wanted).json(), 100)[0]


def created(api, url, body):
    """The new object's id. The server answers 503 while its database is busy."""
    return eventually(lambda: api.post(url, json=body).json().get("id"))


def left_by_an_earlier_release(api, name):
    flow = created(api, "/flows/", {"name": "clickrank-train"})
    paused = {"name": name, "flow_id": flow, "paused": True, "concurrency_limit": 1}
    created(api, "/deployments/", paused)


def start_run(served, name, /, **form):
    url = f"/deployments/{deployment(served, name)['id']}/create_flow_run"
    return created(served.api, url, {"state": {"type": "SCHEDULED"}} | form)


def ended(served, run_id):
    def final():
        run = served.api.get(f"/flow_runs/{run_id}").json()
        return run.get("state_type") in ("COMPLETED", "FAILED", "CRASHED") and run

    return eventually(final)


def killed_in_training(served, name, process, workdir):
    """Starts a run, and kills it and `process` without warning. Returns the run's id."""
    with Registry(workdir, name).storage.hold("training"):  # so that the run cannot end first
        run_id = start_run(served, f"train/{name}")
        eventually((workdir / "runs" / f"{run_id}.run").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.wait()
        psutil.wait_procs(children, timeout=10)
    return run_id


def test_the_schedule_fires_and_the_run_completes(served, scheduled_run):
    run = scheduled_run
    assert run["state_name"] == "Completed", run["state"]["message"]
    assert run["auto_scheduled"]
    assert run["name"].startswith("shop 20")

    def edges():
        nodes = dict(served.api.get(f"/flow_runs/{run['id']}/graph-v2").json()["nodes"])
        return {(nodes[p["id"]]["label"], n["label"]) for n in nodes.values() for p in n["parents"]}

    chain = {("ingest", "label"), ("split", "encode"), ("train", "evaluate"), ("publish", "gate")}
    assert eventually(lambda: chain <= edges())


def test_a_run_starts_from_the_form_in_the_ui(served, scheduled_run, page):
    folder = served.nights.folder
    served.nights.candidates().to_csv(folder / "in.csv", index=False)
    score = deployment(served, "score/shop")["id"]
    page.goto(f"http://127.0.0.1:{served.port}/deployments/deployment/{score}/run")
    page.get_by_text("Its ending chooses the format.").wait_for()
    for field, name in ((1, "in.csv"), (2, "out.csv")):
        page.locator("form textarea").nth(field).fill(name)
    page.wait_for_timeout(1_000)  # the form debounces its input

    def accepted():
        with page.expect_response("**/create_flow_run") as response:
            page.get_by_role("button", name="Submit").click()
        return response.value.status != 503  # which the server answers while its database is busy

    eventually(accepted)
    page.get_by_text("scheduled to start").first.wait_for()  # the UI may show it twice
    assert finished_run(served, "score/shop")["state_name"] == "Completed"
    assert pd.read_csv(folder / "out.csv")["rank"].max() == 8


def test_an_emptied_form_trains_the_served_config_under_the_typed_name(served, scheduled_run):
    form = {"name": "my-try", "parameters": {"config": None, "workdir": None}}
    run = ended(served, start_run(served, "train/shop", **form))
    assert run["name"] == "my-try"
    assert run["state"]["message"].startswith("Nothing has changed since shop@v1")


def test_a_worker_names_a_mistake_and_goes_on_after_a_kill(served, tmp_path):
    config = edit(Nights(tmp_path).config, name="pooled", columns={"user": "userid"})
    command = ["-m", "prefect", "worker", "start", "--pool", "clickrank", "--type", "process"]
    environment = served.env | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    worker = partial(
        running, *command, env=environment, cwd=tmp_path, start_new_session=True, **quiet
    )
    left_by_an_earlier_release(served.api, "pooled")
    with worker() as process:
        eventually(lambda: served.api.get("/work_pools/clickrank").is_success)
        options = ["--config", config, "--workdir", tmp_path / "work", "--timezone", ZONE]
        done = python("-m", "flows.cli", "deploy", *options, "--cron", LEAP_DAY, env=served.env)
        assert done.returncode == 0, done.stdout + done.stderr
        train = deployment(served, "train/pooled")
        assert train["schedules"][0]["schedule"]["timezone"] == ZONE
        assert (train["paused"], train["global_concurrency_limit"]) == (False, None)
        given = {"CLICKRANK_STARTED_IN": str(ROOT), "CLICKRANK_REGISTRY": ""}
        assert train["job_variables"]["env"] == given
        dead = killed_in_training(served, "pooled", process, tmp_path / "work")
    with worker() as process:
        run = ended(served, start_run(served, "train/pooled"))
        # The run sends its last logs as its process exits, which is after its final state.
        eventually(lambda: not psutil.Process(process.pid).children())
    assert ended(served, dead)["state_name"] == "Crashed"
    assert (run["state_name"], run["run_count"]) == ("Failed", 1)
    assert "no column 'userid'" in run["state"]["message"]
    log = served.api.post("/logs/filter", json={"logs": {"flow_run_id": {"any_": [run["id"]]}}})
    assert "no column 'userid'" in log.text
    assert "Traceback" not in log.text


def test_training_goes_on_after_a_kill_and_ctrl_c_stops_it_and_its_server(tmp_path, own_server):
    nights = Nights(tmp_path)
    with serving(nights, own_server(tmp_path), "--cron", LEAP_DAY) as served:
        dead = killed_in_training(served, "shop", served.process, nights.workdir)
    with serving(nights, own_server(tmp_path), "--cron", LEAP_DAY) as served:
        assert ended(served, dead)["state_name"] == "Crashed"
        assert ended(served, start_run(served, "train/shop"))["state_type"] == "COMPLETED"
        assert not list(nights.workdir.glob("runs/*"))
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(60) == 0
        assert "Traceback" not in served.log.read_text()
        with pytest.raises(httpx.ConnectError):
            served.api.get("/health")


def test_sigterm_stops_a_background_job_and_pauses_the_schedule(tmp_path, prefect_url):
    ignoring_sigint = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
    program = ["-c", f"{ignoring_sigint}; import flows.cli.__main__"]
    nights = Nights(tmp_path)
    with httpx.Client(base_url=prefect_url, trust_env=False) as api:
        left_by_an_earlier_release(api, "shop")
    with serving(nights, os.environ, "--cron", LEAP_DAY, program=program) as served:
        train = deployment(served, "train/shop")
        assert (train["paused"], train["global_concurrency_limit"]) == (False, None)
        served.process.terminate()
        assert served.process.wait(60) == 0
        assert "Traceback" not in served.log.read_text()
        assert deployment(served, "train/shop")["paused"]
