"""What every step of the `label` stage needs to know."""

from pathlib import Path
from typing import NamedTuple

from clickrank.config import Columns, Labels, Limits, Split
from clickrank.data.catalog import Catalog
from clickrank.data.labels.inputs import Inputs
from clickrank.data.labels.window import Window


class Job(NamedTuple):
    out: Path
    inputs: Inputs
    labels: Labels
    limits: Limits
    split: Split | None
    """Set when grading is fitted on the data, so that it can use training queries only."""
    window: Window | None
    searches: Catalog | None
    n_buckets: int

    @property
    def by_search(self) -> Path:
        return self.out / "_by_search"

    @property
    def unattributed(self) -> Path:
        return self.out / "_unattributed"

    @property
    def by_query(self) -> Path:
        return self.out / "_by_query"

    @property
    def pooled(self) -> bool:
        return self.labels.pool or not self.inputs.columns.search

    @property
    def columns(self) -> Columns:
        """The roles in the output rows. Pooled rows have no search, user, time or position."""
        lost: dict[str, object] = dict.fromkeys(
            ["user", "session", "time", "position", "engine_rank"]
        )
        lost["search"] = []
        if self.inputs.columns.user in self.inputs.columns.query:
            del lost["user"]
        return self.inputs.columns.model_copy(update=lost if self.pooled else {})
