"""List, compare, promote and roll back the versions of a model, or see its history."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from typer import Argument

from clickrank.util.errors import ClickrankError
from flows.cli.options import By, Note, Trust, Workdir, actions_help

if TYPE_CHECKING:
    from clickrank.model.history import Author
    from clickrank.model.registry import Registry, Version

USAGE = {
    "list": "[NAME]",
    "compare": "NAME VERSION VERSION",
    "promote": "NAME VERSION",
    "rollback": "NAME",
    "history": "NAME",
    "upload": "NAME --registry URL",
}
ACTIONS = actions_help(USAGE)
Action = Literal["list", "compare", "promote", "rollback", "history", "upload"]


def run(
    action: Action = Argument("list", help=ACTIONS),
    name: str | None = Argument(None, help="the name in the model's config"),
    labels: list[str] = Argument([], metavar="VERSION", show_default=False, help="such as v3"),
    by: By = None,
    note: Note = None,
    workdir: Workdir = None,
    trust: Trust = None,
) -> None:
    from clickrank.model.history import COMMAND_LINE, Author, read_history
    from clickrank.model.registry import Registry
    from clickrank.reporting.versions import history_text, list_versions
    from clickrank.util.files import workdir_path

    folder = workdir_path(workdir)
    if len(labels) != USAGE[action].count("VERSION") or (action != "list" and not name):
        raise ClickrankError(f"Use it as: clickrank models {action} {USAGE[action]}")
    if action == "upload":
        Registry(folder, name or "").upload()
        print(f"{name} is in {Registry.place(folder)}. The workdir's own copy is as it was.")
        return
    registries = [Registry.named(folder, name)] if name else Registry.all_in(folder)
    versions = [registries[0].version(label) for label in labels]
    if action == "list":
        texts = [list_versions(each, _watch(each)) for each in registries]
        print("\n\n".join(texts) or f"There are no models in {Registry.place(folder)}.")
    elif action == "history":
        print(history_text(read_history(registries[0].folder)))
    elif action == "compare":
        print(_comparison(folder, versions[0], versions[1], trust or []))
    else:
        _change(registries[0], labels[0] if labels else None, Author(COMMAND_LINE, by, note))


def _comparison(workdir: Path, first: "Version", second: "Version", trusted: list[str]) -> str:
    from clickrank.gate.comparison import compare
    from clickrank.reporting.versions import compare_versions

    try:
        paired = compare(workdir, first, second, trusted)
    except ClickrankError as error:
        return compare_versions(first, second, str(error))
    return compare_versions(first, second, paired)


def _change(registry: "Registry", label: str | None, author: "Author") -> None:
    from clickrank.gate.promotions import steer

    notes = steer(registry, label, author)
    print(
        f"{registry.current()} is now the current model.", *notes, *filter(None, [_watch(registry)])
    )


def _watch(registry: "Registry") -> str:
    from clickrank.experiments.design import log_locations
    from clickrank.model.registry import DamagedError
    from clickrank.monitoring.watch import watch_status

    registry.findings.pull()
    with suppress(DamagedError):  # the list tells of a damaged pointer
        return watch_status(registry, has_log=bool(log_locations(registry))).text
    return ""
