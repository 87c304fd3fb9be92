"""List, compare, promote and roll back the versions of a model."""

from contextlib import suppress
from typing import Literal

from typer import Argument

from clickrank.util.errors import ClickrankError
from flows.cli.options import Workdir, actions_help

USAGE = {
    "list": "[NAME]",
    "compare": "NAME VERSION VERSION",
    "promote": "NAME VERSION",
    "rollback": "NAME",
}
ACTIONS = actions_help(USAGE)


def run(
    action: Literal["list", "compare", "promote", "rollback"] = Argument("list", help=ACTIONS),
    name: str | None = Argument(None, help="the name in the model's config"),
    labels: list[str] = Argument([], metavar="VERSION", show_default=False, help="such as v3"),
    workdir: Workdir = None,
) -> None:
    from clickrank.model.registry import DamagedError, Registry
    from clickrank.util.workdir import workdir_path

    folder = workdir_path(workdir)
    if len(labels) != USAGE[action].count("VERSION") or (action != "list" and not name):
        raise ClickrankError(f"Use it as: clickrank models {action} {USAGE[action]}")
    registries = [Registry.named(folder, name)] if name else Registry.all_in(folder)
    versions = [registries[0].version(label) for label in labels]
    if action in ("list", "compare"):
        from clickrank.reporting.versions import compare_versions, list_versions

        texts = [compare_versions(*versions)] if versions else map(list_versions, registries)
        print("\n\n".join(texts) or f"There are no models in {folder}.")
        return
    from clickrank.gate.columns import column_changes, required_columns

    registry, before = registries[0], None
    with suppress(DamagedError):  # a promotion mends it
        before = registry.current()
    if action == "promote":
        registry.promote(*versions)
    else:
        registry.roll_back()
    if after := registry.current():
        print(
            f"{after} is now the current model.", *column_changes(before, required_columns(after))
        )
