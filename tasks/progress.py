"""What a flow tells its user: lines for the log and the terminal, and artifacts for the UI."""

import logging
import re

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

# The command line shows this logger and silences Prefect's, which has far more to say.
_terminal = logging.getLogger("clickrank")
_terminal.addHandler(logging.NullHandler())
_terminal.propagate = False


def say(message: str) -> None:
    get_run_logger().info(message)
    _terminal.info(message)


def attach(kind: str, name: str, markdown: str) -> None:
    """A markdown artifact. Its key collects the runs of one model in Prefect's UI."""
    create_markdown_artifact(markdown, key=re.sub("[^a-z0-9]+", "-", f"{kind}-{name}".lower()))
