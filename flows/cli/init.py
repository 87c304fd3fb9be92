"""Look at a log and write a config for it."""

import argparse
import re
import shlex
from pathlib import Path

from clickrank.util.errors import ClickrankError
from flows.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", type=options.location, metavar="LOG", help="a file, folder or glob")
    add("--items", type=options.location, metavar="FILE", help="the catalog")
    add("--users", type=options.location, metavar="FILE", help="a table of users")
    add("--encoding", default="utf-8", help="of the text files (default: utf-8)")
    add(
        "--output", type=Path, default="clickrank.toml", metavar="FILE", help="default: %(default)s"
    )
    add("--force", action="store_true", help="overwrite the output")


def run(arguments: argparse.Namespace) -> None:
    from pydantic import ValidationError

    from clickrank.config import Dialect
    from clickrank.onboarding.guessing.config import guess_config
    from clickrank.util.files import write_text

    output = arguments.output
    if output.exists() and not arguments.force:
        raise ClickrankError(f"{output} exists. Choose another --output, or add --force.")
    try:
        dialect = Dialect(encoding=arguments.encoding)
    except ValidationError:
        raise ClickrankError(f"{arguments.encoding!r} is not an encoding; try cp1252.") from None
    catalogs = {key: path for key in ("items", "users") if (path := getattr(arguments, key))}
    draft = guess_config(arguments.logs, catalogs, output.absolute().parent, dialect)
    name = re.sub(r"\W+", "-", output.stem).strip("-") or "clickrank"
    write_text(output, text := draft.text("model" if name == "clickrank" else name))
    print(f"{text}\nWrote {output}. Next: clickrank check --config {shlex.quote(str(output))}")
