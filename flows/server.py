"""The Prefect server for a command: the configured one, or one of our own on loopback."""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from filelock import FileLock

from clickrank.util import progress
from clickrank.util.errors import ClickrankError

START_SECONDS = 180
RECORDING_SECONDS = 20
_SERVER_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # By default it stores each task state by itself, which takes most of its time.
    # It rounds an interval down to whole seconds, and at 0 it never sleeps.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
}
_log = logging.getLogger("clickrank")


@dataclass
class Server:
    api_url: str
    process: subprocess.Popen[bytes] | None  # None for a server that is not ours
    startup_lock: ExitStack  # released once the server is ready

    def wait_until_ready(self) -> None:
        with self.startup_lock:
            if self.process is None:
                return _require_reachable(self.api_url)
            deadline = time.monotonic() + START_SECONDS
            with httpx.Client(trust_env=False, timeout=START_SECONDS) as client:
                while self.process.poll() is None and time.monotonic() < deadline:
                    try:
                        client.get(f"{self.api_url}/health").raise_for_status()
                        return None
                    except httpx.HTTPError:
                        time.sleep(0.1)
        raise ClickrankError(f"The Prefect server did not start. See {_log_file()}.")

    def run(self, flow: Any, **parameters: Any) -> Any:
        with progress.step("starting Prefect"):
            self.wait_until_ready()
        state = flow(return_state=True, **parameters)
        if self.process is not None:
            _wait_until_recorded(state.state_details.flow_run_id)
        return state.result()


@contextmanager
def prefect_server(port: int = 0, temporary: bool = True) -> Iterator[Server]:
    """Our own server starts in the background, while the caller imports its flow.

    Prefect's temporary server is not used: it outlives a killed command, prints to the terminal,
    and fails if two commands migrate a new database at once.
    """
    os.environ.setdefault("DO_NOT_TRACK", "1")
    from prefect.logging.handlers import APILogHandler
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    settings = get_current_settings()
    if settings.api.url:
        yield Server(settings.api.url, None, ExitStack())
        return
    _log.info("Starting a Prefect server. Set PREFECT_API_URL to use a running one.")
    settings.home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as startup:
        startup.enter_context(FileLock(settings.home / "clickrank-server.lock"))
        port = _free_port(port)
        url = f"http://127.0.0.1:{port}/api"
        with (
            _server_process(port, url, temporary) as process,
            temporary_settings({PREFECT_API_URL: url}),
        ):
            try:
                yield Server(url, process, startup)
            finally:
                APILogHandler().flush()


@contextmanager
def _server_process(port: int, url: str, temporary: bool) -> Iterator[subprocess.Popen[bytes]]:
    script = Path(__file__).with_name("server_process.py")
    with _log_file().open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", str(script), str(port), "temporary" if temporary else "full"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=_SERVER_SETTINGS | os.environ | {"PREFECT_API_URL": url},
            start_new_session=True,  # Ctrl-C must not reach it: it records the interrupted run
        )
    try:
        yield process
    finally:
        process.communicate()  # closes its input, which tells it to stop


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return probe.getsockname()[1]
    except OSError:
        raise ClickrankError(
            f"Port {wanted} is in use. Choose another with --port, or, if a Prefect server "
            f"listens there, set PREFECT_API_URL=http://127.0.0.1:{wanted}/api."
        ) from None


def _log_file() -> Path:
    from prefect.settings import get_current_settings

    return get_current_settings().home / "clickrank-server.log"


def _require_reachable(url: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ClickrankError(
                f"Cannot reach the Prefect server at {url}: {error}. "
                "Start it, or unset PREFECT_API_URL to use a temporary one."
            )


def _wait_until_recorded(flow_run_id: UUID) -> None:
    """Task states are sent as events and stored in batches; stopping early would lose the last."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
    from prefect.events.worker import EventsWorker  # internal; see pyproject.toml

    from tasks.runs import task_runs_started

    EventsWorker.drain_all()
    this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    deadline = time.monotonic() + RECORDING_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(flow_run_filter=this_run)
            finished = sum(bool(run.state and run.state.is_final()) for run in runs)
            if finished >= task_runs_started[str(flow_run_id)]:
                return
            time.sleep(0.1)
