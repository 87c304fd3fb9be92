"""A model's versions: the gate's reasons, the watch, promoting, rolling back, and the history."""

from contextlib import suppress
from typing import Any

from clickrank.gate.promotions import steer
from clickrank.model.history import IN_CONSOLE, Author, Entry, read_history
from clickrank.model.pointer import Pointer
from clickrank.model.registry import REPORT, DamagedError, Version
from clickrank.service.console.visit import Page, Redirect, Visit
from clickrank.util.errors import ClickrankError

_LISTED_CHANGES = 100


def models(visit: Visit, error: str | None = None) -> Page:
    registry, pointer, changes = visit.registry, Pointer(), list[Entry]()
    with suppress(DamagedError):  # a promotion mends it
        pointer = registry.pointer()
    try:
        changes = read_history(registry.folder)
    except ClickrankError as damage:
        visit.notices.append(str(damage))
    history = pointer.history
    values = {
        "entries": [(version, _lineage(version)) for version in reversed(registry.versions())],
        "report_file": REPORT,
        "current": f"v{history[-1]}" if history else None,
        "previous": f"v{history[-2]}" if history[1:] else None,
        "roles": pointer.roles,
        "changes": changes[::-1][:_LISTED_CHANGES],
        "n_changes": len(changes),
        "error": error,
    }
    return Page("models", values, 422 if error else 200)


def change(visit: Visit) -> Page | Redirect:
    try:
        registry, label = visit.model.require_registry(), visit.get("version")
        if visit.get("do") == "promote":
            steer(registry, label, author_of(visit))
        else:  # of the version on the page, since a second click must not go back twice
            steer(registry, None, author_of(visit), seen=registry.version(label).label)
    except ClickrankError as error:
        return models(visit, str(error))
    return Redirect(visit.url("models"))


def author_of(visit: Visit) -> Author:
    """Of a form with the fields of `author.html`."""
    return Author(IN_CONSOLE, visit.get("by"), visit.get("note"))


def report(visit: Visit) -> str:
    path = visit.registry.version(visit.get("version")).folder / REPORT
    if not path.exists():
        raise ClickrankError("This version has no report.")
    return path.read_text(encoding="utf-8")


def _lineage(version: Version) -> dict[str, Any] | None:
    """None if it is damaged."""
    with suppress(ClickrankError):
        return version.lineage
    return None
