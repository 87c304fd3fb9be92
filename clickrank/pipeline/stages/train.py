"""XGBoost `rank:ndcg` on the feature table."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import xgboost

from clickrank.features.table import FeatureTable
from clickrank.io.artifact import Artifact, Summary, write_part
from clickrank.io.fields import TRAIN, VALIDATION, VALIDATION_CURVE
from clickrank.model import gapless
from clickrank.model.boosting import (
    PartIterator,
    Schedule,
    boost,
    plain_matrix,
    with_defaults,
    xgboost_errors_explained,
)
from clickrank.util.workers import Workers

BOOSTER = "_booster.ubj"
_SAMPLE_ROWS = 30_000


def train(
    out: Path,
    workers: Workers,
    features: Artifact,
    params: dict[str, Any],
    rounds: int,
    patience: int,
    external_memory: bool,
) -> Summary:
    table, schedule = FeatureTable(features), Schedule(with_defaults(params), rounds, patience)
    with xgboost_errors_explained(), tempfile.TemporaryDirectory(dir=out) as pages:
        if on_cluster := getattr(workers, "boost", None):  # Dask is an extra, so no isinstance
            booster, curve = on_cluster(table, schedule)
        else:
            booster, curve = _boost_here(table, schedule, pages if external_memory else None)
    (out / BOOSTER).write_bytes(booster.save_raw("ubj"))
    write_part(out, 0, pa.table({VALIDATION_CURVE: pa.array(curve, pa.float64())}))
    unchecked = ["No usable validation query, so training ran all its rounds."]
    return {
        "rounds": booster.num_boosted_rounds(),
        "params": schedule.params,
        "warnings": unchecked if patience and not curve else [],
    }


def _boost_here(
    table: FeatureTable, schedule: Schedule, pages: str | None
) -> tuple[xgboost.Booster, list[float]]:
    if fill := gapless.should_fill(table):
        table = FeatureTable(table.artifact, gapless.as_filled)
    feed = PartIterator(partial(table.stream, TRAIN), pages and f"{pages}/page")
    matrix = xgboost.ExtMemQuantileDMatrix if pages else xgboost.QuantileDMatrix
    bins, parts = schedule.params["max_bin"], table.parts(TRAIN)
    # A part is a random sample, which places the bins as well as a pass over everything would.
    sample = None
    if parts[1:] and table.size(parts[0], TRAIN) > _SAMPLE_ROWS:
        sample = xgboost.QuantileDMatrix(table.read(parts[0], TRAIN).matrix, max_bin=bins)
    training = matrix(feed, max_bin=bins, ref=sample)
    booster, curve = boost(schedule, training, plain_matrix(list(table.stream(VALIDATION))))
    return (gapless.with_missing_directions(booster) if fill else booster.reset()), curve


def load_booster(path: Path) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(path.read_bytes()))
