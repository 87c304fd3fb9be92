"""Validation folds in memory, which hold no test query, and training one variant on one of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xgboost

from clickrank.config import Split
from clickrank.data.dataset import Dataset, is_rankable
from clickrank.data.splits import (
    Queries,
    describe_queries,
    split_fraction,
    split_rule,
    user_query_counts,
)
from clickrank.evaluation.calibration import Lists, slope_of_top
from clickrank.evaluation.metrics import NDCG, VALUE, WEIGHTED, measure, normalised
from clickrank.features.block import Block, Form, Layout, as_matrix, side_by_side
from clickrank.features.chain import Chain, Step, fit_steps, with_ancestors
from clickrank.features.plan import plan_features, profile_columns
from clickrank.features.sampling import sampled
from clickrank.features.table import Examples
from clickrank.io.fields import GRADE, QUERY, SUBSETS, TEST, TRAIN, VALIDATION
from clickrank.model.params import with_constraints_by_index
from clickrank.model.trainer import LocalBackend, Schedule, is_large
from clickrank.pipeline.order import Pipeline
from clickrank.tuning.proposals import Variant
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import has_mixed_grades, run_numbers
from clickrank.util.workers import Threads
from encoders.columns.batch import Batch

N_FOLDS = 4
MAX_ROWS = 400_000
_MIN_QUERIES, _ENOUGH_QUERIES = 10, 3_000
CONFIRMATION = 0
"""The fold whose validation queries the search never sees."""
_QUICK_ETA, _QUICK_BINS = 0.15, 64
_MIN_INDICATOR_SHARE = 0.005


@dataclass(frozen=True)
class Fold:
    training: Batch
    validation: Batch
    validation_grades: np.ndarray


def validation_folds(data: Dataset, settings: Split, others: Sequence[str] = ()) -> list[Fold]:
    """The first confirms the search's result. No other fold holds its validation queries.

    Rated queries train in every fold. `others` are columns to read beside those of features.
    """
    rows, queries, rated = _development_rows(data, others)
    keys, grades = rows[QUERY].to_numpy(), rows[GRADE].to_numpy()
    usable, query, folds = has_mixed_grades(keys, grades), run_numbers(keys), list[Fold]()
    by, searched = split_rule(data.columns, settings), 0
    if by == "last_per_user" and (_cut(queries, by, 0, 1)[1] & usable).sum() < _MIN_QUERIES:
        by = "hash"  # few users have a query to spare for each fold
    for number in range(N_FOLDS):
        masks = [m & usable for m in _cut(queries, by, settings.seed, number)]
        if min(mask.sum() for mask in masks) < _MIN_QUERIES or searched >= _ENOUGH_QUERIES:
            break
        training, validation = (rows.filter(mask[query]) for mask in masks)
        training = pa.concat_tables([training, rated]).combine_chunks()
        batches = data.batch(training, training=True), data.batch(validation, training=False)
        folds.append(Fold(*batches, validation[GRADE].to_numpy()))
        searched += masks[1].sum() if number else 0
    if len(folds) < 2:
        raise ClickrankError("Too few usable queries to tune on. Add data.")
    return folds


def _development_rows(data: Dataset, others: Sequence[str]) -> tuple[pa.Table, Queries, pa.Table]:
    """Parts are random samples of whole queries, so a large log is tuned on its first few."""
    tables, described, rated = list[pa.Table](), [], []
    for part in data.parts:
        if sum(map(len, tables)) >= MAX_ROWS:
            break
        computed = [*data.activity_columns, *data.evidence_columns]
        table = data.table(part, [*data.candidates, *computed, *others])
        keys, times, users, _, is_logged = describe_queries(data.labelled, data.columns, part)
        is_rated = np.isin(table[QUERY].to_numpy(), keys[~is_logged])
        rated.append(table.filter(is_rated & is_rankable(table)))
        tables.append(table.filter((data.subsets(part) != SUBSETS.index(TEST)) & ~is_rated))
        kept = np.isin(keys, tables[-1][QUERY].to_numpy())
        described.append((keys[kept], times[kept], users[kept]))
    queries = Queries(*(np.concatenate(column) for column in zip(*described, strict=True)))
    return pa.concat_tables(tables).combine_chunks(), queries, pa.concat_tables(rated)


def _cut(queries: Queries, by: str, seed: int, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Which queries train and which validate. Where time matters, training is always earlier."""
    if by == "last_per_user":
        later, earlier = user_query_counts(queries)
        return (later > number) | (earlier == 0), (later == number) & (earlier > 0)
    fraction = split_fraction(queries, by, seed)
    block = (1 - fraction / (fraction.max() + 1e-9)) * N_FOLDS // 1
    return (block > number if by == "time" else (block != number) & (block > 0)), block == number


class Encoded(NamedTuple):
    sources: list[list[str]]
    """For each dense feature, the user's columns behind it."""
    training: Block
    validation: Block


@dataclass(frozen=True)
class FoldExamples:
    """A fold's features, as the trainer reads them."""

    fold: Fold
    blocks: dict[str, Block]

    def sizes(self, subset: str) -> list[int]:
        return [self.blocks[subset].n_rows]

    def extremes(self) -> Block:
        return self.blocks[TRAIN]

    def grades(self, part: int, subset: str) -> tuple[np.ndarray, np.ndarray]:
        if subset == TRAIN:
            return self.fold.training.queries(), self.fold.training.labels()
        return self.fold.validation.queries(), self.fold.validation_grades

    def examples(self, part: int, subset: str, form: Form = as_matrix) -> Examples:
        batch = self.fold.training if subset == TRAIN else self.fold.validation
        queries, grades = self.grades(part, subset)
        offsets = np.zeros(batch.n_rows) if batch.weights is None else np.log(batch.weights)
        matrix = self.blocks[subset].matrix(form)
        return Examples(matrix, grades, queries, np.arange(len(grades)), offsets)


class Rows(NamedTuple):
    data: Dataset
    folds: list[Fold]


class CrossValidation:
    def __init__(self, pipeline: Pipeline):
        self.config = pipeline.config
        self._pipeline = pipeline
        self._table = pipeline.target_encode()
        self.is_large = is_large(self._table)
        calibrated = pipeline.fit().calibrated if self.config.objective else None
        self._valuation = calibrated.valuation if calibrated else None
        self._rows: dict[tuple[str, ...], Rows] = {}
        self._encoded: dict[int, dict[str, Encoded]] = {}
        data, folds = self.rows(Variant.of(self.config))
        self.profiles, self.search_folds = profile_columns(data), range(1, len(folds))

    def rows(self, variant: Variant) -> Rows:
        """The same queries for every variant. Only their activity columns differ."""
        if variant.half_lives not in self._rows:
            stages = self._pipeline.variant(variant.applied_to(self.config))
            attention = self._table.attention if self._table.corrected else None
            data = replace(stages.dataset(), attention=attention)
            value = [self._valuation.value] if self._valuation else []
            folds = validation_folds(data, self.config.split, value)
            self._rows[variant.half_lives] = Rows(data, folds)
        return self._rows[variant.half_lives]

    def plan(self, variant: Variant) -> list[Step]:
        data = self.rows(variant).data
        return plan_features(data, self.profiles, variant.entries, self.config.default_features)

    def scores(self, variant: Variant, fold: int, seed: int) -> np.ndarray:
        """Per validation query, the metric that the verdict and the gate go by."""
        booster, source, _ = self.fit(variant, fold, seed)
        rows, looks = source.examples(0, VALIDATION), None
        if self._table.attention and self._table.is_biased:
            position = str(self.rows(variant).data.columns.position)
            looks = self._table.attention.at(source.fold.validation.numbers(position))
        scores, worth = booster.inplace_predict(rows.matrix).astype(float), None
        if valuation := self._valuation:  # each variant's scores have a scale of their own
            values = source.fold.validation.numbers(valuation.value)
            lists = Lists(rows.queries, scores, np.ones(len(scores)) if looks is None else looks)
            grades = self._pipeline.label().grades
            slope = slope_of_top(lists, rows.grades > min(grades), rows.grades == max(grades))
            scores = scores + valuation.model_copy(update={"slope": slope}).bonus(values)
            worth = valuation.worth(values)
        measured = measure(rows.queries, rows.grades, scores, looks, worth=worth)
        metric = VALUE if valuation else WEIGHTED if self._table.is_biased else NDCG
        return normalised([measured])[metric].to_numpy()

    def fit(
        self, variant: Variant, fold: int, seed: int
    ) -> tuple[xgboost.Booster, FoldExamples, list[list[str]]]:
        """The booster, its rows, and each dense feature's columns."""
        rows = self.rows(variant).folds[fold]
        parts = self._features(self.plan(variant), rows, fold)
        blocks = {TRAIN: _joined([p.training for p in parts])}
        blocks[VALIDATION] = _joined([p.validation for p in parts])
        schedule = Schedule.of(variant.applied_to(self.config).train, self.is_large)
        schedule.params["seed"] += seed
        if fold != CONFIRMATION:
            schedule = _quick(schedule)
            least = _MIN_INDICATOR_SHARE * blocks[TRAIN].n_rows
            common = blocks[TRAIN].sparse.getnnz(axis=0) >= least
            blocks = {name: Block(b.dense, b.sparse[:, common]) for name, b in blocks.items()}
        names = [name.partition(" ")[2] for name in blocks[TRAIN].dense]
        params = with_constraints_by_index(schedule.params, Layout(dense=names, sparse=[]))
        source = FoldExamples(rows, blocks)
        fitted = sampled(source, schedule.negatives)
        booster, _ = LocalBackend().train(fitted, schedule._replace(params=params))
        return booster, source, [columns for part in parts for columns in part.sources]

    def _features(self, plan: list[Step], rows: Fold, fold: int) -> list[Encoded]:
        """Remembers the last two plans' steps: those of the incumbent and of the candidate."""
        known, lineages = self._encoded.get(fold, {}), [with_ancestors([s], plan) for s in plan]
        now = {repr(s): known.get(repr(s)) or encode(s, rows) for s in lineages}
        earlier = [(key, value) for key, value in known.items() if key not in now]
        self._encoded[fold] = now | dict(earlier[: len(now)])
        return list(now.values())


def _quick(schedule: Schedule) -> Schedule:
    """Fewer, larger steps that add up to as much."""
    params, speed = schedule.params, min(max(_QUICK_ETA / schedule.params["eta"], 1), 3)
    params = params | {"eta": params["eta"] * speed, "max_bin": min(params["max_bin"], _QUICK_BINS)}
    rounds, patience = (math.ceil(n / speed) for n in (schedule.rounds, schedule.patience))
    return schedule._replace(params=params, rounds=rounds, patience=patience)


def encode(lineage: list[Step], fold: Fold) -> Encoded:
    """The features of the last step."""
    batches = [fold.training.copy(), fold.validation.copy()]
    chain = fit_steps(Chain(), lineage, lambda *_: batches[0], [0], Threads())
    training, validation = (chain.encode(batch, len(lineage) - 1) for batch in batches)
    return Encoded([chain.columns] * len(training.dense), training, validation)


def _joined(blocks: list[Block]) -> Block:
    dense = {f"{n} {name}": v for n, block in enumerate(blocks) for name, v in block.dense.items()}
    return Block(dense, side_by_side([block.sparse for block in blocks], blocks[0].n_rows))
