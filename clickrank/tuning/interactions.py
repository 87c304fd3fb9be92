"""Finding pairs of columns that may interact, as candidates for crosses."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
import xgboost

from clickrank.features.profile import Profile
from clickrank.model.trees import as_model, trees_of
from encoders.base.intervals import bin_numbers, inner_edges
from encoders.columns.batch import Batch

MAX_COLUMNS = 60
CLEAR = 4.0  # standard deviations
_MAX_LEVELS, _BINS, _SAMPLE_ROWS = 300, 6, 60_000

Pair = tuple[str, str]


def from_splits(
    booster: xgboost.Booster, sources: Sequence[Sequence[str]]
) -> tuple[Counter[str], list[Pair]]:
    """Each column's gain, and the pairs split on by a parent and its child, best first."""
    gains, pairs = Counter[str](), Counter[Pair]()
    for tree in trees_of(as_model(booster)):
        node_columns = [sources[f] if f < len(sources) else () for f in tree["split_indices"]]
        for node, (parent, gain) in enumerate(
            zip(tree["parents"], tree["loss_changes"], strict=True)
        ):
            if tree["left_children"][node] >= 0:
                gains.update(dict.fromkeys(node_columns[node], gain))
                for a, b in product(node_columns[parent] if node else (), node_columns[node]):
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
    usable = [
        p
        for p in profiles
        if p.kind == "number" or (p.kind == "category" and p.levels <= _MAX_LEVELS)
    ]
    codes = {p.name: _codes(batch, p)[:_SAMPLE_ROWS] for p in usable[:MAX_COLUMNS]}
    z_scores = {
        (a.name, b.name): _interaction_z(y, codes[a.name], codes[b.name])
        for a, b in combinations(usable[:MAX_COLUMNS], 2)
        if a.varies or b.varies
    }
    return sorted((p for p in z_scores if z_scores[p] > CLEAR), key=lambda p: -z_scores[p])


def _codes(batch: Batch, column: Profile) -> np.ndarray:
    if column.kind == "category":
        return batch.levels([column.name]).codes
    numbers = batch.numbers(column.name)
    few = column.levels <= 2 * _BINS
    return bin_numbers(
        numbers, np.unique(numbers) if few else inner_edges(numbers, _BINS, "quantile")
    )


def _interaction_z(y: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """The chi-square of the interaction, in standard deviations above chance."""
    shape = a.max() + 1, b.max() + 1
    cell = a * shape[1] + b
    count, total = (np.bincount(cell, w, shape[0] * shape[1]).reshape(shape) for w in (None, y))
    for axis in (0, 1, 0, 1):
        total -= (
            count * total.sum(axis, keepdims=True) / np.maximum(count.sum(axis, keepdims=True), 1)
        )
    degrees = np.count_nonzero(count) - count.any(0).sum() - count.any(1).sum() + 1
    chi_square = (total**2 / np.maximum(count, 1)).sum() / y.var()
    return float((chi_square - degrees) / np.sqrt(2 * degrees)) if degrees > 0 else 0.0
