"""Telling live flow runs from killed ones, which Prefect shows as Running for ever.

A run holds a file lock, and the operating system releases it however the run ends. Runs also wait
for each other by file locks, since a killed run would keep a slot of Prefect's concurrency limits.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import UUID

from filelock import BaseFileLock, FileLock, Timeout
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from tasks.progress import say

RUNS = "runs"


@contextmanager
def alive(workdir: Path) -> Iterator[None]:
    crash_dead_runs(workdir)
    marker = workdir / RUNS / f"{flow_run.id}.run"
    with ExitStack() as stack:
        stack.callback(marker.with_suffix(".lock").unlink, missing_ok=True)
        stack.enter_context(run_lock(workdir, marker.stem))
        marker.touch()  # only under the lock, so a marker with a free lock means a dead run
        stack.callback(marker.unlink, missing_ok=True)
        yield


def crash_dead_runs(workdir: Path) -> None:
    for marker in (workdir / RUNS).glob("*.run"):
        # A run that this server does not know belongs to another server.
        with suppress(Timeout, ObjectNotFound):
            with run_lock(workdir, marker.stem).acquire(blocking=False):
                if marker.exists():
                    _crash(UUID(marker.stem))
                    marker.unlink()
            marker.with_suffix(".lock").unlink(missing_ok=True)


def run_lock(workdir: Path, name: str) -> BaseFileLock:
    (workdir / RUNS).mkdir(exist_ok=True)
    return FileLock(workdir / RUNS / f"{name}.lock")


@contextmanager
def in_turn(lock: BaseFileLock) -> Iterator[None]:
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say("Waiting for another run of this model.")
        held = lock.acquire()
    with held:
        yield


def _crash(flow_run_id: UUID) -> None:
    message = "Its process was killed. Finished stages are cached."
    this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(flow_run_id).state
        for task_run in client.read_task_runs(flow_run_filter=this_run):
            if not (task_run.state and task_run.state.is_final()):
                client.set_task_run_state(task_run.id, Crashed(message=message), force=True)
        if not (state and state.is_final()):
            client.set_flow_run_state(flow_run_id, Crashed(message=message), force=True)
