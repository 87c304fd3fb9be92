"""A flow run: what it tells its user, its deployment's parameters, and whether it is still alive.

A run holds a file lock, and the operating system releases it however the run ends. Runs also wait
for each other by file locks or leases, since a killed run would keep a slot of Prefect's
concurrency limits.
"""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar, cast
from uuid import UUID

from filelock import BaseFileLock, FileLock, Timeout
from prefect import get_client, get_run_logger, task
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from clickrank.io.folders import Folder
from clickrank.util.errors import ClickrankError
from clickrank.util.progress import LINE_SECONDS, Step, end, step, watched

T = TypeVar("T")

# The command line shows this logger and silences Prefect's, which has far more to say.
_terminal = logging.getLogger("clickrank")
_terminal.addHandler(logging.NullHandler())
_terminal.propagate = False

task_runs_started: Counter[str] = Counter()
"""Per flow run, so that a temporary server can be kept until it has recorded them all."""
STARTED_IN = "CLICKRANK_STARTED_IN"
"""The folder in which `schedule` or `deploy` was started. Their runs start in another."""
RUNS = "runs"
OUTCOMES = (
    "refused",
    "kept",
    "probation",
    "skipped",
    "rolled back",
    "cleared",
    "trusted",
    "findings",
)
_OUTCOMES_IN_NAME = re.compile(rf"(?: \((?:{'|'.join(OUTCOMES)})\))+$")
_ARTIFACT_SECONDS = 2.0
_TURN_SECONDS = 2 * 86_400


def _without_traceback(record: logging.LogRecord) -> bool:
    """A mistake in the config or the data is explained by its message."""
    if record.exc_info and isinstance(error := record.exc_info[1], ClickrankError):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True


for _logger in ("flow_runs", "task_runs", "engine", "flow_engine"):
    logging.getLogger(f"prefect.{_logger}").addFilter(_without_traceback)


def count_task_run() -> None:
    task_runs_started[flow_run.id] += 1


def as_task(name: str, work: Callable[[], T], sources: object = None) -> T:
    """Runs work that keeps its own account of what is done, so that Prefect need not cache it."""
    count_task_run()
    make_task = task(name=name, task_run_name=name, cache_policy=NO_CACHE)
    with step(name):
        return make_task(lambda sources: work())(sources)


def run_name() -> str:
    """Such as `shop 2025-03-14 02:00`. A run that was started from a form keeps its name."""
    run = context.flow_run if (context := FlowRunContext.get()) else None
    if run and run.deployment_id and not run.auto_scheduled:
        return run.name
    given = flow_run.parameters.get("config") or flow_run.parameters.get("model") or "demo"
    return re.sub(r"[/%&<>]", "-", f"{Path(given).stem} {datetime.now():%Y-%m-%d %H:%M}")


def show_outcome(*outcomes: str) -> None:
    """In the run's name and tags, in the place of an earlier attempt's.

    A deployment's page hides runs whose state has a custom name.
    """
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(UUID(flow_run.id))
        name = _OUTCOMES_IN_NAME.sub("", run.name) + "".join(f" ({text})" for text in outcomes)
        tags = [*(tag for tag in run.tags if tag not in OUTCOMES), *outcomes]
        client.update_flow_run(run.id, name=name, tags=tags)


@contextmanager
def progress_in_ui(name: str) -> Iterator[None]:
    """A step in which each slow one gets a progress artifact, and lines in the run's log."""
    bars: list[tuple[Step, UUID]] = []
    logger, next_line = get_run_logger(), time.monotonic() + LINE_SECONDS

    def show(now: Step | None) -> None:
        nonlocal next_line
        if now and time.monotonic() >= next_line:
            next_line = time.monotonic() + LINE_SECONDS
            logger.info(str(now))
        if bars and bars[0][0] is not now:
            ended, id = bars.pop()
            update_progress_artifact(id, 100, ended.name)
        if now and (count := now.count) and count.total:
            percent = min(100 * count.done / count.total, 100)
            if bars:
                update_progress_artifact(bars[0][1], percent, str(now))
            else:
                id = cast(UUID, create_progress_artifact(percent, description=str(now)))
                bars.append((now, id))

    try:
        with watched(show, _ARTIFACT_SECONDS), step(name):
            yield
    finally:
        end()
        with suppress(Exception):  # the run's own failure is the one to report
            show(None)


def emit(event: str, model: str, payload: dict[str, Any]) -> None:
    """An event that Prefect's automations can act on."""
    resource = {"prefect.resource.id": f"clickrank.model.{model}", "prefect.resource.name": model}
    emit_event(f"clickrank.{event}", resource, payload=payload)


def say(message: str, level: str = "INFO") -> None:
    for logger in (get_run_logger(), _terminal):
        logger.log(logging.getLevelNamesMapping()[level], message)


def attach(kind: str, name: str, markdown: str) -> None:
    """A markdown artifact. Its key collects the runs of one model in Prefect's UI."""
    create_markdown_artifact(markdown, key=re.sub("[^a-z0-9]+", "-", f"{kind}-{name}".lower()))


def full_location(given: str | Path) -> str:
    if "://" in str(given):
        return str(given)
    return str(Path(os.environ.get(STARTED_IN, ""), Path(given).expanduser()).absolute())


def given_or_deployed(parameter: str, given: str | None) -> str | None:
    """A location. If the form left it empty, the deployment's own."""
    context = FlowRunContext.get()
    if not given and context and context.flow_run and context.flow_run.deployment_id:
        with get_client(sync_client=True) as client:
            given = client.read_deployment(context.flow_run.deployment_id).parameters.get(parameter)
    return full_location(given) if given else None


def is_scheduled() -> bool:
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.auto_scheduled)


@contextmanager
def alive(workdir: Path) -> Iterator[None]:
    crash_dead_runs(workdir)
    if flow_run.run_count > 1:
        show_outcome()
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
def in_turn(folder: Folder, purpose: str) -> Iterator[None]:
    try:
        held = folder.hold(purpose, timeout=0)
    except Timeout:
        say("Waiting for another run of this model.")
        held = folder.hold(purpose, timeout=_TURN_SECONDS)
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
