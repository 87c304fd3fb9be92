"""Ordering proposed features by what they explain of a model's errors, without training on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, islice, product
from typing import Any

import numpy as np
import xgboost

from clickrank.features.block import Block
from clickrank.features.chain import with_ancestors
from clickrank.features.defaults import Profile, profiles_of
from clickrank.features.exportable import Sides, obstacle
from clickrank.io.fields import ACTIVITY, TRAIN, VALIDATION
from clickrank.model.trees import as_model, trees_of
from clickrank.tuning.proposals import Pair, Proposal, Variant, describe, proposals
from clickrank.tuning.validation import CrossValidation, encode
from encoders.columns.batch import Batch
from encoders.numeric.bins import bin_numbers, inner_edges

MAX_PROPOSALS = 200
WORTH_A_TRIAL = 1.5  # standard deviations
_BINS = 8
MAX_COLUMNS = 60
CLEAR = 4.0  # standard deviations
_MAX_LEVELS = 300
_PAIR_BINS = 6
_SAMPLE_ROWS = 60_000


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

    plan, worthwhile = validation.plan(variant), []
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
            worthwhile.append((strength, [entry.model_dump() for entry in proposal]))
    return [entries for _, entries in sorted(worthwhile, key=lambda pair: -pair[0])]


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


def from_splits(
    booster: xgboost.Booster, sources: Sequence[Sequence[str]]
) -> tuple[Counter[str], list[Pair]]:
    """Each column's gain, and the pairs split on by a parent and its child, best first."""
    gains, pairs = Counter[str](), Counter[Pair]()
    for tree in trees_of(as_model(booster)):
        node_columns = [sources[f] if f < len(sources) else () for f in tree["split_indices"]]
        for node, gain in enumerate(tree["loss_changes"]):
            if tree["left_children"][node] >= 0:
                gains.update(dict.fromkeys(node_columns[node], gain))
                above = node_columns[tree["parents"][node]] if node else ()
                for a, b in product(above, node_columns[node]):
                    pairs[min(a, b), max(a, b)] += gain * (a != b)
    return gains, [pair for pair, gain in pairs.most_common() if gain > 0]


def residuals(batch: Batch, scores: np.ndarray) -> np.ndarray:
    """The part of each label's difference from its query's mean that the scores do not explain."""
    y, scores = batch.centred(batch.divide_by_attention(batch.labels())), batch.centred(scores)
    attention_weights = np.ones(len(y)) if batch.weights is None else batch.weights
    edges = inner_edges(scores, 50, "quantile")
    band = np.unique(bin_numbers(scores, edges), return_inverse=True)[1]
    explained = np.bincount(band, y * attention_weights) / np.bincount(band, attention_weights)
    return (y - explained[band]) * attention_weights


def from_residuals(batch: Batch, scores: np.ndarray, profiles: Sequence[Profile]) -> list[Pair]:
    """Pairs with a significant interaction in the model's residuals, strongest first.

    This finds pairs without main effects, which greedy tree splits miss.
    """
    y = residuals(batch, scores)[:_SAMPLE_ROWS]
    usable = [p for p in profiles if p.kind in ("number", "category")]
    usable = [p for p in usable if p.kind == "number" or p.levels <= _MAX_LEVELS][:MAX_COLUMNS]
    codes = {p.name: _codes(batch, p)[:_SAMPLE_ROWS] for p in usable}
    z_scores = {
        (a.name, b.name): _interaction_z(y, codes[a.name], codes[b.name])
        for a, b in combinations(usable, 2)
        if a.varies or b.varies
    }
    return sorted((p for p in z_scores if z_scores[p] > CLEAR), key=lambda p: -z_scores[p])


def _codes(batch: Batch, column: Profile) -> np.ndarray:
    if column.kind == "category":
        return batch.levels([column.name]).codes
    numbers = batch.numbers(column.name)
    if column.levels <= 2 * _PAIR_BINS:
        return bin_numbers(numbers, np.unique(numbers))
    return bin_numbers(numbers, inner_edges(numbers, _PAIR_BINS, "quantile"))


def _interaction_z(y: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """The chi-square of the interaction, in standard deviations above chance."""
    shape = a.max() + 1, b.max() + 1
    cell = a * shape[1] + b
    count, total = (np.bincount(cell, w, shape[0] * shape[1]).reshape(shape) for w in (None, y))
    for axis in (0, 1, 0, 1):
        sizes = np.maximum(count.sum(axis, keepdims=True), 1)
        total -= count * total.sum(axis, keepdims=True) / sizes
    degrees = np.count_nonzero(count) - count.any(0).sum() - count.any(1).sum() + 1
    chi_square = (total**2 / np.maximum(count, 1)).sum() / y.var()
    return float((chi_square - degrees) / np.sqrt(2 * degrees)) if degrees > 0 else 0.0
