"""Register train, tune and score with a work pool of the configured Prefect server."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from clickrank.util.errors import ClickrankError
from flows.cli import schedule


def add_arguments(parser: argparse.ArgumentParser) -> None:
    schedule.add_arguments(parser)
    parser.add_argument(
        "--pool", default="clickrank", help="an existing work pool (default: %(default)s)"
    )


def run(arguments: argparse.Namespace) -> None:
    from clickrank.config import load_config
    from clickrank.util.workdir import open_workdir

    name, workdir = load_config(arguments.config).name, open_workdir(arguments.workdir)
    schedule.checked(arguments)
    given = {key: getattr(arguments, key) for key in ("config", "pool", "cron", "timezone")}
    values = given | {"name": name, "workdir": str(workdir)}
    template = Path(__file__).parents[2] / "deployments" / "prefect.yaml"
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "prefect",
            "--no-prompt",
            "deploy",
            "--all",
            "--prefect-file",
            template,
        ],
        env=os.environ | {f"CLICKRANK_{key.upper()}": value for key, value in values.items()},
        cwd=workdir,
    )
    if done.returncode:
        raise ClickrankError("Prefect did not take the deployments; see its message above.")
