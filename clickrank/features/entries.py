"""The config's `[[features]]` entries: checking them, and turning them into steps."""

import inspect
from typing import Any

from clickrank.config import Config, Feature
from clickrank.features.chain import naming_step_in_errors
from clickrank.features.step import Step
from clickrank.io.sources import find_sources
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion
from encoders.registry import ENCODERS, encoder_class


def make_step(
    encoder: str,
    columns: list[str],
    folds: int,
    varies: bool,
    name: str | None = None,
    **given: Any,
) -> Step:
    """A step with the options that suit a flow. `varies` says if its key varies within a query."""
    accepted = _options_of(encoder)
    suited = {"cross": len(columns) > 1, "folds": folds, "centre": varies}
    options = {option: value for option, value in suited.items() if option in accepted}
    return Step(encoder=encoder, columns=columns, options=options | given, name=name)


def check_entries(config: Config) -> None:
    """Everything that can be checked without the data."""
    names = [entry.name for entry in config.features]
    for number, entry in enumerate(config.features, 1):
        try:
            if entry.name and names.count(entry.name) > 1:
                raise ValueError(f"the name {entry.name!r} is used twice.")
            _check(entry, config)
        except (ValueError, TypeError) as error:
            raise ClickrankError(f"[[features]] entry {number}: {error}") from None


def files_read(entry: Feature) -> list[str]:
    """The files whose content shapes the entry's features."""
    step = Step(encoder=entry.encoder, columns=entry.columns, options=entry.options)
    with naming_step_in_errors(step):
        files = list(map(str, step.build().files()))
    return files or ([entry.options["path"]] if "path" in entry.options else [])


def _check(entry: Feature, config: Config) -> None:
    if entry.encoder not in ENCODERS and not {":", "."} & set(entry.encoder):
        raise ValueError(
            f"unknown encoder {entry.encoder!r}. {suggestion(entry.encoder, ENCODERS)}"
        )
    accepted = _options_of(entry.encoder)
    for option in entry.options:
        if option == "folds":
            raise ValueError("all encoders share their folds. Set split.folds instead.")
        if option not in accepted:
            choices = [*accepted, *Feature.model_fields]
            raise ValueError(f"unknown key {option!r}. {suggestion(option, choices)}")
    for column in set(entry.columns) & set(config.columns.ignore):
        raise ValueError(f"{column!r} is in columns.ignore.")
    encoder = Step(encoder=entry.encoder, columns=entry.columns, options=entry.options).build()
    if not encoder.files() and "path" in entry.options:
        find_sources([entry.options["path"]], "its path")
    if encoder.needs_time and (config.pooled or not config.columns.time):
        raise ValueError("it needs columns.time, and queries that are not pooled.")


def _options_of(encoder: str) -> list[str]:
    parameters = inspect.signature(encoder_class(encoder)).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
