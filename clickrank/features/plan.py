"""The feature plan: the defaults for each column, then the config's `[[features]]` entries."""

import inspect
from collections.abc import Sequence
from typing import Any

from clickrank.config import Config, Feature
from clickrank.data.dataset import Dataset
from clickrank.features.chain import Step, naming_step_in_errors, source_columns
from clickrank.features.defaults import Profile, Proposal, activity_plan, default_plan, profiles_of
from clickrank.features.exportable import Sides, obstacle
from clickrank.io.sources import find_sources
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names, suggestion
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


def engine_order(column: str) -> Step:
    return Step(encoder="relative", columns=[column], options={"measures": ["order"]})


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


def profile_columns(data: Dataset) -> dict[str, Profile]:
    """From the training rows of one part, which are a random sample of whole queries."""
    names = data.candidates
    batch = data.training_batch(data.training_parts[0], names)
    return profiles_of(batch, {name: data.schema.kinds[name] for name in names})


def plan_features(
    data: Dataset,
    profiles: dict[str, Profile],
    entries: Sequence[Feature],
    with_defaults: bool | str,
) -> list[Step]:
    folds = data.n_folds

    def varies(columns: list[str], earlier: list[Step]) -> bool:
        sources = source_columns([probe := Step(encoder="", columns=columns)], [*earlier, probe])
        return any(
            profiles[n].varies if n in profiles else n in data.activity_columns for n in sources
        )

    chosen: list[Step] = []
    replaced: set[str] = set()
    for number, entry in enumerate(entries, 1):
        columns = _resolved(entry, number, chosen, data, [*profiles, *data.activity_columns])
        step = make_step(entry.encoder, columns, folds, varies(columns, chosen), entry.name)
        chosen.append(step.model_copy(update={"options": step.options | entry.options}))
        replaced.update(columns if entry.replace else ())

    proposals = default_plan(list(profiles.values()), data.columns)
    if data.activity:
        proposals += activity_plan(data.activity.columns, data.activity.with_percentiles)
    proposals += [Proposal("number", [name]) for name in data.evidence_columns]
    defaults = [
        make_step(encoder, columns, folds, varies(columns, []), **options)
        for encoder, columns, options in proposals
        if with_defaults and (len(columns) > 1 or columns[0] not in replaced)
    ]
    if with_defaults and (engine_rank := data.columns.engine_rank):
        defaults.append(engine_order(engine_rank))
    if with_defaults == "exportable":
        sides = Sides.of(data.columns, data.catalogs, data.schema.kinds)
        defaults = [step for step in defaults if not obstacle(step, [*defaults, *chosen], sides)]
    repeated = [step.model_copy(update={"name": None}) for step in chosen]
    return [step for step in defaults if step not in repeated] + _with_indicators(chosen)


def _resolved(
    entry: Feature, number: int, earlier: list[Step], data: Dataset, candidates: list[str]
) -> list[str]:
    """The entry's columns in the data's spelling."""
    where, roles = f"[[features]] entry {number}", data.columns
    if entry.name in data.schema.kinds:
        raise ClickrankError(f"{where}: the name {entry.name!r} is a column's. Choose another.")
    # Parts of the event's time may be features, though the raw timestamp may not.
    allowed = [*candidates, *([roles.time] if roles.time and entry.encoder == "date" else [])]
    columns = match_names(entry.columns, data.schema.kinds)
    for index, column in enumerate(entry.columns):
        if maker := next((step for step in earlier if step.makes(column)), None):
            columns[index] = column
            if maker.build().sparse_output:
                raise ClickrankError(f"{where}: {column!r} is sparse, so it cannot be an input.")
        elif columns[index] in data.schema.kinds and columns[index] not in allowed:
            raise ClickrankError(
                f"{where}: {column!r} is never a feature: scoring doesn't have it. Remove it."
            )
        elif columns[index] not in allowed:
            known = [*allowed, *(step.name for step in earlier if step.name)]
            raise ClickrankError(
                f"{where}: there is no column {column!r}. {suggestion(column, known)}"
            )
    return columns


def _with_indicators(steps: list[Step]) -> list[Step]:
    """XGBoost needs numbers, so a category that no later entry encodes becomes indicators."""
    read = {column for step in steps for column in step.columns}
    result: list[Step] = []
    for step in steps:
        categories = range(step.build().category_outputs)
        if categories and not step.name:
            stem = "_".join([*step.columns, step.encoder.rpartition(":")[2]])
            taken = sum(bool(s.name and s.name.startswith(stem)) for s in result)
            step = step.model_copy(update={"name": f"{stem}#{taken + 1}" if taken else stem})
        unread = [step.output(index) for index in categories if step.output(index) not in read]
        result += [step, *(Step(encoder="one_hot", columns=[column]) for column in unread)]
    return result
