"""The parameters of a run that was started from a deployment, such as from the form in the UI."""

import os
from pathlib import Path

from prefect import get_client
from prefect.context import FlowRunContext

STARTED_IN = "CLICKRANK_STARTED_IN"
"""The folder in which `serve` or `deploy` was started. Their runs have another current folder."""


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
