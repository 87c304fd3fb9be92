"""A booster's scores, by the quickest way for the number of rows. Each way gives the same bits."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xgboost

from clickrank.model.trees import Model, as_model, trees_of

MAX_DEPTH = 6
"""Of a `BitForest`, whose work doubles with each level."""
_MAX_COMPARISONS, _ROWS_WORTH_THREADS = 2_000_000, 2_000
_CONDITION = ("split_indices", "split_conditions", "default_left")


class Predictor:
    def __init__(self, booster: xgboost.Booster):
        self._parallel, self._serial = booster, booster.copy()
        self._serial.set_param({"nthread": 1})
        self._forest = BitForest.of(as_model(booster))

    def __call__(self, matrix: Any) -> np.ndarray:
        n_rows = matrix.shape[0]
        if self._forest and isinstance(matrix, np.ndarray) and n_rows <= self._forest.max_rows:
            return self._forest(matrix).astype(np.float64)
        booster = self._parallel if n_rows >= _ROWS_WORTH_THREADS else self._serial
        return booster.inplace_predict(matrix, validate_features=False).astype(np.float64)


class BitForest:
    """Walks all rows down all trees at once, with one bit per row: whether it goes right.

    Each tree is filled up to the same depth, and its nodes are numbered level by level from 1, so
    that node n has the children 2n and 2n + 1.
    """

    @classmethod
    def of(cls, model: Model) -> "BitForest | None":
        """None for deep trees, and for objectives that transform the sum of the leaves."""
        depth = max(map(_depth, trees_of(model)), default=0)
        is_ranker = model["learner"]["objective"]["name"].startswith("rank:")
        return cls(model, depth) if is_ranker and 0 < depth <= MAX_DEPTH else None

    def __init__(self, model: Model, depth: int):
        trees, width = trees_of(model), 2**depth
        conditions: dict[tuple[Any, ...], int] = {}
        self._depth, self._conditions = depth, np.zeros((width, len(trees)), np.intp)
        values = np.zeros((len(trees), width), np.float32)
        for column, tree in enumerate(trees):
            for number, node in _numbered_nodes(tree, width):
                if number >= width:
                    values[column, number - width] = tree["split_conditions"][node]
                elif tree["left_children"][node] >= 0:
                    key = tuple(tree[name][node] for name in _CONDITION)
                    self._conditions[number, column] = conditions.setdefault(key, len(conditions))
        features, thresholds, missing_goes_left = zip(*conditions, strict=True)
        self._features = np.array(features)
        self._thresholds = np.array(thresholds, np.float32)[:, None]
        self._missing_goes_right = np.where(missing_goes_left, 0, 0xFF).astype(np.uint8)[:, None]
        values[0] += np.float32(json.loads(model["learner"]["learner_model_param"]["base_score"]))
        self._values, self._starts = values.ravel(), width * np.arange(len(trees))[:, None]
        self.max_rows = _MAX_COMPARISONS // max(len(conditions), len(trees))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        # In whole bytes. NumPy would also add up a single row in another order than XGBoost.
        columns = np.zeros((rows.shape[1], -(-len(rows) // 8) * 8), np.float32)
        columns[:, : len(rows)] = rows.T
        is_missing = _packed(np.isnan(columns)).take(self._features, axis=0)
        goes_right = _packed(columns.take(self._features, axis=0) >= self._thresholds)
        goes_right |= is_missing & self._missing_goes_right
        nodes, turns = goes_right.take(self._conditions, axis=0), list[np.ndarray]()
        for level in range(self._depth):
            reachable = nodes[2**level : 2 ** (level + 1)]
            for turn in turns:
                half = len(reachable) // 2
                reachable = (reachable[:half] & ~turn) | (reachable[half:] & turn)
            turns.append(reachable[0])
        leaves = np.zeros((len(self._starts), columns.shape[1]), np.uint8)
        for turn in turns:
            leaves += leaves + np.unpackbits(turn).reshape(leaves.shape)
        return self._values.take(self._starts + leaves).sum(axis=0)[: len(rows)]


def _packed(flags: np.ndarray) -> np.ndarray:
    """Quicker than packing along an axis."""
    return np.packbits(flags).reshape(len(flags), -1)


def _depth(tree: dict[str, Any], node: int = 0) -> int:
    children = tree["left_children"][node], tree["right_children"][node]
    return 0 if children[0] < 0 else 1 + max(_depth(tree, child) for child in children)


def _numbered_nodes(
    tree: dict[str, Any], width: int, number: int = 1, node: int = 0
) -> Iterator[tuple[int, int]]:
    """A leaf above the last level is repeated as both of its children."""
    yield number, node
    if number < width:
        for turn, side in enumerate(("left_children", "right_children")):
            child = tree[side][node]
            yield from _numbered_nodes(tree, width, 2 * number + turn, node if child < 0 else child)
