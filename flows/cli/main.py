"""The command line."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from clickrank.util.errors import ClickrankError
from flows.cli import api, check, export, init, models, prune, score, train, tune

COMMANDS = (init, check, train, tune, score, export, models, prune, api)


def main(argv: Sequence[str] | None = None, commands: Sequence[ModuleType] = COMMANDS) -> int:
    parser = argparse.ArgumentParser(
        prog="clickrank", description="Interaction logs in, a ranking model out."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in commands:
        name, about = command.__name__.rpartition(".")[2], command.__doc__
        subparser = subparsers.add_parser(name, help=about, description=about)
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    arguments = parser.parse_args(argv)
    _show_only_our_log()
    sys.path.append(str(Path.cwd()))  # for the user's encoders; last, so that it shadows nothing
    try:
        arguments.run(arguments)
    except (ClickrankError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Finished stages are cached.", file=sys.stderr)
        return 130
    return 0


def run_command(name: str) -> int:
    """For `python -m flows.NAME`."""
    return main([name, *sys.argv[1:]])


def _show_only_our_log() -> None:
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    warnings.filterwarnings("ignore", module="encoders")  # the summary has them
    logger = logging.getLogger("clickrank")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
