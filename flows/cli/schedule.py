"""The options that `serve` and `deploy` share."""

from typing import Annotated, Any

from typer import Option

from clickrank.util.errors import ClickrankError

NIGHTLY = "0 2 * * *"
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
