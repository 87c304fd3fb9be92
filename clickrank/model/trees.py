"""A booster as XGBoost's JSON model, in which its trees can be read and changed."""

import json
from typing import Any

import xgboost

Model = dict[str, Any]


def as_model(booster: xgboost.Booster) -> Model:
    return json.loads(booster.save_raw("json"))


def trees_of(model: Model) -> list[dict[str, Any]]:
    return model["learner"]["gradient_booster"]["model"]["trees"]


def as_booster(model: Model) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(json.dumps(model).encode()))
