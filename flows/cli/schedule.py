"""The options that `serve` and `deploy` share."""

import argparse
from typing import TYPE_CHECKING

from clickrank.util.errors import ClickrankError
from flows.cli import options

if TYPE_CHECKING:
    from prefect.client.schemas.schedules import CronSchedule


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, required=True)
    options.add_workdir(parser)
    parser.add_argument("--cron", default="0 2 * * *", help="when to train (default: %(default)s)")
    parser.add_argument("--timezone", default="UTC", help="of the schedule (default: %(default)s)")


def checked(arguments: argparse.Namespace) -> "CronSchedule":
    from prefect.client.schemas.schedules import CronSchedule
    from pydantic import ValidationError

    try:
        return CronSchedule(cron=arguments.cron, timezone=arguments.timezone)
    except ValidationError as error:
        option = str(error.errors()[0]["loc"][0])
        example = '"0 2 * * *"' if option == "cron" else "Europe/Berlin"
        raise ClickrankError(
            f"--{option} {getattr(arguments, option)!r} is not like {example}."
        ) from None
