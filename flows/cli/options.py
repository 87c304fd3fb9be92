"""Options that several commands have."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from clickrank.util.errors import ClickrankError


def location(text: str) -> str:
    """A URL or an absolute path, because a flow may run in another folder."""
    return text if "://" in text else str(Path(text).expanduser().absolute())


def path_option(help: str, default: Any = None, metavar: str = "FILE") -> Any:
    """Pass `...` as the default for a required option, and inside `Annotated`."""
    return Option(default, parser=location, metavar=metavar, help=help)


def actions_help(usage: dict[str, str]) -> str:
    """From each action's arguments."""
    return "; ".join(f"{action} {arguments}" for action, arguments in usage.items())


def positive(number: float) -> float:
    if not number > 0:
        raise BadParameter(f"{number:g} is not above 0")
    return number


_WORKDIR = "folder for the cache and the models (default: $CLICKRANK_WORKDIR, or .clickrank)"
_TRUST = "an encoder of your own that the model may import"

Config = Annotated[str, Option("--config", parser=location, metavar="FILE", help="TOML config")]
OptionalConfig = Annotated[str | None, path_option("TOML config (default: a simulated shop)", ...)]
Workdir = Annotated[str | None, path_option(_WORKDIR, ..., "DIR")]
Json = Annotated[bool, Option("--json", help="print the result as one JSON object")]
Model = Annotated[str, Option(help="a model's name, name@v3, or a bundle's folder")]
Trust = Annotated[list[str] | None, Option(metavar="MODULE:CLASS", help=_TRUST)]
By = Annotated[str | None, Option(metavar="NAME", help="your name, for the model's history")]
Note = Annotated[str | None, Option(metavar="TEXT", help="why, for the model's history")]
NIGHTLY, HOURLY = "0 2 * * *", "10 * * * *"
Cron = Annotated[str, Option(help="when to train")]
Timezone = Annotated[str, Option(help="of the schedule")]


def cron_schedule(cron: str, timezone: str) -> Any:
    from prefect.client.schemas.schedules import CronSchedule
    from pydantic import ValidationError

    try:
        return CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "cron":
            raise ClickrankError(f'--cron {cron!r} is not like "{NIGHTLY}".') from None
        raise ClickrankError(f"--timezone {timezone!r} is not like Europe/Berlin.") from None
