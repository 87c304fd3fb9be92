"""Look at a log and write a config for it."""

import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import location, path_option


def _log(text: str) -> str:
    """`${NAME}` stands for a database's URL."""
    return text if text.startswith("${") else location(text)


def run(
    logs: list[str] = Argument(
        parser=_log, metavar="LOG", help="a file, folder or glob, or a database's URL"
    ),
    items: str | None = path_option("the catalog"),
    users: str | None = path_option("a table of users"),
    activity: Annotated[list[str] | None, path_option("events outside searches", ...)] = None,
    encoding: str = Option("utf-8", help="of the text files"),
    output: Path = Option("clickrank.toml", metavar="FILE"),
    force: bool = Option(False, "--force", help="overwrite the output"),
    table: Annotated[str | None, Option(metavar="NAME", help="the log, in a database")] = None,
    items_table: Annotated[str | None, Option(metavar="NAME", help="its catalog")] = None,
    users_table: Annotated[str | None, Option(metavar="NAME", help="its users")] = None,
    activity_table: Annotated[str | None, Option(metavar="NAME", help="its activity")] = None,
) -> None:
    from pydantic import ValidationError

    from clickrank.config import Dialect
    from clickrank.config.database_url import is_database_url
    from clickrank.onboarding.guesses.config import guess_config
    from clickrank.util.files import write_text

    if output.exists() and not force:
        raise ClickrankError(f"{output} exists. Choose another --output, or add --force.")
    try:
        dialect = Dialect(encoding=encoding)
    except ValidationError:
        raise ClickrankError(f"{encoding!r} is not an encoding; try cp1252.") from None
    catalogs = {key: path for key, path in (("items", items), ("users", users)) if path}
    named = {"log": table, "items": items_table, "users": users_table, "activity": activity_table}
    tables = {role: name for role, name in named.items() if name}
    settings = catalogs, output.absolute().parent, dialect, activity or ()
    if tables or any(is_database_url(log) or log.startswith("${") for log in logs):
        from clickrank.onboarding.guesses.database import guess_database_config

        if not table or len(logs) > 1:
            raise ClickrankError("For a database, give one URL, and the log's table as --table.")
        draft = guess_database_config(logs[0], tables, *settings)
    else:
        draft = guess_config(logs, *settings)
    name = re.sub(r"\W+", "-", output.stem).strip("-") or "clickrank"
    write_text(output, text := draft.text("model" if name == "clickrank" else name))
    print(f"{text}\nWrote {output}. Next: clickrank check --config {shlex.quote(str(output))}")
