"""Training one variant on one fold, with each step's features computed only once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xgboost

from clickrank.config import Config, Feature
from clickrank.data.dataset import Dataset
from clickrank.evaluation.metrics import ndcg
from clickrank.features.block import Block, as_matrix, side_by_side
from clickrank.features.chain import Chain
from clickrank.features.fitting import fit_steps
from clickrank.features.plan import plan_features, profile_columns
from clickrank.features.step import Step, with_ancestors
from clickrank.features.table import Examples
from clickrank.model.boosting import Schedule, boost, plain_matrix, with_defaults
from clickrank.tuning.folds import Fold, validation_folds
from clickrank.util.workers import Workers
from encoders.core.batch import Batch

QUICK_PARAMS = {"eta": 0.15, "max_bin": 64}
_QUICK_PATIENCE = 20
_MIN_INDICATOR_SHARE = 0.005
"""Rarer indicators cost most of the training time and are hardly ever split on."""


class Variant(NamedTuple):
    entries: tuple[Feature, ...]
    params: dict[str, Any]
    quick: bool = False
    """Fewer and larger steps, which is enough to compare features."""


class Encoded(NamedTuple):
    sources: list[list[str]]
    """For each dense feature, the user's columns behind it."""
    training: Block
    validation: Block


class CrossValidation:
    def __init__(self, data: Dataset, config: Config):
        self.data, self.config = data, config
        self.profiles = profile_columns(data)
        self.folds = validation_folds(data, config.split)
        self._encoded: dict[int, dict[str, Encoded]] = {}

    def plan(self, entries: Sequence[Feature]) -> list[Step]:
        return plan_features(self.data, self.profiles, entries, self.config.default_features)

    def scores(self, variant: Variant, fold: int, seed: int) -> np.ndarray:
        """NDCG@10 of each validation query, with position accounted for as it is in training."""
        booster, _, check, _ = self.fit(variant, fold, seed)
        predicted = booster.inplace_predict(check.matrix) + check.offsets
        return ndcg(check.queries, check.grades, predicted)

    def fit(
        self, variant: Variant, fold: int, seed: int
    ) -> tuple[xgboost.Booster, Examples, Examples, list[list[str]]]:
        """The booster, its training and validation rows, and each dense feature's columns."""
        parts, rows = self._features(self.plan(variant.entries), fold), self.folds[fold]
        training = _examples([p.training for p in parts], rows.training, rows.training.labels())
        check = _examples([p.validation for p in parts], rows.validation, rows.validation_grades)
        params = with_defaults(variant.params) | (QUICK_PARAMS if variant.quick else {})
        params["seed"] += seed
        patience = _QUICK_PATIENCE if variant.quick else self.config.train.early_stopping
        matrices = plain_matrix([training]), plain_matrix([check])
        booster, _ = boost(Schedule(params, self.config.train.rounds, patience), *matrices)
        return booster, training, check, [names for part in parts for names in part.sources]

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
    chain = fit_steps(Chain(), lineage, lambda *_: batches[0], [0], Workers())
    training, validation = (chain.encode(batch, len(lineage) - 1) for batch in batches)
    common = training.sparse.getnnz(axis=0) >= _MIN_INDICATOR_SHARE * training.n_rows
    blocks = (Block(block.dense, block.sparse[:, common]) for block in (training, validation))
    return Encoded([chain.columns] * len(training.dense), *blocks)


def _examples(blocks: list[Block], batch: Batch, grades: np.ndarray) -> Examples:
    dense = [values for block in blocks for values in block.dense.values()]
    indicators = side_by_side([block.sparse for block in blocks], batch.n_rows)
    offsets = np.zeros(batch.n_rows) if batch.weights is None else np.log(batch.weights)
    return Examples(as_matrix(dense, indicators), grades, batch.queries(), np.zeros(0), offsets)
