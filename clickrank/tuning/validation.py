"""Training one variant on one fold, with each step's features computed only once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xgboost

from clickrank.config import Config, Feature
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
from clickrank.results.fit import Features
from clickrank.tuning.folds import Fold, validation_folds
from clickrank.util.workers import Threads

QUICK_PARAMS = {"eta": 0.15, "max_bin": 64}
_QUICK_PATIENCE = 20
_MIN_INDICATOR_SHARE = 0.005


class Variant(NamedTuple):
    entries: tuple[Feature, ...]
    params: dict[str, Any]
    quick: bool = False
    """Fewer, larger steps and no rare indicators. That screens a change, but never keeps one."""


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


class CrossValidation:
    def __init__(self, data: Dataset, features: Features, config: Config):
        self.data = replace(data, attention=features.attention if features.corrected else None)
        self.config, self.profiles = config, profile_columns(data)
        self.folds = validation_folds(self.data, config.split)
        self._attention = features.attention if features.is_biased else None
        self._encoded: dict[int, dict[str, Encoded]] = {}

    def plan(self, entries: Sequence[Feature]) -> list[Step]:
        return plan_features(self.data, self.profiles, entries, self.config.default_features)

    def scores(self, variant: Variant, fold: int, seed: int) -> np.ndarray:
        """Per validation query, the metric that the verdict and the gate go by."""
        booster, source, _ = self.fit(variant, fold, seed)
        rows, attention = source.examples(0, VALIDATION), None
        if self._attention:
            attention = self._attention.at(
                source.fold.validation.numbers(str(self.data.columns.position))
            )
        measured = measure(
            rows.queries, rows.grades, booster.inplace_predict(rows.matrix), attention
        )
        return normalised([measured])[WEIGHTED if self._attention else NDCG].to_numpy()

    def fit(
        self, variant: Variant, fold: int, seed: int
    ) -> tuple[xgboost.Booster, FoldExamples, list[list[str]]]:
        """The booster, its rows, and each dense feature's columns."""
        parts = self._features(self.plan(variant.entries), fold)
        blocks = {TRAIN: _joined([p.training for p in parts])}
        blocks[VALIDATION] = _joined([p.validation for p in parts])
        schedule = Schedule.of(self.config.train.model_copy(update={"params": variant.params}))
        schedule.params["seed"] += seed
        if variant.quick:
            schedule = Schedule(schedule.params | QUICK_PARAMS, schedule.rounds, _QUICK_PATIENCE)
            common = (
                blocks[TRAIN].sparse.getnnz(axis=0) >= _MIN_INDICATOR_SHARE * blocks[TRAIN].n_rows
            )
            blocks = {name: Block(b.dense, b.sparse[:, common]) for name, b in blocks.items()}
        names = [name.partition(" ")[2] for name in blocks[TRAIN].dense]
        params = with_constraints_by_index(schedule.params, Layout(dense=names, sparse=[]))
        schedule = schedule._replace(params=params)
        source = FoldExamples(self.folds[fold], blocks)
        return (
            LocalBackend().train(source, schedule)[0],
            source,
            [n for p in parts for n in p.sources],
        )

    def _features(self, plan: list[Step], fold: int) -> list[Encoded]:
        """Remembers the last two plans' steps: those of the incumbent and of the candidate."""
        known, lineages = self._encoded.get(fold, {}), [with_ancestors([s], plan) for s in plan]
        now = {repr(s): known.get(repr(s)) or _encode(s, self.folds[fold]) for s in lineages}
        earlier = [(key, value) for key, value in known.items() if key not in now]
        self._encoded[fold] = now | dict(earlier[: len(now)])
        return list(now.values())


def _encode(lineage: list[Step], fold: Fold) -> Encoded:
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
