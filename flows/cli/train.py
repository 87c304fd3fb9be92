"""Train, evaluate and publish a ranker."""

import argparse
import json

from flows.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_workdir(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from clickrank.util.workdir import open_workdir
    from flows.cli.preflight import preflight
    from flows.server import prefect_server

    preflight(arguments.config)
    workdir = open_workdir(arguments.workdir)
    with prefect_server() as server:
        from flows.train import train

        result = server.run(train, config=arguments.config, workdir=str(workdir))
    if arguments.json:
        print(json.dumps(result))
