"""A booster as XGBoost's JSON model, in which its trees can be read and changed."""

import json
from collections.abc import Sequence
from typing import Any

import xgboost
from pydantic_core import to_json

from clickrank.util.turns import give_way

Model = dict[str, Any]


def as_model(booster: xgboost.Booster) -> Model:
    def between_trees(fields: dict[str, Any]) -> dict[str, Any]:
        give_way()
        return fields

    return json.loads(booster.save_raw("json"), object_hook=between_trees)


def trees_of(model: Model) -> list[dict[str, Any]]:
    booster = model["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]["trees"]  # a booster with dropout wraps another


def as_booster(model: Model) -> xgboost.Booster:
    trees = trees_of(model)
    # Tree by tree, as in `as_model`.
    texts = b",".join(to_json(tree, inf_nan_mode="constants") for tree in trees)
    kept, trees[:] = trees[:], []
    outline = json.dumps(model).encode()
    trees[:] = kept
    text = outline.replace(b'"trees": []', b'"trees": [%s]' % texts)
    return xgboost.Booster(model_file=bytearray(text))


def with_missing_as(booster: xgboost.Booster, feature: int, value: float) -> xgboost.Booster:
    """A row that lacks the feature goes where the value would."""
    model = as_model(booster)
    for tree in trees_of(model):
        for node, index in enumerate(tree["split_indices"]):
            if index == feature:
                tree["default_left"][node] = int(value < tree["split_conditions"][node])
    return as_booster(model)


def used_features(booster: xgboost.Booster, names: Sequence[str]) -> list[str]:
    """At least one, even if the trees have no splits."""
    return [names[number] for number in sorted(int(f[1:]) for f in booster.get_score()) or [0]]


def narrowed(
    booster: xgboost.Booster, names: Sequence[str], kept: Sequence[str]
) -> xgboost.Booster:
    """XGBoost spends time on every feature of every row, whether or not a tree asks for it."""
    model = as_model(booster)
    indices = {name: number for number, name in enumerate(kept)}
    model["learner"]["learner_model_param"]["num_feature"] = str(len(kept))
    for tree in trees_of(model):
        give_way()
        # A leaf has an index too, which means nothing.
        known = (index if index < len(names) else 0 for index in tree["split_indices"])
        tree["split_indices"] = [indices.get(names[index], 0) for index in known]
        tree["tree_param"]["num_feature"] = str(len(kept))
    return as_booster(model)
