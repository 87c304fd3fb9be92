"""Search for better features and parameters, and write them as a config."""

import argparse
import json

from flows.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_workdir(parser)
    options.add_json(parser)
    parser.add_argument(
        "--minutes", type=options.positive, default=10, help="time for the search (default: 10)"
    )
    parser.add_argument(
        "--output",
        type=options.location,
        metavar="FILE",
        help="default: NAME.tuned.toml, beside the config",
    )


def run(arguments: argparse.Namespace) -> None:
    from clickrank.util.workdir import open_workdir
    from flows.cli.preflight import preflight
    from flows.server import prefect_server

    preflight(arguments.config)
    workdir = str(open_workdir(arguments.workdir))
    with prefect_server() as server:
        from flows.tune import tune

        given = {name: getattr(arguments, name) for name in ("config", "minutes", "output")}
        result = server.run(tune, workdir=workdir, **given)
    if arguments.json:
        print(json.dumps(result))
