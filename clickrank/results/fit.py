"""The results of the stages from `encode` to `calibrate`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xgboost

from clickrank.activity.spec import History
from clickrank.catalog.catalog import Catalog, catalog_path
from clickrank.config import Recommend
from clickrank.data.attention import Attention
from clickrank.data.dataset import Dataset
from clickrank.evaluation.calibration import Bin
from clickrank.features.block import Layout
from clickrank.features.chain import Chain, Step
from clickrank.features.table import FeatureTable
from clickrank.io.artifact import Artifact
from clickrank.io.fields import ROW, SUBSETS
from clickrank.model.bundle import Bundle, BundledActivity, BundledLessons, BundledNeighbours, Trees
from clickrank.model.objective import Valuation
from clickrank.results.rows import (
    HISTORY,
    LESSONS,
    ActivityColumns,
    Counted,
    Labelled,
    SplitQueries,
    Taught,
)
from clickrank.retrieval.lessons import Lessons
from clickrank.retrieval.neighbours import Neighbours
from clickrank.util.notices import Notice

ENCODERS, BOOSTER = "_encoders", "_booster.ubj"


@dataclass(frozen=True)
class Encoded(Artifact):
    plan: list[Step]
    layout: Layout
    leaks: dict[str, str]
    varying: list[str]
    """The columns that vary within a query."""
    unused: list[str]
    warnings: list[Notice]


@dataclass(frozen=True)
class Cleaned(Artifact):
    dropped_queries: int
    rows: dict[str, list[int]]
    constant: list[str]

    def kept_rows(self, part: int, subset: str) -> np.ndarray:
        return self.read_group(part, SUBSETS.index(subset), [ROW])[ROW].to_numpy()


@dataclass(frozen=True)
class Features(FeatureTable):
    attention: Attention | None
    shuffled: bool
    corrected: bool
    warnings: list[Notice]
    of_activity: list[str]
    """The features that are made of activity."""
    untaught_ranks: list[str]
    """The features of the engine's order, if too few rows lacked it for the trees to learn from."""

    def without_activity(self) -> "Features":
        return replace(self, left_out=self.of_activity)

    @property
    def is_biased(self) -> bool:
        """Whether clicks follow position, so that rankers are compared by weighted NDCG."""
        return self.attention is not None and not self.shuffled


@dataclass(frozen=True)
class Trained(Artifact):
    rounds: int
    filled: bool
    is_large: bool
    """As `Schedule.of` was told."""
    curve: list[float]
    """The validation NDCG after each round."""
    warnings: list[Notice]


class TradeOff(NamedTuple):
    """NDCG@10 of the test queries at one weight."""

    weight: float
    by_grades: float
    by_value: float
    """Each gain is multiplied by its item's value."""


@dataclass(frozen=True)
class Calibrated(Artifact):
    valuation: Valuation
    top_events: int
    """In the lists that it was calibrated on."""
    bins: list[Bin]
    """Of the test queries."""
    trade_offs: list[TradeOff]
    warnings: list[Notice]


class Recommending(NamedTuple):
    settings: Recommend
    counted: Counted

    def bundled(self, labelled: Labelled) -> BundledNeighbours:
        assert labelled.retrieval
        kinds, neighbours = list(labelled.retrieval.kinds), Neighbours.load(self.counted.path)
        return BundledNeighbours(self.settings, self.counted.compared, kinds, neighbours)


@dataclass(frozen=True)
class Fit:
    """A trained model, as the results of its stages."""

    labelled: Labelled
    split: SplitQueries
    activity: ActivityColumns | None
    encoded: Encoded
    cleaned: Cleaned
    features: Features
    trained: Trained
    fallback: Trained | None
    """With activity, the model of the other features."""
    recommending: Recommending | None
    taught: Taught | None
    calibrated: Calibrated | None = None

    @property
    def data(self) -> Dataset:
        return self.labelled.dataset(self.split, activity=self.activity)

    def bundle(self) -> Bundle:
        """Without the steps that left no feature, so that scoring doesn't ask for their columns."""
        labelled = self.labelled
        boosted = [(self.features.selection.kept, self.trained)]
        if self.fallback:
            boosted.append((self.features.without_activity().selection.kept, self.fallback))
        model, *fallback = (
            Trees(layout, xgboost.Booster(model_file=trained.path / BOOSTER))
            for layout, trained in boosted
        )
        chain = Chain.load(self.features.path / ENCODERS)
        chain = chain.making({name for layout, _ in boosted for name in layout.names})
        valuation = self.calibrated.valuation if self.calibrated else None
        read = [*chain.columns, *([valuation.value] if valuation else [])]
        needed = {*read, *(self.activity.spec.attributes if self.activity else ())}
        whole = {
            subject: Catalog.load(catalog_path(labelled.path, subject))
            for subject in labelled.catalogs
        }
        catalogs = {
            subject: whole[subject].only(needed)
            for subject, attributes in labelled.catalogs.items()
            if needed.intersection(attributes)
        }
        activity = None
        if self.activity:
            history = History.load(self.activity.path / HISTORY)
            activity = BundledActivity(self.activity.spec, history, *fallback)
        read += [catalog.key for catalog in catalogs.values()]
        taught = None
        if self.taught:
            taught = BundledLessons(Lessons.load(self.taught.path / LESSONS), chain)
            read.append(self.taught.text)
        return Bundle(
            labelled.columns,
            labelled.schema,
            catalogs,
            chain,
            *model,
            activity=activity,
            optional=tuple(name for name in labelled.optional if name in read),
            valuation=valuation,
            item_catalog=whole.get("items"),
            catalog_time=labelled.catalog_time,
            recommending=self.recommending.bundled(labelled) if self.recommending else None,
            taught=taught,
        )

    @property
    def constant_columns(self) -> list[str]:
        return self.cleaned.constant + self.features.constant

    @property
    def n_columns(self) -> int:
        """Before the constant ones were dropped."""
        return len(self.features.stored.names) + len(self.cleaned.constant)

    @property
    def warnings(self) -> Iterator[Notice]:
        for result in (self.encoded, self.features, self.trained, self.calibrated):
            yield from result.warnings if result else ()
        if 2 * len(self.constant_columns) > self.n_columns:
            yield Notice(
                "constant_columns",
                f"More than half of the columns are constant ({len(self.constant_columns):,} of "
                f"{self.n_columns:,}). The log may have too few queries with mixed grades.",
            )
