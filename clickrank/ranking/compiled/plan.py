"""A bundle compiled for requests: a fixed slot for each feature that trees use, and the trees."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from clickrank.catalog.catalog import Catalog
from clickrank.features.chain import Chain, FittedStep
from clickrank.model.bundle import Bundle
from clickrank.model.forest import Forest
from clickrank.ranking.compiled.cells import RequestCells
from clickrank.ranking.compiled.levels import LookUps, Table, Tables, level_tables
from clickrank.ranking.compiled.members import as_sets, take
from clickrank.ranking.compiled.numbers import Numbers
from clickrank.ranking.compiled.steps import CompiledStep, ItemFeatures, PlainLinks
from clickrank.ranking.compiled.text_match import TextMatch
from clickrank.ranking.compiled.words import Overlap, word_steps
from clickrank.util.keys import text_keys
from clickrank.util.turns import give_way
from encoders import (
    BagOfWordsEncoder,
    FrequencyEncoder,
    NumberEncoder,
    OneHotEncoder,
    OverlapEncoder,
    RelativeEncoder,
    TargetEncoder,
    TextMatchEncoder,
    TfidfEncoder,
    WoEEncoder,
)

# Compared by exact class, since a user's subclass may encode differently.
_OF_NUMBERS = (NumberEncoder, RelativeEncoder)
_OF_WORDS = (BagOfWordsEncoder, TfidfEncoder)
_OF_LEVELS = (TargetEncoder, WoEEncoder, FrequencyEncoder, OneHotEncoder)
_MAX_SCHEDULES = 64


class _Schedule(NamedTuple):
    """What is computed for each request that overrides certain attributes of the catalog."""

    overridden_slots: np.ndarray
    steps: list[CompiledStep]


class Plan:
    """Makes the matrix that `Bundle.matrix` does, but dense, and with one row per feature.

    `activity_names` names the rows of the activity matrix that each request comes with.
    """

    def __init__(
        self,
        chain: Chain,
        features: Sequence[str],
        catalogs: Mapping[str, Catalog],
        activity_names: Sequence[str],
    ):
        self.slots = {name: slot for slot, name in enumerate(features)}
        self._chain = chain.making(features)
        self._activity_names = list(activity_names)
        self._named_steps = [step for step in self._chain.steps if step.name]
        self._links = [link for link in self._chain.links if self._slots_of(link)]
        attributes = _own_attributes(catalogs)
        self._item_columns: dict[int, list[str]] = {}
        """For each link that is computed ahead, by its index, the attributes that it reads."""
        for index, link in enumerate(self._links):
            give_way()
            lineage = Chain([link])
            if self._reads_a_link(link):
                lineage = self._chain.needed_for([link.step])
            is_row_wise = all(ancestor.encoder.row_wise for ancestor in lineage.links)
            if is_row_wise and attributes.issuperset(lineage.columns):
                self._item_columns[index] = lineage.columns
        self._attributes = frozenset().union(*self._item_columns.values())
        self._item_features = None
        if self._item_columns:
            ahead = [self._links[index] for index in self._item_columns]
            self._item_features = ItemFeatures(catalogs["items"], self._chain, ahead, self.slots)
        self._kernel_steps = [list(self._compiled(link)) for link in self._links]
        tables = [self._tables_of(link) for link in self._links]
        self._tables = Tables([table for of_link in tables for table in of_link])
        self._first_tables = list(accumulate(map(len, tables), initial=0))
        self._schedules: dict[frozenset[str], _Schedule] = {}

    def matrix(self, cells: RequestCells, activity: np.ndarray) -> np.ndarray:
        matrix = np.full((len(self.slots), cells.n_rows), np.nan, np.float32)
        overridden_slots, steps = self._schedule(self._attributes.intersection(cells.columns))
        if self._item_features:
            self._item_features.write(cells, activity, matrix)
        if len(overridden_slots):
            matrix[overridden_slots] = np.nan
        for step in steps:
            step.write(cells, activity, matrix)
        return matrix

    def warm_up(self, cells: RequestCells, activity: np.ndarray) -> np.ndarray:
        """Runs every step, which compiles its kernels and packs its columns of the catalogs."""
        matrix = np.full((len(self.slots), cells.n_rows), np.nan, np.float32)
        if self._item_features:
            self._item_features.write(cells, activity, matrix)
        for overridden in (self._attributes, frozenset[str]()):
            for step in self._schedule(overridden).steps:
                try:
                    step.write(cells, activity, matrix)
                except Exception:
                    # An encoder of the user's may fail on missing values.
                    if not isinstance(step, PlainLinks):
                        raise
        return matrix

    def _schedule(self, overridden: frozenset[str]) -> _Schedule:
        schedule = self._schedules.get(overridden)
        if schedule is None:
            if len(self._schedules) >= _MAX_SCHEDULES:
                self._schedules.clear()
            schedule = self._make_schedule(overridden)
            self._schedules[overridden] = schedule
        return schedule

    def _make_schedule(self, overridden: frozenset[str]) -> _Schedule:
        steps: list[CompiledStep] = []
        overridden_slots = []
        tables: list[int] = []
        of_numbers = []
        without_kernel = []
        for index, link in enumerate(self._links):
            if index in self._item_columns:
                if overridden.isdisjoint(self._item_columns[index]):
                    continue
                overridden_slots += self._slots_of(link)
            if self._kernel_steps[index]:
                steps += self._kernel_steps[index]
            elif numbers := range(self._first_tables[index], self._first_tables[index + 1]):
                tables += numbers
            elif type(link.encoder) in _OF_NUMBERS and not self._reads_a_link(link):
                of_numbers.append(link)
            else:
                without_kernel.append(link)
        if tables:
            steps.append(LookUps(self._tables, tables))
        if of_numbers:
            steps.append(Numbers(of_numbers, self.slots, self._activity_names))
        if without_kernel:
            steps.append(PlainLinks(self._chain, without_kernel, self.slots, self._activity_names))
        return _Schedule(np.array(overridden_slots, np.intp), steps)

    def _compiled(self, link: FittedStep) -> Iterator[CompiledStep]:
        """The steps of a link that has its own. Numbers share one, and so do tables."""
        if link.step.reads_activity or self._reads_a_link(link):
            return
        if type(link.encoder) in _OF_WORDS:
            yield from word_steps(link, self.slots)
        elif type(link.encoder) is OverlapEncoder:
            yield Overlap(link, self.slots)
        elif type(link.encoder) is TextMatchEncoder:
            yield TextMatch(link, self.slots)

    def _tables_of(self, link: FittedStep) -> list[Table]:
        if link.step.reads_activity or self._reads_a_link(link):
            return []
        return list(level_tables(link, self.slots)) if type(link.encoder) in _OF_LEVELS else []

    def _reads_a_link(self, link: FittedStep) -> bool:
        return any(step.makes(name) for step in self._named_steps for name in link.step.columns)

    def _slots_of(self, link: FittedStep) -> list[int]:
        return [self.slots[name] for name in link.features if name in self.slots]


def _own_attributes(catalogs: Mapping[str, Catalog]) -> frozenset[str]:
    """The attributes of items, less those whose gaps another catalog fills."""
    if "items" not in catalogs:
        return frozenset()
    others = [catalog.attributes for subject, catalog in catalogs.items() if subject != "items"]
    return frozenset(catalogs["items"].attributes).difference(*others)


class CompiledScorer:
    """`models` are the model and, if it has one, its fallback, both narrowed.

    They share one plan, so that the features of a large catalog are computed and kept once.
    """

    def __init__(
        self,
        bundle: Bundle,
        models: Sequence[Bundle],
        activity_names: Sequence[str],
    ):
        features = list(dict.fromkeys(name for model in models for name in model.layout.names))
        self.plan = Plan(bundle.chain, features, bundle.catalogs, activity_names)
        self._forests = [
            Forest(model.booster, [self.plan.slots[name] for name in model.layout.names])
            for model in models
        ]

    def score(
        self, cells: RequestCells, activity: np.ndarray, needs_fallback: np.ndarray
    ) -> np.ndarray:
        """`activity` has one row per name, in single precision."""
        matrix = self.plan.matrix(cells, activity)
        model = self._forests[0]
        fallback = self._forests[-1]
        n_stale = np.count_nonzero(needs_fallback)
        if fallback is model or not n_stale:
            return model.score(matrix)
        if n_stale == cells.n_rows:
            return fallback.score(matrix)
        return np.where(needs_fallback, fallback.score(matrix), model.score(matrix))

    def warm_up(self, blank: RequestCells, activity: np.ndarray) -> None:
        matrix = self.plan.warm_up(blank, activity)
        for forest in self._forests:
            forest.score(matrix)
        # Missing values do not reach the kernel that gathers lists.
        take(as_sets([2], text_keys(["a", "b"])), blank.groups)
