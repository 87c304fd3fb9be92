"""Show, change or take back a model's rules."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from typer import Argument, Option

from clickrank.util.errors import ClickrankError, ConflictError
from flows.cli.options import By, Note, Workdir, actions_help

if TYPE_CHECKING:
    from clickrank.model.history import Author
    from clickrank.model.registry import Registry
    from clickrank.rules.revisions import Revision, RuleHistory

USAGE = {
    "show": "NAME [REVISION]",
    "apply": "NAME FILE [--force]",
    "draft": "NAME FILE [--force]",
    "history": "NAME",
    "rollback": "NAME [REVISION]",
}
ACTIONS = actions_help(USAGE)


def run(
    action: Literal["show", "apply", "draft", "history", "rollback"] = Argument(help=ACTIONS),
    name: str = Argument(help="the name in the model's config"),
    what: str | None = Argument(None, metavar="[FILE | REVISION]", show_default=False),
    force: bool = Option(False, "--force", help="replace others' changes; allow unknown columns"),
    by: By = None,
    note: Note = None,
    workdir: Workdir = None,
) -> None:
    from clickrank.model.history import Author
    from clickrank.model.registry import Registry
    from clickrank.rules.revisions import RuleHistory
    from clickrank.util.files import workdir_path

    takes_number = action in ("show", "rollback")
    if ("FILE" in USAGE[action]) != bool(what) and not (takes_number and (what or "0").isdigit()):
        raise ClickrankError(f"Use it as: clickrank rules {action} {USAGE[action]}")
    folder = workdir_path(workdir)
    is_first = action == "apply" and not Registry.names_in(folder) and Path(name).name == name
    registry = Registry(folder, name) if is_first else Registry.named(folder, name)
    history = RuleHistory(registry)
    if action == "show":
        revision = history.revision(int(what)) if what else history.current()
        print(json.dumps(revision.as_json(), indent=2, ensure_ascii=False))
    elif action == "history":
        for revision in history.revisions():
            print(_line(revision))
    elif action == "rollback":
        print(_line(_roll_back(history, int(what) if what else None, by, note)))
    else:
        path = Path(what or "").expanduser()
        author = Author(path.name, by, note)
        print(_line(_save(registry, history, path, author, force, is_draft=action == "draft")))


def _save(
    registry: "Registry",
    history: "RuleHistory",
    path: Path,
    author: "Author",
    force: bool,
    is_draft: bool,
) -> "Revision":
    from clickrank.model.bundle import Vocabulary
    from clickrank.model.history import IN_CONSOLE, OVER_HTTP
    from clickrank.rules.rule import UNCHECKED, check_columns, read_rules

    rules, base = read_rules(path)
    if force:
        return history.save(rules, author, None, is_draft)
    if version := registry.current():
        of_items, of_queries = Vocabulary.load(version.path)
        try:
            warnings = check_columns(rules, of_items, of_queries)
        except ClickrankError:  # only now, since reading the live catalog may take seconds
            of_items += _live_columns(registry)
            warnings = check_columns(rules, of_items, of_queries, are_stored=True)
    else:
        warnings = [UNCHECKED]
    current = history.current()
    if list(current.rules) == rules:
        return current
    if base is None and not is_draft and current.source in (OVER_HTTP, IN_CONSOLE):
        raise ConflictError(
            f"Revision {current.number} was saved through the service at {current.time}, and this "
            f"would undo it. See it with `clickrank rules show {shlex.quote(registry.name)}`, or "
            "add --force."
        )
    for warning in warnings:
        print(f"warning: {warning}")
    return history.save(rules, author, current.number if base is None else base, is_draft)


def _live_columns(registry: "Registry") -> set[str]:
    """Those that have come through `/items`, or with a catalog that is newer than the model."""
    from clickrank.catalog.changes import ServedChanges
    from clickrank.model.newest_catalog import newest_catalog

    changes = ServedChanges(registry.workdir, registry.name)
    for notice in changes.refresh():
        print(f"warning: {notice}")
    catalog = newest_catalog(registry)
    return {*changes.names, *(catalog.attributes if catalog else ())}


def _roll_back(
    history: "RuleHistory", number: int | None, by: str | None, note: str | None
) -> "Revision":
    """As a new revision, so that the history stays whole."""
    from clickrank.model.history import Author

    base = history.current().number if number is None else None
    return history.restore(number, Author("a rollback", by, note), base)


def _line(revision: "Revision") -> str:
    from clickrank.reporting.text import printable

    title = f"revision {revision.number}{' (a draft)' if revision.is_draft else ''}"
    source = f"{revision.source}{'' if revision.restores is None else f' to {revision.restores}'}"
    return printable(f"{title}: {revision.size}, from {source}, {revision.time}")
