"""Options that several commands have."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option


def location(text: str) -> str:
    """A URL or an absolute path, because a flow may run in another folder."""
    return text if "://" in text else str(Path(text).expanduser().absolute())


def path_option(help: str, default: Any = None, metavar: str = "FILE") -> Any:
    """Pass `...` as the default for a required option, and inside `Annotated`."""
    return Option(default, parser=location, metavar=metavar, help=help)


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
