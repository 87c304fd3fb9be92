"""XGBoost `rank:ndcg` on the feature table."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import xgboost

from clickrank.artifact import Artifact, Summary, write_part
from clickrank.boosting import Feed, boost, plain_matrix, refusals_explained, with_defaults
from clickrank.features.table import FeatureTable
from clickrank.fields import TRAIN, VALIDATION, VALIDATION_CURVE
from clickrank.workers import Workers

BOOSTER = "_booster.ubj"


def train(
    out: Path,
    workers: Workers,
    features: Artifact,
    params: dict[str, Any],
    rounds: int,
    patience: int,
) -> Summary:
    table, params = FeatureTable(features), with_defaults(params)
    with refusals_explained():
        feed = Feed(partial(table.stream, TRAIN))
        training = xgboost.QuantileDMatrix(feed, max_bin=params["max_bin"])
        validation = plain_matrix(list(table.stream(VALIDATION)))
        booster, curve = boost(params, training, validation, rounds, patience)
    (out / BOOSTER).write_bytes(booster.save_raw("ubj"))
    write_part(out, 0, pa.table({VALIDATION_CURVE: pa.array(curve, pa.float64())}))
    unchecked = ["No usable validation query, so training ran all its rounds."]
    return {
        "rounds": booster.num_boosted_rounds(),
        "params": params,
        "warnings": unchecked if patience and not curve else [],
    }


def load_booster(path: Path) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(path.read_bytes()))
