"""Progress lines, for Prefect's log and for the terminal."""

import logging

from prefect import get_run_logger

# The command line shows this logger and silences Prefect's, which has far more to say.
_terminal = logging.getLogger("clickrank")
_terminal.addHandler(logging.NullHandler())
_terminal.propagate = False


def say(message: str) -> None:
    get_run_logger().info(message)
    _terminal.info(message)
