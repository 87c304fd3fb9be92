"""The rules in force for a model: the stored ones as they are now, and then a caller's."""

from collections.abc import Sequence

from clickrank.serving.rules.effects import RuleSet
from clickrank.serving.rules.history import Revision, RuleHistory
from clickrank.serving.rules.syntax import Rule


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

    def with_own(self, own: Sequence[Rule], uses_stored: bool = True) -> RuleSet:
        _, id_column, stored = self._prepared
        if uses_stored and not own:
            return stored
        return RuleSet(own, id_column, stored if uses_stored else None)
