"""Train each night and monitor each hour, and run the flows from Prefect's UI."""

import logging
import os
from pathlib import Path
from typing import Any

from typer import Option

from flows.cli.options import HOURLY, NIGHTLY, Config, Cron, Timezone, Workdir, cron_schedule


def run(
    config: Config,
    workdir: Workdir = None,
    cron: Cron = NIGHTLY,
    timezone: Timezone = "UTC",
    port: int = Option(4200, help="for our own server"),
) -> None:
    from clickrank.pipeline.preflight import checked_config
    from clickrank.util.files import open_workdir
    from flows.server import prefect_server

    name, workdir = checked_config(config).name, str(open_workdir(workdir))
    schedule = cron_schedule(cron, timezone)
    started_in = str(Path.cwd())
    os.chdir(workdir)  # flow runs import from the current folder; a user's tasks.py would win
    with prefect_server(port, temporary=False) as server:
        from prefect import serve
        from prefect.types.entrypoint import EntrypointType

        from flows.monitor import monitor
        from flows.score import score
        from flows.train import train
        from flows.tune import tune
        from tasks.runs import STARTED_IN, crash_dead_runs

        os.environ[STARTED_IN] = started_in
        configured = {"config": config, "workdir": workdir}
        settings: dict[Any, dict[str, Any]] = {
            train: {"parameters": configured, "schedules": [schedule]},
            tune: {"parameters": configured},
            score: {"parameters": {"model": name, "workdir": workdir}},
            monitor: {
                "parameters": {"model": name, "workdir": workdir},
                "schedules": [cron_schedule(HOURLY, timezone)],
            },
        }
        deployments = [
            flow.to_deployment(name, entrypoint_type=EntrypointType.MODULE_PATH, **options)
            for flow, options in settings.items()
        ]
        server.wait_until_ready()
        crash_dead_runs(Path(workdir))
        logging.getLogger("clickrank").info(
            f"{name} is scheduled to train at {cron!r} ({timezone}). Ctrl-C stops.\n"
            f"Open {server.api_url.removesuffix('/api')}/deployments"
        )
        serve(*deployments, print_starting_message=False)
