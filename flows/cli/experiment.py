"""Compare two versions, or one and the engine's order, on live traffic."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import By, Json, Note, Workdir, actions_help, path_option

if TYPE_CHECKING:
    from clickrank.model.registry import Registry

USAGE = {
    "start": "NAME ARM ARM [--split SHARE] [--metric METRIC]",
    "holdback": "NAME [--share SHARE] [--metric METRIC]",
    "stop": "NAME [--id ID]",
    "report": "NAME [--log DIR] [--id ID] [--json]",
}
ACTIONS = actions_help(USAGE)
Log = Annotated[str | None, path_option("the service's log (default: where it wrote)", ..., "DIR")]


def run(
    action: Literal["start", "holdback", "stop", "report"] = Argument(help=ACTIONS),
    name: str = Argument(help="the name in the model's config"),
    arms: list[str] = Argument([], metavar="ARM", show_default=False, help="such as v3, or engine"),
    split: float | None = Option(None, metavar="SHARE", help="an A/B test: the second arm's share"),
    share: float | None = Option(
        None, help="of visitors who keep the engine's order (default: 0.05)"
    ),
    metric: Literal["clicks", "conversion", "revenue"] | None = Option(None, help="which decides"),
    log: Log = None,
    id: str | None = Option(None, help="the experiment, or holdback (default: the latest)"),
    by: By = None,
    note: Note = None,
    as_json: Json = False,
    workdir: Workdir = None,
) -> None:
    from clickrank.experiments.design import (
        HOLDBACK,
        start_experiment,
        start_holdback,
        stop_experiment,
    )
    from clickrank.model.history import COMMAND_LINE, Author
    from clickrank.model.registry import Registry
    from clickrank.util.files import workdir_path

    flags = {
        "split": split,
        "share": share,
        "metric": metric,
        "log": log,
        "id": id,
        "json": as_json,
    }
    given = [flag for flag, value in flags.items() if value is not None and value is not False]
    is_unasked = any(f"--{flag} " not in USAGE[action].replace("]", " ") for flag in given)
    if len(arms) != USAGE[action].count("ARM") or is_unasked:
        raise ClickrankError(f"Use it as: clickrank experiment {action} {USAGE[action]}")
    if any(value is not None and not 0 < value < 1 for value in (split, share)):
        raise ClickrankError("A share must lie between 0 and 1, such as 0.5.")
    registry = Registry.named(workdir_path(workdir), name)
    if action == "report":
        _report(registry, id, log, as_json)
        return
    author = Author(COMMAND_LINE, by, note)
    if action == "stop":
        experiment = stop_experiment(registry, author, id)
    elif action == "holdback":
        experiment = start_holdback(registry, share or 0.05, author, metric)
    else:
        experiment = start_experiment(registry, arms[0], arms[1], author, split, metric)
    done = "Stopped" if action == "stop" else "Started"
    deciding = f", decided by {experiment.metric}" if experiment.metric else ""
    which = f" --id {HOLDBACK}" if experiment.is_holdback else ""
    print(
        f"{done} experiment {experiment.id}: {experiment.arms[1]} against {experiment.arms[0]}"
        f"{deciding}. Read it with `clickrank experiment report {shlex.quote(name)}{which}`."
    )


def _report(registry: "Registry", id: str | None, log: str | None, as_json: bool) -> None:
    from clickrank.experiments.design import find_experiment, log_folders, log_locations
    from clickrank.monitoring.readings import result_of
    from clickrank.util.names import listing

    experiment = find_experiment(registry, id)
    if not log and not log_locations(registry):
        raise ClickrankError(
            f"No service has logged for {registry.name}, so there are no clicks to count. "
            "Run `clickrank api` with --log DIR, or name an existing log here with --log DIR."
        )
    if not (folders := log_folders(registry, log)):
        named = listing(log_locations(registry))
        raise ClickrankError(f"There is no log folder at {named}. Name it with --log DIR.")

    fields, text = result_of(experiment, folders)
    print(json.dumps(fields, allow_nan=False) if as_json else text)
