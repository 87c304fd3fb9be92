"""Look at a log and write a config for it."""

import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import location, path_option


def run(
    logs: list[str] = Argument(parser=location, metavar="LOG", help="a file, folder or glob"),
    items: str | None = path_option("the catalog"),
    users: str | None = path_option("a table of users"),
    activity: Annotated[list[str] | None, path_option("events outside searches", ...)] = None,
    encoding: str = Option("utf-8", help="of the text files"),
    output: Path = Option("clickrank.toml", metavar="FILE"),
    force: bool = Option(False, "--force", help="overwrite the output"),
) -> None:
    from pydantic import ValidationError

    from clickrank.config import Dialect
    from clickrank.onboarding.guessing.config import guess_config
    from clickrank.util.files import write_text

    if output.exists() and not force:
        raise ClickrankError(f"{output} exists. Choose another --output, or add --force.")
    try:
        dialect = Dialect(encoding=encoding)
    except ValidationError:
        raise ClickrankError(f"{encoding!r} is not an encoding; try cp1252.") from None
    catalogs = {key: path for key, path in (("items", items), ("users", users)) if path}
    draft = guess_config(logs, catalogs, output.absolute().parent, dialect, activity or ())
    name = re.sub(r"\W+", "-", output.stem).strip("-") or "clickrank"
    write_text(output, text := draft.text("model" if name == "clickrank" else name))
    print(f"{text}\nWrote {output}. Next: clickrank check --config {shlex.quote(str(output))}")
