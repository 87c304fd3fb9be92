"""Reading a config file, and saying what is wrong with it."""

import sys
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from clickrank.config.database_url import without_passwords
from clickrank.config.formats import TRAFFIC, holds_traffic
from clickrank.config.inputs import anchored
from clickrank.config.sections import Config
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion


def config_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ClickrankError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeError:
        raise ClickrankError(f"{path} is not valid UTF-8 TOML. Save it as UTF-8.") from None


def load_config(path: str | Path) -> Config:
    """The validated config, with absolute paths."""
    path = Path(path).expanduser().absolute()
    try:
        raw = tomllib.loads(config_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ClickrankError(f"{path} is not valid TOML: {error}.") from None
    config = validated(raw, path.parent, str(path))
    if str(path.parent) not in sys.path:  # for their encoders; last, so that it shadows nothing
        sys.path.append(str(path.parent))
    return config


def validated(raw: dict[str, Any], folder: Path, origin: str) -> Config:
    """Relative paths start from the folder. `origin` starts each line of an error."""
    try:
        return Config.model_validate(_with_format(raw, folder), context=folder)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] == "missing")
        raise ClickrankError("\n".join(f"{origin}: {_explain(p)}" for p in problems)) from None


def _with_format(raw: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The service's log implies its columns. Beside other logs, the config's own hold."""
    data, columns = raw.get("data"), raw.get("columns", {})
    if not isinstance(data, dict) or not isinstance(columns, dict) or "format" in data:
        return raw
    paths = data.get("interactions")
    are_traffic = [
        isinstance(path, str) and holds_traffic(anchored(path, folder))
        for path in (paths if isinstance(paths, list) else [paths])
    ]
    is_alone = all(are_traffic) and not data.get("by_event")
    if any(are_traffic) and (is_alone or "item" not in columns):
        return raw | {"data": data | {"format": TRAFFIC.name}}
    return raw


def _explain(problem: Mapping[str, Any]) -> str:
    index = problem["loc"]
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in index)
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}. {suggestion(index[-1], _section_at(index[:-1]).model_fields)}"
    if problem["type"] == "missing":
        return f"{key} is required."
    if problem["type"] == "value_error":
        return f"{key}{': ' if key else ''}{problem['ctx']['error']}."
    return f"{key}: {problem['msg']}; got {without_passwords(repr(problem['input']))}."


def _section_at(index: tuple[str | int, ...]) -> type[BaseModel]:
    section: Any = Config
    for part in index:
        if isinstance(part, str):
            annotation = section.model_fields[part].annotation
            section = next(iter(typing.get_args(annotation)), annotation)
    return section
