"""Register train, tune, score and monitor with a work pool of the configured Prefect server."""

import os
import subprocess
import sys
from pathlib import Path

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import HOURLY, NIGHTLY, Config, Cron, Timezone, Workdir, cron_schedule

PREFECT_FILE = Path(__file__).parents[2] / "deployments" / "prefect.yaml"


def run(
    config: Config,
    workdir: Workdir = None,
    cron: Cron = NIGHTLY,
    timezone: Timezone = "UTC",
    pool: str = Option("clickrank", help="an existing work pool"),
) -> None:
    from clickrank.pipeline.preflight import checked_config
    from clickrank.util.files import open_workdir

    name = checked_config(config, trains_here=False).name
    workdir = str(open_workdir(workdir))
    cron_schedule(cron, timezone)
    values = {"NAME": name, "CONFIG": config, "WORKDIR": workdir, "STARTED_IN": str(Path.cwd())}
    values |= {"POOL": pool, "CRON": cron, "MONITOR_CRON": HOURLY, "TIMEZONE": timezone}
    values["REGISTRY"] = os.environ.get("CLICKRANK_REGISTRY", "")
    environment = os.environ | {f"CLICKRANK_{key}": value for key, value in values.items()}
    deploy = ["--no-prompt", "deploy", "--all", "--prefect-file", str(PREFECT_FILE)]
    if subprocess.call([sys.executable, "-m", "prefect", *deploy], env=environment, cwd=workdir):
        raise ClickrankError("Prefect did not take the deployments; see its message above.")
    from tasks.runs import crash_dead_runs

    crash_dead_runs(Path(workdir))
