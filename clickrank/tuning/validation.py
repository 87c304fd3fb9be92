"""Training one variant on one fold, with each step's features computed only once."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xgboost

from clickrank.data.dataset import Dataset
from clickrank.evaluation.measures import NDCG, WEIGHTED, measure, normalised
from clickrank.features.block import Block, Form, Layout, as_matrix, side_by_side
from clickrank.features.chain import Chain
from clickrank.features.fitting import fit_steps
from clickrank.features.plan import plan_features, profile_columns
from clickrank.features.step import Step, with_ancestors
from clickrank.features.table import Examples
from clickrank.io.fields import TRAIN, VALIDATION
from clickrank.model.boosting import Schedule
from clickrank.model.params import with_constraints_by_index
from clickrank.model.training import LocalBackend
from clickrank.pipeline.order import Pipeline
from clickrank.tuning.folds import Fold, validation_folds
from clickrank.tuning.variants import Variant
from clickrank.util.workers import Threads

CONFIRMATION = 0
"""The fold whose validation queries the search never sees."""
_QUICK_ETA, _QUICK_BINS = 0.15, 64
_MIN_INDICATOR_SHARE = 0.005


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

    def examples(self, part: int, subset: str, form: Form = as_matrix) -> Examples:
        batch = self.fold.training if subset == TRAIN else self.fold.validation
        grades = batch.labels() if subset == TRAIN else self.fold.validation_grades
        offsets = np.zeros(batch.n_rows) if batch.weights is None else np.log(batch.weights)
        return Examples(
            self.blocks[subset].matrix(form), grades, batch.queries(), np.zeros(0), offsets
        )


class Rows(NamedTuple):
    data: Dataset
    folds: list[Fold]


class CrossValidation:
    def __init__(self, pipeline: Pipeline):
        self.config, self._pipeline, features = pipeline.config, pipeline, pipeline.target_encode()
        self._attention = features.attention if features.is_biased else None
        self._rows: dict[tuple[str, ...], Rows] = {}
        self._encoded: dict[int, dict[str, Encoded]] = {}
        data, folds = self.rows(Variant.of(self.config))
        self.profiles, self.search_folds = profile_columns(data), range(1, len(folds))

    def rows(self, variant: Variant) -> Rows:
        """The same queries for every variant. Only their activity columns differ."""
        if variant.half_lives not in self._rows:
            stages = self._pipeline.variant(variant.applied_to(self.config))
            data = stages.label().dataset(stages.split(), activity=stages.activity())
            features = self._pipeline.target_encode()
            data = replace(data, attention=features.attention if features.corrected else None)
            self._rows[variant.half_lives] = Rows(data, validation_folds(data, self.config.split))
        return self._rows[variant.half_lives]

    def plan(self, variant: Variant) -> list[Step]:
        data = self.rows(variant).data
        return plan_features(data, self.profiles, variant.entries, self.config.default_features)

    def scores(self, variant: Variant, fold: int, seed: int) -> np.ndarray:
        """Per validation query, the metric that the verdict and the gate go by."""
        booster, source, _ = self.fit(variant, fold, seed)
        rows, attention = source.examples(0, VALIDATION), None
        if self._attention:
            attention = self._attention.at(
                source.fold.validation.numbers(str(self.rows(variant).data.columns.position))
            )
        measured = measure(
            rows.queries, rows.grades, booster.inplace_predict(rows.matrix), attention
        )
        return normalised([measured])[WEIGHTED if self._attention else NDCG].to_numpy()

    def fit(
        self, variant: Variant, fold: int, seed: int
    ) -> tuple[xgboost.Booster, FoldExamples, list[list[str]]]:
        """The booster, its rows, and each dense feature's columns."""
        rows = self.rows(variant).folds[fold]
        parts = self._features(self.plan(variant), rows, fold)
        blocks = {TRAIN: _joined([p.training for p in parts])}
        blocks[VALIDATION] = _joined([p.validation for p in parts])
        schedule = Schedule.of(variant.applied_to(self.config).train)
        schedule.params["seed"] += seed
        if fold != CONFIRMATION:
            schedule = _quick(schedule)
            common = (
                blocks[TRAIN].sparse.getnnz(axis=0) >= _MIN_INDICATOR_SHARE * blocks[TRAIN].n_rows
            )
            blocks = {name: Block(b.dense, b.sparse[:, common]) for name, b in blocks.items()}
        names = [name.partition(" ")[2] for name in blocks[TRAIN].dense]
        params = with_constraints_by_index(schedule.params, Layout(dense=names, sparse=[]))
        schedule = schedule._replace(params=params)
        source = FoldExamples(rows, blocks)
        return (
            LocalBackend().train(source, schedule)[0],
            source,
            [n for p in parts for n in p.sources],
        )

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
    return Schedule(
        params, math.ceil(schedule.rounds / speed), math.ceil(schedule.patience / speed)
    )


def encode(lineage: list[Step], fold: Fold) -> Encoded:
    """The features of the last step."""
    batches = [
        replace(batch, columns=dict(batch.columns)) for batch in (fold.training, fold.validation)
    ]
    chain = fit_steps(Chain(), lineage, lambda *_: batches[0], [0], Threads())
    training, validation = (chain.encode(batch, len(lineage) - 1) for batch in batches)
    return Encoded([chain.columns] * len(training.dense), training, validation)


def _joined(blocks: list[Block]) -> Block:
    dense = {f"{n} {name}": v for n, block in enumerate(blocks) for name, v in block.dense.items()}
    return Block(dense, side_by_side([block.sparse for block in blocks], blocks[0].n_rows))
