"""Watch a new version, and look for drift. Run it with `python -m flows.monitor`."""

if __name__ == "__main__":  # before the slow imports, so that a usage error shows at once
    from flows.cli.main import run_command

    raise SystemExit(run_command("monitor"))

from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow

from clickrank.catalog.backup import changes_in
from clickrank.experiments.design import log_folders
from clickrank.model.registry import DamagedError, Registry
from clickrank.monitoring.drift import check_drift
from clickrank.monitoring.readings import take_readings
from clickrank.monitoring.rollup import roll_up
from clickrank.monitoring.watch import check_watch, watch_status
from clickrank.util.files import open_workdir
from tasks.runs import (
    alive,
    as_task,
    emit,
    full_location,
    given_or_deployed,
    run_name,
    say,
    show_outcome,
)


@flow(name="clickrank-monitor", flow_run_name=run_name)
def monitor(model: str, workdir: str | None = None, log: str | None = None) -> dict[str, Any]:
    """Roll back a new version that is clearly worse, roll up the log, and look for drift.

    Args:
        model: The model's name.
        workdir: Folder that holds the model.
        log: The service's log: a folder or a bucket. By default, where the service has written.
    """
    folder = open_workdir(given_or_deployed("workdir", workdir))
    registry = Registry(folder, model).pull()
    registry.findings.pull()
    if not (folders := log_folders(registry, log and full_location(log))):
        say(unchecked := f"No service has logged for {model}, so nothing was checked.")
        if status := watch_status(registry, has_log=False).text:
            say(status, "WARNING")
        return {"records": 0, "days": [], "findings": [], "unchecked": [unchecked], "watch": None}

    with alive(folder):
        # First, so that no failure in the rest keeps a bad version live.
        watched = as_task("watch", partial(_watch, registry, folders))
        outcomes = []
        if watched and watched["outcome"] != "watching":
            emit(f"model.{watched['outcome']}", model, watched)
            outcomes.append(watched["outcome"].replace("_", " "))
            show_outcome(*outcomes)
        rolled = as_task("roll_up", partial(roll_up, registry, folders))
        drift = as_task("check_drift", lambda: check_drift(registry, changes_in(folders)))
        as_task("take_readings", partial(take_readings, registry, folders))
    say(f"Rolled up {rolled.records:,} new records. {len(drift.findings)} findings.")
    if drift.findings:
        show_outcome(*outcomes, "findings")
    for note in drift.unchecked:
        say(note)
    for finding in drift.findings:
        say(finding.text, "WARNING")
        emit("traffic.drifted", model, finding.model_dump())
    return (
        rolled._asdict() | drift.model_dump(include={"findings", "unchecked"}) | {"watch": watched}
    )


def _watch(registry: Registry, folders: list[Path]) -> dict[str, Any] | None:
    try:
        verdict = check_watch(registry, folders)
    except DamagedError as error:
        say(f"Nothing is watching the current version. {error}", "WARNING")
        return None
    if verdict and verdict.outcome in ("cleared", "trusted"):
        subject = verdict.version if verdict.outcome == "cleared" else verdict.trusted
        say(f"{subject} is {verdict.outcome}. {verdict.text}")
    status = watch_status(registry, has_log=True)
    if status.text:
        say(status.text, "WARNING" if status.needs_attention else "INFO")
    return verdict.as_json() if verdict else None
