"""One `clickrank serve`, from nothing; its server then takes a work pool as well."""

import os
import signal
import subprocess
from datetime import datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import httpx
import pandas as pd
import pytest

from tests.helpers import edit, eventually, free_port, python, start
from tests.nights import Nights

ZONE = "Asia/Tokyo"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    nights, port = Nights(tmp_path_factory.mktemp("served")), free_port()
    edit(nights.config, gate={"enabled": False})
    (nights.folder / "tasks.py").write_text("raise SystemExit('the user has a tasks.py')")
    environment = os.environ | {
        "PREFECT_HOME": str(nights.folder / "prefect"),
        "PREFECT_RUNNER_POLL_FREQUENCY": "2",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
    }
    environment.pop("PREFECT_API_URL", None)
    # Every minute of this hour and the next in that zone, which is never the case in UTC.
    now = datetime.now(ZoneInfo(ZONE))
    cron = f"* {now.hour},{(now + timedelta(hours=1)).hour} * * *"
    options = ["--config", nights.config, "--workdir", nights.workdir]
    command = ["-P", "-m", "flows.cli", "serve", *options, "--port", port]
    with (
        (nights.folder / "serve.log").open("w") as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False, timeout=60) as api,
    ):
        process = start(
            *command,
            "--cron",
            cron,
            "--timezone",
            ZONE,
            env=environment,
            stdout=log,
            stderr=log,
            cwd=nights.folder,
        )
        try:
            eventually(lambda: process.poll() or api.post("/deployments/count").json() == 3)
            assert process.poll() is None, (nights.folder / "serve.log").read_text()
            environment["PREFECT_API_URL"] = str(api.base_url)
            yield SimpleNamespace(
                nights=nights, api=api, process=process, env=environment, port=port
            )
        finally:
            process.terminate()
            process.wait(60)


def deployment(served, name):
    return served.api.get(f"/deployments/name/clickrank-{name}").json()


def finished_run(served, name):
    wanted = {
        "deployments": {"id": {"any_": [deployment(served, name)["id"]]}},
        "flow_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}},
    }
    return eventually(lambda: served.api.post("/flow_runs/filter", json=wanted).json(), 100)[0]


def test_the_schedule_fires_and_the_run_completes(served):
    run = finished_run(served, "train/shop")
    served.api.post(f"/deployments/{run['deployment_id']}/pause_deployment")
    assert (run["state_name"], run["auto_scheduled"]) == ("Completed", True), run["state"][
        "message"
    ]
    assert run["name"].startswith("shop 20")
    assert deployment(served, "train/shop")["global_concurrency_limit"]["limit"] == 1

    def edges():
        nodes = dict(served.api.get(f"/flow_runs/{run['id']}/graph-v2").json()["nodes"])
        return {(nodes[p["id"]]["label"], n["label"]) for n in nodes.values() for p in n["parents"]}

    chain = {("ingest", "label"), ("split", "encode"), ("train", "evaluate"), ("publish", "gate")}
    assert eventually(lambda: chain <= edges())


def test_a_run_starts_from_the_form_in_the_ui(served, page):
    folder = served.nights.folder
    served.nights.candidates().to_csv(folder / "in.csv", index=False)
    score = deployment(served, "score/shop")["id"]
    page.goto(f"http://127.0.0.1:{served.port}/deployments/deployment/{score}/run")
    page.get_by_text("Its ending chooses the format.").wait_for()
    for place, name in ((1, "in.csv"), (2, "out.csv")):
        page.locator("form textarea").nth(place).fill(str(folder / name))
    page.wait_for_timeout(1_000)  # the form takes in what was typed after a pause
    page.get_by_role("button", name="Submit").click()
    page.get_by_text("scheduled to start").first.wait_for()  # the UI may show it twice
    assert finished_run(served, "score/shop")["state_name"] == "Completed"
    assert pd.read_csv(folder / "out.csv")["rank"].max() == 8


def test_a_worker_runs_the_deployments_and_a_failure_names_its_cause(served, tmp_path):
    config = edit(Nights(tmp_path).config, name="pooled", columns={"user": "userid"})
    worker = start(
        "-m",
        "prefect",
        "worker",
        "start",
        "--pool",
        "clickrank",
        "--type",
        "process",
        env=served.env | {"PREFECT_WORKER_QUERY_SECONDS": "1"},
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        eventually(lambda: served.api.get("/work_pools/clickrank").is_success)
        options = ["--config", config, "--workdir", tmp_path / "work", "--timezone", ZONE]
        done = python("-m", "flows.cli", "deploy", *options, env=served.env)
        assert done.returncode == 0, done.stdout + done.stderr
        train = deployment(served, "train/pooled")
        assert train["schedules"][0]["schedule"]["timezone"] == ZONE
        served.api.post(
            f"/deployments/{train['id']}/create_flow_run", json={"state": {"type": "SCHEDULED"}}
        )
        run = finished_run(served, "train/pooled")
    finally:
        worker.terminate()
        worker.wait(60)
    assert (run["state_name"], run["run_count"]) == ("Failed", 1)
    assert "no column 'userid'" in run["state"]["message"]


def test_it_stops_cleanly(served):
    served.process.send_signal(signal.SIGINT)
    assert served.process.wait(60) == 0
    assert "Traceback" not in (served.nights.folder / "serve.log").read_text()
    with pytest.raises(httpx.ConnectError):
        served.api.get("/health")
