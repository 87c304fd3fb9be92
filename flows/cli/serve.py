"""Run train on a schedule, and train, tune and score from Prefect's UI."""

import argparse
import logging
import os
from typing import Any

from flows.cli import schedule


def add_arguments(parser: argparse.ArgumentParser) -> None:
    schedule.add_arguments(parser)
    parser.add_argument(
        "--port", type=int, default=4200, help="for our own server (default: %(default)s)"
    )


def run(arguments: argparse.Namespace) -> None:
    from clickrank.config import load_config
    from clickrank.util.workdir import open_workdir
    from flows.server import prefect_server

    name, workdir = load_config(arguments.config).name, open_workdir(arguments.workdir)
    nightly = schedule.checked(arguments)
    os.chdir(workdir)  # runs import from the current folder first, where a tasks.py could lie
    with prefect_server(arguments.port, temporary=False) as server:
        from prefect import serve
        from prefect.types.entrypoint import EntrypointType

        from flows.score import score
        from flows.train import train
        from flows.tune import tune

        configured = {"config": arguments.config, "workdir": str(workdir)}
        settings: dict[Any, dict[str, Any]] = {
            train: {"parameters": configured, "schedules": [nightly], "concurrency_limit": 1},
            tune: {"parameters": configured, "concurrency_limit": 1},
            score: {"parameters": {"model": name, "workdir": str(workdir)}},
        }
        deployments = [
            flow.to_deployment(name, entrypoint_type=EntrypointType.MODULE_PATH, **own)
            for flow, own in settings.items()
        ]
        server.wait_until_ready()
        logging.getLogger("clickrank").info(
            f"Serving {name}, trained at {nightly.cron!r} ({nightly.timezone}). Ctrl-C stops.\n"
            f"Open {server.api_url.removesuffix('/api')}/deployments"
        )
        serve(*deployments, print_starting_message=False)
