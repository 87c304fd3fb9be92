"""The result of the `activity` stage."""

from collections import Counter
from dataclasses import dataclass

from clickrank.activity.spec import Spec
from clickrank.data.dataset import ExtraColumns

HISTORY = "_history"


@dataclass(frozen=True)
class ActivityColumns(ExtraColumns):
    spec: Spec
    used: int
    """The events outside searches that were used."""
    counts: Counter[str]
    rejected: Counter[str]

    @property
    def lines(self) -> int:
        return self.used + self.counts.total() + self.rejected.total()
