"""Compare two versions, or one and the engine's order, on live traffic."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Json, Workdir, path_option

if TYPE_CHECKING:
    from clickrank.model.registry import Registry

USAGE = {
    "start": "NAME ARM ARM",
    "stop": "NAME",
    "report": "NAME [--log DIR] [--id ID] [--json]",
}
ACTIONS = "; ".join(f"{action} {usage}" for action, usage in USAGE.items())
Log = Annotated[str | None, path_option("the service's log (default: where it wrote)", ..., "DIR")]


def run(
    action: Literal["start", "stop", "report"] = Argument(help=ACTIONS),
    name: str = Argument(help="the name in the model's config"),
    arms: list[str] = Argument([], metavar="ARM", show_default=False, help="such as v3, or engine"),
    log: Log = None,
    id: str | None = Option(None, help="the experiment to report (default: the latest)"),
    as_json: Json = False,
    workdir: Workdir = None,
) -> None:
    from clickrank.experiments.design import start_experiment, stop_experiment
    from clickrank.model.registry import Registry
    from clickrank.util.workdir import workdir_path

    if len(arms) != USAGE[action].count("ARM") or (action != "report" and (log or id or as_json)):
        raise ClickrankError(f"Use it as: clickrank experiment {action} {USAGE[action]}")
    registry = Registry.named(workdir_path(workdir), name)
    if action == "report":
        _report(registry, id, log, as_json)
        return
    experiment = start_experiment(registry, *arms) if arms else stop_experiment(registry)
    print(
        f"{'Started' if arms else 'Stopped'} experiment {experiment.id}: "
        f"{experiment.arms[1]} against {experiment.arms[0]}. "
        f"Read it with `clickrank experiment report {shlex.quote(name)}`."
    )


def _report(registry: "Registry", id: str | None, log: str | None, as_json: bool) -> None:
    from clickrank.experiments.design import find_experiment, log_folders
    from clickrank.experiments.outcome import measure
    from clickrank.reporting.experiment import experiment_json, experiment_text
    from clickrank.traffic.log import read_log
    from clickrank.util.names import listing

    experiment = find_experiment(registry, id)
    if not (named := [Path(log)] if log else log_folders(registry)):
        raise ClickrankError(
            f"No service has logged for {registry.name}, so there are no clicks to count. "
            "Run `clickrank api` with --log DIR, or name an existing log here with --log DIR."
        )
    if not (folders := list(filter(Path.is_dir, named))):
        raise ClickrankError(f"There is no log folder at {listing(named)}. Name it with --log DIR.")
    outcome = measure(experiment, lambda: (r for folder in folders for r in read_log(folder)))
    if as_json:
        print(json.dumps(experiment_json(experiment, outcome), allow_nan=False))
    else:
        print(experiment_text(experiment, outcome))
