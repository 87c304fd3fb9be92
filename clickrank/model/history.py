"""Who did what to a model: its promotions, rollbacks, rules and experiments."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel, ValidationError

from clickrank.model.registry import DamagedError, read_record
from clickrank.util.errors import ClickrankError
from clickrank.util.files import write_text

FILE = "history.json"
FORMAT_VERSION = 1
KEPT_ENTRIES = 2_000
MAX_TEXT = 500
"""Of a name or a note. The rest is cut off."""
GATE, MONITOR, COMMAND_LINE = "the gate", "the monitor", "the command line"
OVER_HTTP, IN_CONSOLE = "PUT /rules", "the console"
ADMIN_ROUTE = "an admin route"
_LOCK_SECONDS = 10
_log = logging.getLogger("clickrank")
Kind = Literal["promotion", "rollback", "watch", "rules", "experiment"]


class Author(NamedTuple):
    source: str
    by: str | None = None
    """A person's name, as they gave it."""
    note: str | None = None


class Entry(BaseModel):
    time: AwareDatetime
    kind: Kind
    text: str
    source: str
    by: str | None
    note: str | None


class _History(BaseModel):
    format_version: int = FORMAT_VERSION
    entries: list[Entry] = []


def read_history(model_folder: Path) -> list[Entry]:
    """The oldest first."""
    path = model_folder / FILE
    try:
        return _History(**read_record(path, FORMAT_VERSION)).entries if path.exists() else []
    except ValidationError:
        raise DamagedError(f"{path} is damaged.") from None


def note_change(model_folder: Path, kind: Kind, text: str, author: Author) -> None:
    """The change has been made, so a failure here must not pass for its failure."""
    by, note = (_storable(given) if given else None for given in (author.by, author.note))
    source = _storable(author.source)
    entry = Entry(time=datetime.now(UTC), kind=kind, text=text, source=source, by=by, note=note)
    path = model_folder / FILE
    try:
        with FileLock(model_folder / ".history.lock", timeout=_LOCK_SECONDS):
            try:
                entries = read_history(model_folder)
            except DamagedError:
                aside = path.replace(path.with_suffix(".damaged"))
                _log.warning("The history was damaged, and starts anew. It is kept as %s.", aside)
                entries = []
            write_text(path, _History(entries=[*entries, entry][-KEPT_ENTRIES:]).model_dump_json())
    except (ClickrankError, OSError) as error:
        _log.warning("This is missing from the history: %s %s", text, error)


def _storable(text: str) -> str:
    """A command's argument may hold bytes that are no text."""
    return text[:MAX_TEXT].encode(errors="replace").decode()
