"""A model's stored rules: a file for each revision, and those in force. See docs/bundle.md."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from filelock import Timeout

from clickrank.model.history import Author, note_change
from clickrank.model.registry import Registry, read_record
from clickrank.rules.effects import RuleSet
from clickrank.rules.rule import Rule, named, parse_rules
from clickrank.util.errors import ClickrankError, ConflictError
from clickrank.util.files import stamp_of, write_text

FORMAT_VERSION = 2
"""Version 2 added the conditions `not`, `contains` and `same`."""
KEPT_REVISIONS = 200
LOCK_SECONDS = 10
_DRAFT = ".draft"


class Revision(NamedTuple):
    number: int = 0
    """0 before there are any rules."""
    rules: Sequence[Rule] = ()
    time: str | None = None
    source: str | None = None
    is_draft: bool = False
    """Whether it was only stored, for an experiment, and never put in force."""
    restores: int | None = None
    """The number of the revision that it went back to."""

    @property
    def size(self) -> str:
        return "1 rule" if len(self.rules) == 1 else f"{len(self.rules):,} rules"

    def conflict(self, base: int) -> ConflictError:
        return ConflictError(
            f"The rules are at revision {self.number}, which {self.source} saved at "
            f"{self.time}, and your change is to revision {base}. Read them again."
        )

    def as_json(self) -> dict[str, Any]:
        rules = [rule.as_json() for rule in self.rules]
        return {"revision": self.number, "time": self.time, "source": self.source, "rules": rules}


class RuleHistory:
    def __init__(self, registry: Registry):
        self._registry = registry
        self._folder = registry.folder / "rules"
        self._current = self._folder / "current.json"
        self._known: tuple[object, Revision] = (None, Revision())

    def current(self) -> Revision:
        """It reads the file only if that has changed."""
        if not (stamp := stamp_of(self._current)):
            return Revision()
        if stamp != self._known[0]:
            self._known = stamp, _read(self._current)
        return self._known[1]

    def numbers(self) -> list[int]:
        return list(self._paths())

    def revisions(self) -> list[Revision]:
        return list(map(_read, self._paths().values()))

    def days(self) -> set[date]:
        """On which a revision was saved. It reads no rules, of which there may be many."""
        found = set()
        for path in filterfalse(_is_draft, self._paths().values()):
            with path.open(encoding="utf-8") as file:
                found.update(re.findall(r'"time": "(\d{4}-\d\d-\d\d)', file.read(200)))
        return set(map(date.fromisoformat, found))

    def revision(self, number: int) -> Revision:
        if number == 0:
            return Revision()
        if not (path := self._paths().get(number)):
            raise ClickrankError(f"There is no revision {number} of these rules.")
        return _read(path)

    def before(self, number: int) -> Revision:
        """The one that was in force before that one."""
        earlier = [n for n, path in self._paths().items() if n < number and not _is_draft(path)]
        return self.revision(max(earlier, default=0))

    def restore(self, number: int | None, author: Author, base: int | None) -> Revision:
        """As a new revision. Without a number it undoes `base`, or the change before an undo."""
        if number is None:
            if not base:
                raise ClickrankError("There are no rules to take back.")
            restored = self.revision(base).restores
            if restored == 0:
                raise ClickrankError("Every change has been undone.")
            number = self.before(restored or base).number
        earlier = self.revision(number)
        origin = number if earlier.restores is None else earlier.restores
        return self.save(earlier.rules, author, base, restores=origin)

    def save(
        self,
        rules: Sequence[Rule],
        author: Author,
        base: int | None,
        is_draft: bool = False,
        restores: int | None = None,
    ) -> Revision:
        """`base` is the revision that the editor started from. Raises ConflictError."""

        def save(draft: Registry) -> Revision:
            return RuleHistory(draft)._save(rules, author, base, is_draft, restores)

        try:
            return self._registry.change(save, "rules", LOCK_SECONDS)
        except Timeout:
            raise ConflictError("Somebody else is saving the rules. Try again.") from None

    def _save(
        self,
        rules: Sequence[Rule],
        author: Author,
        base: int | None,
        is_draft: bool,
        restores: int | None,
    ) -> Revision:
        # A damaged file must not stand in the way of replacing it.
        if base is not None and base != (current := self.current()).number:
            is_retry = self.before(current.number).number == base and not is_draft
            if is_retry and list(current.rules) == list(rules):
                return current
            raise current.conflict(base)
        paths = self._paths()
        time = datetime.now(UTC).isoformat(timespec="seconds")
        revision = Revision(
            max(paths, default=0) + 1, rules, time, author.source, is_draft, restores
        )
        own = {"format_version": FORMAT_VERSION, "restores": restores}
        text = json.dumps(own | revision.as_json(), indent=1)
        write_text(self._folder / f"{revision.number}{_DRAFT if is_draft else ''}.json", text)
        if not is_draft:
            write_text(self._current, text)
        for path in list(paths.values())[: -KEPT_REVISIONS + 1]:
            path.unlink()
        state = "stored as a draft" if is_draft else "in force"
        state += "" if restores is None else f", as revision {restores} was"
        sentence = f"Revision {revision.number} of the rules is {state}, with {revision.size}."
        note_change(self._folder.parent, "rules", sentence, author)
        return revision

    def _paths(self) -> dict[int, Path]:
        """By number, ascending."""
        paths = [(path.stem.removesuffix(_DRAFT), path) for path in self._folder.glob("*.json")]
        return dict(sorted((int(name), path) for name, path in paths if name.isdecimal()))


def _is_draft(path: Path) -> bool:
    return path.stem.endswith(_DRAFT)


def _read(path: Path) -> Revision:
    record = read_record(path, FORMAT_VERSION)
    try:
        rules = parse_rules(record["rules"])
        number = int(record["revision"])
        return Revision(
            number, rules, record["time"], record["source"], _is_draft(path), record.get("restores")
        )
    except (ClickrankError, KeyError, TypeError, ValueError):
        raise ClickrankError(f"{path} is damaged. Save the rules again.") from None


class ArmRules:
    """What an arm of an experiment has in place of the stored rules.

    It keeps the hide rules in force, so that no test shows what is sold out.
    """

    def __init__(self, rules: Sequence[Rule] = ()):
        self._rules = named(rules)
        self._prepared: tuple[RuleSet, RuleSet] | None = None

    def beside(self, stored: RuleSet, id_column: str) -> RuleSet:
        if not self._prepared or self._prepared[0] is not stored:
            hiding = [rule for rule in named(stored.rules) if rule.action == "hide"]
            self._prepared = stored, RuleSet([*hiding, *self._rules], id_column)
        return self._prepared[1]


class CurrentRules:
    def __init__(self, history: RuleHistory | None):
        self.history = history
        self._prepared = Revision(), "", RuleSet([])

    def refresh(self, id_column: str) -> None:
        """Raises ClickrankError if the stored rules are damaged. Those read last then stay."""
        revision = self.history.current() if self.history else Revision()
        known, known_column, _ = self._prepared
        if (revision is not known and revision != known) or id_column != known_column:
            self._prepared = revision, id_column, RuleSet(revision.rules, id_column)

    @property
    def number(self) -> int:
        return self._prepared[0].number

    def with_own(self, own: Sequence[Rule], of_arm: ArmRules | None = None) -> RuleSet:
        _, id_column, stored = self._prepared
        if of_arm:
            stored = of_arm.beside(stored, id_column)
        return RuleSet(own, id_column, stored) if own else stored
