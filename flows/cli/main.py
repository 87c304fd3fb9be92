"""The command line."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import cast

import typer
from typer.core import TyperGroup

from clickrank.util import progress
from clickrank.util.errors import ClickrankError
from flows.cli.options import location

_COMMANDS = (
    "init",
    "check",
    "train",
    "tune",
    "evaluate",
    "score",
    "recommend",
    "export",
    "models",
    "rules",
    "experiment",
    "prune",
    "api",
    "explain",
    "monitor",
    "scrub",
    "live",
    "schedule",
    "deploy",
)
"""Each is a module here: its docstring is the help, and its `run` the command."""
_REGISTRY = "a bucket for the models, such as s3://shop/models (default: $CLICKRANK_REGISTRY)"
_LONG = ("check", "train", "tune", "evaluate", "score", "recommend")
"""These show their progress."""

app = typer.Typer(
    help="Interaction logs in, a ranking model out.",
    add_completion=False,
    rich_markup_mode=None,  # importing rich would slow --help
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name in _COMMANDS:
    module = import_module(f"flows.cli.{name}")
    run = progress.shown(name)(module.run) if name in _LONG else module.run
    app.command(name, help=module.__doc__, short_help=module.__doc__)(run)


def main(argv: Sequence[str] | None = None) -> int:
    _configure_logging()
    sys.path.append(str(Path.cwd()))  # for the user's encoders; last, so that it shadows nothing
    # Not app(), which would report Ctrl-C and errors in its own way.
    command = _command()
    try:
        with command.make_context("clickrank", list(sys.argv[1:] if argv is None else argv)) as ctx:
            command.invoke(ctx)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        print(f"error: {error.format_message()} (see --help)", file=sys.stderr)
        return 2
    except (ClickrankError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Finished stages are cached.", file=sys.stderr)
        return 130
    return 0


def _command() -> TyperGroup:
    """Each command with a workdir also takes --registry.

    That sets the variable, so the flows and the processes that they start have it too.
    """

    def export(given: str | None) -> None:
        if given:
            os.environ["CLICKRANK_REGISTRY"] = location(given)

    shared = typer.Typer(add_completion=False)
    option = typer.Option(None, metavar="URL", help=_REGISTRY, callback=export, expose_value=False)

    @shared.command()
    def _options(registry: str | None = option) -> None: ...

    group = cast(TyperGroup, typer.main.get_command(app))
    for name, command in group.commands.items():
        if name != "live" and any(own.name == "workdir" for own in command.params):
            command.params += typer.main.get_command(shared).params
    return group


def run_command(name: str) -> int:
    """For `python -m flows.NAME`."""
    return main([name, *sys.argv[1:]])


class _Stderr(logging.Handler):
    """A progress bar replaces `sys.stderr` for a while, so that lines go above it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, ValueError):
            print(self.format(record), file=sys.stderr, flush=True)


def _configure_logging() -> None:
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    warnings.filterwarnings("ignore", module="encoders")  # the run's summary repeats them
    logger = logging.getLogger("clickrank")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Stderr()]
    logger.propagate = False
