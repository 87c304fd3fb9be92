"""The results of the stages that turn logs into labelled, split rows, with their activity."""

import shutil
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from clickrank.activity.spec import Spec
from clickrank.catalog.catalog import catalog_path
from clickrank.config import Columns
from clickrank.data.dataset import UNSHOWN, Dataset, ExtraColumns
from clickrank.data.labels.asked import MISSES
from clickrank.ingest.files import IngestedFile
from clickrank.io.artifact import Artifact
from clickrank.io.values.schema import Schema
from clickrank.traffic.erasures import ErasedUser
from clickrank.util.notices import Notice

REJECTED = "_rejected.csv"
ANSWERS = "_answers"
LINKED = "_linked"
ITEMS = "_item_ids.parquet"
HISTORY = "_history"
LESSONS = "_lessons"


@dataclass(frozen=True)
class Ingested(Artifact):
    listed: list[str]
    """The artifact of each input file."""
    sha256: dict[str, str]
    erased: list[ErasedUser] = field(default_factory=list)
    linked: list[int] = field(default_factory=list)
    """The files of analytics events, whose rows are in this artifact."""
    clicks: tuple[int, int] | None = None
    """Of those events, how many clicks found their list, and how many there are."""
    warnings: list[Notice] = field(default_factory=list)
    """About their tags."""

    @property
    def files(self) -> list[IngestedFile]:
        linked = {number: self.path / LINKED / str(number) for number in self.linked}
        return [IngestedFile.load(linked.get(n, path)) for n, path in enumerate(self.members)]


class QueryCount(NamedTuple):
    all: int
    usable: int


@dataclass(frozen=True)
class SplitQueries(Artifact):
    by: str
    folds: int
    queries: dict[str, QueryCount]


class Retrieval(NamedTuple):
    """How a recommender's rows were made."""

    items: int
    """All that could be recommended."""
    start: float
    """The neighbours are from before this time, and the moments from after it."""
    kinds: dict[str, int]
    """The moments of each kind that the log teaches."""


@dataclass(frozen=True)
class Labelled(Artifact):
    files: list[str]
    schema: Schema
    columns: Columns
    logged: list[str]
    """The log's own columns."""
    candidates: list[str]
    """The columns that features may be made of."""
    catalogs: dict[str, list[str]]
    pooled: bool
    grading: str
    lines: int
    events: int
    queries: int
    grades: Counter[int]
    counts: Counter[str]
    """All that is worth telling, with the account and what was filtered or left out."""
    rejected: Counter[str]
    records: int = 0
    """Of the logs and catalogs. A record that lists several items counts once for each."""
    used: int = 0
    set_aside: int = 0
    """Of the rejected rows, those of the service's log, which never stop a run."""
    filtered: Counter[str] = field(default_factory=Counter)
    """Records left out on purpose, by reason. With the used and rejected, that is all of them."""
    left_out_files: dict[str, str] = field(default_factory=dict)
    """Files in the given folders, globs and archives that were not read, with the reason."""
    warnings: list[Notice] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    """The log's columns that its searches often lack."""
    depth: float | None = None
    """The last position that was kept, if the lists were cut."""
    catalog_time: float | None = None
    """When the items' files were made, unless their rows have times of their own."""
    retrieval: Retrieval | None = None
    unshown: int = 0
    """The candidates that are kept beside the rows, since the service ranked them too."""

    @property
    def rows(self) -> int:
        return self.grades.total()

    @property
    def lists(self) -> str:
        """What people call its queries."""
        return "moments" if self.retrieval else "queries"

    @property
    def shown_share(self) -> float:
        """Of the candidates that a part holds."""
        return self.rows / (self.rows + self.unshown)

    def dataset(
        self, split: SplitQueries, refit: bool = False, activity: ExtraColumns | None = None
    ) -> Dataset:
        described = self.columns, self.schema, self.candidates
        return Dataset(
            self, split, *described, split.folds, refit, activity, None, self.catalogs, self.answers
        )

    def copy_side_files(self, out: Path) -> None:
        """All but the rows, for a stage whose rows take the place of these."""
        for path in [self.path / REJECTED, *(catalog_path(self.path, s) for s in self.catalogs)]:
            shutil.copy(path, out)
        for name in (UNSHOWN, MISSES):
            if (self.path / name).exists():
                shutil.copytree(self.path / name, out / name)

    @property
    def answers(self) -> Artifact | None:
        return Artifact(self.path / ANSWERS) if self.retrieval else None


@dataclass(frozen=True, kw_only=True)
class SessionLog(Labelled):
    """The log's touches. Each part has whole visits, in order of time."""

    spec: Spec
    cut: float
    """Neighbours for training are counted before this time, and its moments come after it."""
    end: float

    def ids_folder(self, role: str) -> Path:
        return ids_folder(self.path, role)


@dataclass(frozen=True)
class Counted(Artifact):
    """Holds `Neighbours`."""

    compared: dict[str, bool]
    """As `likeness.compared_columns` gives them."""


def ids_folder(sessions: Path, role: str) -> Path:
    """The texts of the ids of items, users or sessions."""
    return sessions / f"_{role}_ids"


@dataclass(frozen=True)
class Taught(ExtraColumns):
    """Holds `Lessons`, and what similar queries say of each row."""

    text: str
    queries: int
    """The distinct ones."""
    kept: int
    """Those that teach an item, or lead to a query that does."""
    links: int


@dataclass(frozen=True)
class ActivityColumns(ExtraColumns):
    spec: Spec
    used: int
    """The events outside searches that were used."""
    counts: Counter[str]
    rejected: Counter[str]
    set_aside: int = 0
    """As in `Labelled`."""

    @property
    def lines(self) -> int:
        return self.used + self.counts.total() + self.rejected.total()
