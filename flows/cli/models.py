"""List, compare, promote and roll back the versions of a model."""

import argparse

from clickrank.util.errors import ClickrankError
from flows.cli import options

USAGE = {
    "list": "[NAME]",
    "compare": "NAME VERSION VERSION",
    "promote": "NAME VERSION",
    "rollback": "NAME",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "; ".join(f"{action} {usage}" for action, usage in USAGE.items())
    parser.add_argument("action", nargs="?", default="list", choices=list(USAGE))
    parser.add_argument("name", nargs="?", metavar="NAME", help="the name in the model's config")
    parser.add_argument("versions", nargs="*", metavar="VERSION", help="such as v3")
    options.add_workdir(parser)


def run(arguments: argparse.Namespace) -> None:
    from clickrank.model.registry import Registry
    from clickrank.util.workdir import workdir_path

    action, name, workdir = arguments.action, arguments.name, workdir_path(arguments.workdir)
    if len(arguments.versions) != USAGE[action].count("VERSION") or (action != "list" and not name):
        raise ClickrankError(f"Use it as: clickrank models {action} {USAGE[action]}")
    registries = [Registry.named(workdir, name)] if name else Registry.all_in(workdir)
    versions = [registries[0].version(label) for label in arguments.versions]
    if action in ("list", "compare"):
        from clickrank.reporting.versions import compare_versions, list_versions

        texts = [compare_versions(*versions)] if versions else map(list_versions, registries)
        print("\n\n".join(texts) or f"There are no models in {workdir}.")
        return
    if action == "promote":
        registries[0].promote(*versions)
    else:
        registries[0].roll_back()
    print(f"{registries[0].current()} is now the current model.")
