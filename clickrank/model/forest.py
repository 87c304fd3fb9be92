"""A booster's trees as flat arrays, and a kernel that gives XGBoost's scores to the last bit."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost

from clickrank.model.trees import Model, as_model, trees_of
from clickrank.util.kernels import kernel

_TOP_LEVELS = 4


class Forest:
    """Scores a single-precision matrix with one row per feature and one column per candidate.

    `slots` holds the matrix's row for each of the booster's features. NaN is missing.
    """

    def __init__(self, booster: xgboost.Booster, slots: Sequence[int]):
        self._slots = np.array(slots, np.uint32)
        self._booster = None
        model = as_model(booster)
        if not is_sum_of_leaves(model):
            self._booster = booster.copy()
            self._booster.set_param({"nthread": 1})
            return
        trees = trees_of(model)
        sizes = np.array([len(tree["left_children"]) for tree in trees], np.intp)
        roots = sizes.cumsum() - sizes
        left = _joined(trees, "left_children", np.intp)
        is_leaf = left < 0
        # A leaf is its own child, and its threshold of NaN sends no value to the right.
        children = np.where(is_leaf, np.arange(len(left)), left + roots.repeat(sizes))
        features = np.where(is_leaf, 0, _joined(trees, "split_indices", np.intp))
        values = _joined(trees, "split_conditions", np.float32)
        missing_goes_right = ~is_leaf & ~_joined(trees, "default_left", np.bool_)
        base_score = json.loads(model["learner"]["learner_model_param"]["base_score"])
        splits = [_splits_by_level(tree) for tree in trees]
        top_splits = [
            [root + node for level in levels[:_TOP_LEVELS] for node in level]
            for root, levels in zip(roots.tolist(), splits, strict=True)
        ]
        self._arrays = (
            roots.astype(np.uint32),
            np.array([len(levels) for levels in splits], np.intp),
            np.cumsum([0, *map(len, top_splits)]),
            np.concatenate([np.zeros(0), *top_splits]).astype(np.uint32),
            children.astype(np.uint32),
            self._slots[features],
            np.where(is_leaf, np.float32(np.nan), values),
            missing_goes_right.astype(np.uint32),
            values,
            np.ravel(base_score).astype(np.float32)[0],
        )

    def score(self, matrix: np.ndarray) -> np.ndarray:
        if self._booster is None:
            return _walk(matrix, *self._arrays)
        rows = np.ascontiguousarray(matrix[self._slots].T)
        return self._booster.inplace_predict(rows, validate_features=False).astype(np.float64)


def is_sum_of_leaves(model: Model) -> bool:
    """Other objectives transform the sum, and dropout weighs the trees."""
    learner = model["learner"]
    booster = learner["gradient_booster"]
    if booster["name"] != "gbtree" or "weight_drop" in booster or "weight_drop" in booster["model"]:
        return False
    has_categories = any(tree["categories_nodes"] for tree in trees_of(model))
    return learner["objective"]["name"].startswith("rank:") and not has_categories


def _joined(trees: list[dict[str, Any]], field: str, dtype: type) -> np.ndarray:
    return np.array([value for tree in trees for value in tree[field]], dtype)


def _splits_by_level(tree: dict[str, Any]) -> list[list[int]]:
    left = tree["left_children"]
    levels = []
    nodes = [0]
    while splits := [node for node in nodes if left[node] >= 0]:
        levels.append(splits)
        nodes = [left[node] + side for node in splits for side in (0, 1)]
    return levels


@kernel
def _walk(
    matrix: np.ndarray,
    roots: np.ndarray,
    depths: np.ndarray,
    top_offsets: np.ndarray,
    top_splits: np.ndarray,
    children: np.ndarray,
    slots: np.ndarray,
    thresholds: np.ndarray,
    missing_goes_right: np.ndarray,
    values: np.ndarray,
    base_score: np.float32,
) -> np.ndarray:
    """All rows go down a tree together, without branches.

    The top levels have few splits, so each is applied to all rows, with vector instructions.
    Below them each row follows its own path. A right child follows its left sibling.
    Sums are in single precision and in the trees' order.
    """
    n_rows = matrix.shape[1]
    sums = np.full(n_rows, base_score, np.float32)
    nodes = np.empty(n_rows, np.uint32)
    for tree in range(len(roots)):
        nodes.fill(roots[tree])
        for index in range(top_offsets[tree], top_offsets[tree + 1]):
            split = top_splits[index]
            slot = slots[split]
            threshold = thresholds[split]
            to_left = np.uint32(children[split] - split)
            to_right = np.uint32(to_left + 1)
            to_default = np.uint32(to_left + missing_goes_right[split])
            for row in range(n_rows):
                value = matrix[slot, row]
                step = to_right if value >= threshold else to_default
                step = to_left if value < threshold else step
                # Adding 0 is several times quicker than a masked store.
                nodes[row] += step if nodes[row] == split else np.uint32(0)
        for _ in range(depths[tree] - _TOP_LEVELS):
            for row in range(n_rows):
                node = nodes[row]
                value = matrix[slots[node], row]
                goes_right = np.uint32(value >= thresholds[node])
                goes_right |= np.uint32(value != value) & missing_goes_right[node]
                nodes[row] = children[node] + goes_right
        for row in range(n_rows):
            sums[row] += values[nodes[row]]
    return sums.astype(np.float64)
