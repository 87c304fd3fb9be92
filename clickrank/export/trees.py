"""Trees over small whole numbers, which every engine compares in the same way.

Engines differ from XGBoost, and between their versions, in how they treat a value at a threshold
and a missing one, and Lucene refuses negative values. So an engine never sees a feature's value.
It sees a code: the number of the interval between the model's thresholds, or 0 for missing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, TypeAlias

import numpy as np
import xgboost

from clickrank.model.trees import as_model, trees_of
from clickrank.util.errors import ClickrankError


@dataclass(frozen=True, eq=False)
class Coding:
    """A missing value goes with the lowest codes. Descending codes put it with the high values."""

    feature: str
    descending: bool
    thresholds: np.ndarray

    def codes(self, values: np.ndarray) -> np.ndarray:
        below = self.thresholds.searchsorted(values, "right")
        codes = 1 + (len(self.thresholds) - below if self.descending else below)
        return np.where(np.isnan(values), 0, codes)

    def cut(self, threshold: float) -> float:
        """Lies between the codes of the values below the threshold and those of the others."""
        below = int(self.thresholds.searchsorted(np.float32(threshold), "right"))
        return len(self.thresholds) - below + 1.5 if self.descending else below + 0.5


class Split(NamedTuple):
    coding: int
    cut: float
    low: "Node"
    high: "Node"


Node: TypeAlias = Split | float


class Forest(NamedTuple):
    codings: list[Coding]
    trees: list[Node]
    shift: int
    """Added to every score, so that none is negative."""


def forest_of(
    booster: xgboost.Booster, names: Sequence[str], never_missing: Collection[str] = ()
) -> Forest:
    model = as_model(booster)
    objective = model["learner"]["objective"]["name"]
    if not objective.startswith("rank:") and objective != "reg:squarederror":
        raise ClickrankError(
            f"Cannot export the objective {objective}: an engine only adds up the trees. "
            "Train with a rank: objective or reg:squarederror."
        )
    stored = trees_of(model)

    def key(tree: dict, node: int) -> tuple[str, bool]:
        name = names[tree["split_indices"][node]]
        return name, not tree["default_left"][node] and name not in never_missing

    thresholds = defaultdict[tuple[str, bool], list[float]](list)
    for tree in stored:
        for node in _splits(tree):
            thresholds[key(tree, node)].append(tree["split_conditions"][node])
    numbers = {kind: number for number, kind in enumerate(thresholds)}
    codings = [Coding(*kind, np.unique(np.array(t, np.float32))) for kind, t in thresholds.items()]

    def converted(tree: dict, node: int) -> Node:
        value = tree["split_conditions"][node]
        if tree["left_children"][node] < 0:
            return float(value)
        coding = codings[number := numbers[key(tree, node)]]
        left, right = (converted(tree, tree[f"{way}_children"][node]) for way in ("left", "right"))
        low, high = (right, left) if coding.descending else (left, right)
        return Split(number, coding.cut(value), low, high)

    trees = [converted(tree, 0) for tree in stored]
    base = float(model["learner"]["learner_model_param"]["base_score"].strip("[]"))
    shift = max(ceil(0.001 - base - sum(map(_lowest, trees))), 0)
    # Last, since single precision would round every addition after it.
    return Forest(codings, [*trees, base + shift], shift)


def _splits(tree: dict, node: int = 0) -> Iterator[int]:
    if tree["left_children"][node] >= 0:
        yield node
        yield from _splits(tree, tree["left_children"][node])
        yield from _splits(tree, tree["right_children"][node])


def _lowest(node: Node) -> float:
    return min(_lowest(node.low), _lowest(node.high)) if isinstance(node, Split) else node
