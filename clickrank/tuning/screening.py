"""Ordering proposed features by what they explain of a model's errors, without training on them."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from clickrank.features.block import Block
from clickrank.features.exportable import Sides, obstacle
from clickrank.features.profile import profiles_of
from clickrank.features.step import with_ancestors
from clickrank.io.fields import ACTIVITY, TRAIN, VALIDATION
from clickrank.tuning.interactions import from_residuals, from_splits, residuals
from clickrank.tuning.proposals import Proposal, describe, proposals
from clickrank.tuning.validation import CrossValidation, encode
from clickrank.tuning.variants import Variant
from encoders.base.intervals import bin_numbers, inner_edges
from encoders.columns.batch import Batch

MAX_PROPOSALS = 200
WORTH_A_TRIAL = 1.5  # standard deviations
_BINS = 8


def screened(validation: CrossValidation, variant: Variant) -> list[list[dict[str, Any]]]:
    """The proposals worth a trial, best first, as plain data."""
    data = validation.rows(variant).data
    booster, rows, sources = validation.fit(variant, validation.search_folds[0], 0)
    fold, (gains, split_pairs) = rows.fold, from_splits(booster, sources)
    fitted, predicted = (
        booster.inplace_predict(rows.examples(0, subset).matrix) for subset in (TRAIN, VALIDATION)
    )
    activity = [name for name in data.activity_columns if name.startswith(ACTIVITY)]
    profiles = validation.profiles | profiles_of(fold.training, dict.fromkeys(activity, "number"))
    columns = sorted(profiles.values(), key=lambda column: -gains[column.name])
    clear_pairs = from_residuals(fold.training, fitted, columns)
    errors = residuals(replace(fold.validation, y=fold.validation_grades.astype(float)), predicted)

    plan, found = validation.plan(variant), []
    known = set(map(repr, plan))
    taken = {*data.schema.kinds, *(entry.name for entry in variant.entries if entry.name)}
    must_export = validation.config.default_features == "exportable"
    sides = Sides.of(data.columns, data.catalogs, data.schema.kinds)
    proposed = proposals(columns, data.columns, plan, clear_pairs, split_pairs)
    for proposal in islice({describe(p): p for p in proposed}.values(), MAX_PROPOSALS):
        candidate = with_features(variant, proposal)
        if any(entry.name in taken for entry in candidate.entries[len(variant.entries) :]):
            continue
        steps = validation.plan(candidate)
        new = [step for step in steps if repr(step) not in known]
        if must_export and any(obstacle(step, steps, sides) for step in new):
            continue
        if new:
            block = encode(with_ancestors(new[-1:], steps), fold).validation
            strength = signal(block, errors, fold.validation)
        elif len(steps) < len(plan):
            strength = WORTH_A_TRIAL  # errors cannot show what leaving a feature out would gain
        else:
            continue
        if strength >= WORTH_A_TRIAL:
            found.append((strength, [entry.model_dump() for entry in proposal]))
    return [entries for _, entries in sorted(found, key=lambda pair: -pair[0])]


def with_features(variant: Variant, proposal: Proposal) -> Variant:
    new = tuple(entry for entry in proposal if entry not in variant.entries)
    return variant._replace(entries=variant.entries + new)


def signal(features: Block, errors: np.ndarray, batch: Batch) -> float:
    """How strongly the errors depend on any of the features, in standard deviations."""
    errors = errors - errors.mean()
    strengths = [_spread(features.sparse.T @ errors, features.sparse.T.power(2) @ errors**2)]
    for values in features.dense.values():
        bins = bin_numbers(values, inner_edges(values, _BINS, "quantile"))
        strengths.append(_spread(np.bincount(bins, errors), np.bincount(bins, errors**2)))
        trend = batch.centred(bins.astype(float)) * errors
        strengths.append(abs(trend.sum()) / max(np.linalg.norm(trend), 1e-9))
    return float(max(strengths))


def _spread(totals: np.ndarray, variances: np.ndarray) -> float:
    """The chi-square of some groups' errors as a normal deviate, by Wilson and Hilferty."""
    if not (groups := np.count_nonzero(filled := variances > 0)):
        return 0.0
    ratio, variance = (totals[filled] ** 2 / variances[filled]).mean(), 2 / (9 * groups)
    return float((np.cbrt(ratio) - 1 + variance) / np.sqrt(variance))
